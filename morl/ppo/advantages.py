"""From scored rollouts to advantages.

Every process holds the whole batch, so advantages do not depend on how many processes there are.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from morl.policy.codec import Pair
from morl.ppo import objectives
from morl.ppo.rollouts import Rollout
from morl.ppo.state import PPOState
from morl.settings.training import PPO

# With batches of one sample, running means over about this many steps stand in for the batch's.
WINDOW = 20


class Experience(NamedTuple):
    pair: Pair
    targets: Tensor
    """[tokens, 4]: the sampler's log-probability and value, the advantage, and the return."""


def estimate_advantages(
    rollouts: Sequence[Rollout],
    scores: Sequence[float],
    reference: list[list[float]],
    settings: PPO,
    state: PPOState,
    credit: list[list[float]] | None = None,
) -> tuple[list[Experience], dict[str, float]]:
    """The batch to train on, and means to log.

    `reference` has the reference policy's log-probability of each token. `credit` has an advantage for each token, to
    use in place of the samples' scores.
    """
    logprobs = _padded(rollout.completion.logprobs for rollout in rollouts)
    values = _padded(rollout.completion.values for rollout in rollouts)
    mask = _padded([1.0] * len(rollout.pair.completion) for rollout in rollouts).bool()
    kl = logprobs - _padded(reference)

    plain, scale = torch.tensor(scores, dtype=torch.float64), state.scale
    if not settings.value_head:
        outcome = objectives.leave_one_out(plain, settings.group_size)
    elif len(rollouts) > 1:
        # A new value head would spend most of a short run learning the reward's offset.
        outcome = plain - plain.mean()
    else:
        outcome = plain - (scale.score if scale.count else plain)
        scale.count += 1
        scale.score += (scores[0] - scale.score) / min(scale.count, WINDOW)
    rewards = objectives.token_rewards(outcome * (credit is None), kl, mask, state.kl_coef)
    lam = settings.gae_lambda if settings.value_head else 1.0
    advantages, returns = objectives.gae(rewards, values, mask, settings.gamma, lam)
    if credit:
        advantages = advantages + _padded(credit)
    if settings.whiten and len(rollouts) > 1:
        advantages = objectives.whiten(advantages, mask)
    elif settings.whiten:  # Whitened by itself, a lone sample would look the same whatever its reward.
        squared = float(advantages.square().mean())
        scale.squared_advantage += (squared - scale.squared_advantage) / min(scale.count, WINDOW)
        advantages = advantages / max(scale.squared_advantage**0.5, 1e-4)

    targets = torch.stack([logprobs, values, advantages, returns], -1).float()
    batch = [Experience(rollout.pair, targets[row, mask[row]]) for row, rollout in enumerate(rollouts)]
    baseline, truth = (values[mask], returns[mask]) if settings.value_head else (plain - outcome, plain)
    return batch, {
        "kl": float(kl.sum(1).mean()),
        "kl_coef": state.kl_coef,
        "entropy": -float(logprobs[mask].mean()),
        "explained_variance": objectives.explained_variance(baseline, truth),
    }


def _padded(lists: Iterable[list[float]]) -> Tensor:
    return nn.utils.rnn.pad_sequence([torch.tensor(row, dtype=torch.float64) for row in lists], batch_first=True)
