"""Give numbers to a reward's relative limits and units, from the references and the starting policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, variance

from morl.data.example import Example, evenly
from morl.policy import Policy
from morl.policy.codec import Codec
from morl.policy.scoring import measure_texts
from morl.ppo.rollouts import Rollout, Values, real_values, roll_out
from morl.ppo.state import Calibration
from morl.settings.sections import Decoding
from morl.train import processes
from rewards import Reward

PROMPTS, SAMPLES, ROWS = 16, 4, 128
STREAM = 3  # Of the seed, beside those of PPO's loop.


def spread(groups: Sequence[Sequence[float]]) -> float:
    """The standard deviation among one prompt's samples, which is all that a policy can learn from.

    The floor keeps a metric that barely varies from being blown up.
    """
    within = fmean([variance(group) for group in groups if len(group) > 1] or [0]) ** 0.5
    return max(within, 0.01 * max(abs(fmean([value for group in groups for value in group] or [0])), 1.0))


@dataclass
class StartStatistics:
    """The reward's metrics on what the starting policy writes. Each part is measured when it is first read."""

    reward: Reward
    policy: Callable[[], Policy]
    codec: Codec | None
    prompts: Sequence[Example]
    dev: Sequence[Example]
    decoding: Decoding
    seed: int

    @cached_property
    def rows(self) -> Sequence[Example]:
        return self.dev or evenly(self.prompts, ROWS)

    @cached_property
    def greedy(self) -> list[Rollout]:
        return roll_out(self.policy(), self.reward, self.rows, self.decoding)

    @cached_property
    def samples(self) -> list[Rollout]:
        prompts = [self.prompts[index * len(self.prompts) // PROMPTS] for index in range(PROMPTS)]
        examples = [prompt for prompt in prompts for _ in range(SAMPLES)]
        seeds = [(self.seed, STREAM, index) for index in range(len(examples))]
        return roll_out(self.policy(), self.reward, examples, self.decoding, seeds)

    @cached_property
    def references(self) -> Values:
        texts = [row.references[0] for row in self.rows]
        return processes.on_main(lambda: measure_texts(self.reward, self.codec, self.rows, texts))

    def calibration(self, spreads: bool = False) -> Calibration:
        """The spreads are measured if the reward's units need them, or if asked for."""
        found = Calibration()
        for name, term in self.reward.terms.items():
            found.anchors[name] = {
                anchor: fmean((real_values(self.greedy) if anchor == "sft" else self.references)[name])
                for anchor in sorted(term.anchors)
            }
            if spreads or self.reward.units == "spread":
                groups = (self.samples[first : first + SAMPLES] for first in range(0, len(self.samples), SAMPLES))
                found.spreads[name] = spread([[one.metrics[name] for one in group if one.text] for group in groups])
        return found

    def calibrated(self) -> Reward:
        found = self.calibration()
        return self.reward.calibrated(found.anchors, found.spreads)

    def good_rewrites(self, count: int) -> tuple[list[Example], list[str]]:
        """Rows with a good rewrite of each: a reference, or if there are none, what the starting policy writes."""
        if all(row.references for row in self.rows):
            rows = evenly(self.rows, count)
            return rows, [row.references[0] for row in rows]
        written = [(row, rollout.text) for row, rollout in zip(self.rows, self.greedy, strict=True)]
        found = evenly([pair for pair in written if pair[1]] or written, count)
        return [row for row, _ in found], [text for _, text in found]
