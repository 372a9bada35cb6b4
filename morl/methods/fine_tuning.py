"""SFT with the methods for few pairs: augmentation, and the reward in the loss."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from morl.data import DataSpec, Example
from morl.errors import MorlError
from morl.methods.augmentation import Augmentation
from morl.policy import Policy
from morl.policy.codec import Tokens
from morl.policy.source import PolicySource
from morl.ppo import objectives
from morl.ppo.rollouts import penalised_scores, roll_out
from morl.settings.methods import RewardLoss
from morl.settings.sections import Decoding
from morl.settings.training import SFT, Runtime
from morl.train.imitation import WeightedPair
from morl.train.sft import SFTJob
from rewards import Reward
from rewards.errors import suggest


def sft_job(
    start: PolicySource,
    train: DataSpec | None,
    dev: DataSpec | None,
    settings: SFT,
    runtime: Runtime,
    output_dir: Path,
    reward: Reward | None = None,
) -> SFTJob:
    """`reward` is read only if the settings have a `reward_loss`."""
    asked = settings.reward_loss
    loss = Reinforce(terms_in_loss(asked, reward), asked.weight) if asked else None
    return SFTJob(start, train, dev, settings, runtime.seeded(settings), output_dir, Augmentation(settings), loss)


def terms_in_loss(settings: RewardLoss, reward: Reward | None) -> Reward:
    terms = reward.terms if reward else {}
    weighted = [name for name, term in terms.items() if term.weight and not term.is_limit]
    if not (reward and (names := settings.terms or weighted)):
        raise MorlError("sft.reward_loss needs a reward with a weighted term")
    if len(names) > 1 and reward.units == "spread":
        raise MorlError(
            "sft.reward_loss.terms: name one term. Spread units are measured after SFT, so cannot weigh more"
        )
    for name in names:
        if name not in terms or terms[name].anchors:
            raise MorlError(
                f"sft.reward_loss.terms: {name!r} must be a term with no relative limit.{suggest(name, weighted)}"
            )
    return Reward({name: terms[name] for name in names})


@dataclass
class Reinforce:
    """Adds to each batch a sample for each of its prompts, weighted by its normalised reward."""

    reward: Reward
    share: float

    def __call__(
        self, policy: Policy, examples: dict[Tokens, Example], seed: int
    ) -> Callable[[list[WeightedPair], int], list[WeightedPair]]:
        def add_samples(batch: list[WeightedPair], step: int) -> list[WeightedPair]:
            rows = [row for row, item in enumerate(batch) if item.pair.prompt in examples]
            if not rows:
                return batch
            prompts = [examples[batch[row].pair.prompt] for row in rows]
            rollouts = roll_out(policy, self.reward, prompts, Decoding(), [(seed, step, row) for row in rows])
            scores = torch.tensor(penalised_scores(rollouts, self.reward, 1.0), dtype=torch.float64)
            gains = objectives.whiten(scores, torch.ones_like(scores, dtype=torch.bool)).tolist()
            samples = [WeightedPair(one.pair, self.share * gain) for one, gain in zip(rollouts, gains, strict=True)]
            return [*(item._replace(weight=1 - self.share) for item in batch), *(s for s in samples if s.weight)]

        return add_samples
