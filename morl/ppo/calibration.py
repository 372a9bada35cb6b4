"""Give numbers to a reward's relative limits and units, from the references and the starting policy."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from statistics import fmean
from typing import TypedDict

import numpy as np

from morl.data import Example
from morl.data.example import evenly
from morl.policy import Policy
from morl.policy.scoring import score_texts
from morl.ppo.rollouts import Rollout, codec_for, columns_of, roll_out
from morl.recipe.schema import Recipe
from morl.settings.sections import Decoding
from morl.settings.training import PPO
from morl.train import processes
from rewards import Reward

PROMPTS, SAMPLES, ROWS = 16, 4, 128
STREAM = 3  # Of the seed, beside those of PPO's loop.


class Calibration(TypedDict):
    anchors: dict[str, dict[str, float]]
    """For each term, its metric's mean for `sft` or `references`."""
    spreads: dict[str, float]
    """Empty unless they are needed."""


def spread(values: np.ndarray) -> float:
    """The standard deviation among one prompt's samples, which is all that a policy can learn from.

    `values` is [prompts, samples]. The floor keeps a metric that barely varies from being blown up.
    """
    return max(float(np.sqrt(values.var(1, ddof=1).mean())), 0.01 * max(abs(float(values.mean())), 1.0))


def needs_policy(recipe: Recipe) -> bool:
    """Whether the reward has no value until the starting policy is measured."""
    return recipe.reward_units == "spread" or any("sft" in spec.anchors for spec in recipe.reward.values())


def calibrated(recipe: Recipe, calibration: Calibration) -> Reward:
    return recipe.load_reward().calibrated(calibration["anchors"], calibration["spreads"])


class Survey:
    """The reward's metrics on what the starting policy writes. Each part is measured when it is first read."""

    def __init__(
        self, recipe: Recipe, policy: Callable[[], Policy], prompts: Sequence[Example], dev: Sequence[Example]
    ) -> None:
        self.recipe, self._policy, self._prompts = recipe, policy, prompts
        self.rows = dev or evenly(prompts, ROWS)
        self._metrics, settings = recipe.load_metrics(), recipe.ppo or PPO()
        self.decoding = Decoding(
            temperature=settings.temperature,
            max_new_tokens=settings.max_new_tokens,
            batch_size=recipe.hardware.decode_batch_size,
        )

    @cached_property
    def greedy(self) -> list[Rollout]:
        return processes.sharded(partial(roll_out, self._policy(), self._metrics, decoding=self.decoding), self.rows)

    @cached_property
    def samples(self) -> list[Rollout]:
        def sample(jobs: list[tuple[int, Example]]) -> list[Rollout]:
            seeds = [(self.recipe.seed, STREAM, index) for index, _ in jobs]
            return roll_out(self._policy(), self._metrics, [example for _, example in jobs], self.decoding, seeds)

        prompts = [self._prompts[index * len(self._prompts) // PROMPTS] for index in range(PROMPTS)]
        return processes.sharded(sample, list(enumerate(example for example in prompts for _ in range(SAMPLES))))

    @cached_property
    def references(self) -> dict[str, list[float]]:
        codec, texts = codec_for(self.recipe, self._metrics.needs), [row.references[0] for row in self.rows]
        return processes.on_main(lambda: score_texts(self._metrics, codec, self.rows, texts).values)

    def calibrate(self, spreads: bool = False) -> Calibration:
        found: Calibration = {"anchors": {}, "spreads": {}}
        for name, spec in self.recipe.reward.items():
            found["anchors"][name] = {
                anchor: fmean((columns_of(self.greedy) if anchor == "sft" else self.references)[name])
                for anchor in sorted(spec.anchors)
            }
            if spreads or self.recipe.reward_units == "spread":
                found["spreads"][name] = spread(np.reshape(columns_of(self.samples)[name], (-1, SAMPLES)))
        return found
