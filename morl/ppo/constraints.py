"""Hold a reward's limits, each with a Lagrange multiplier that rises while it is broken and falls while it is met.

After "Confronting Reward Model Overoptimization with Constrained RLHF", with the proportional term of "Responsive
Safety in Reinforcement Learning by PID Lagrangian Methods".
"""

import math
from collections.abc import Sequence

import numpy as np

from morl.ppo.rollouts import Rollout, Values, real_values
from morl.ppo.state import Calibration, Multiplier
from rewards import Reward, Term

# The share of rows that may break a limit such as `at_most: 0`, where no row can make up for another.
STRAYS = 0.1
# Aim this many standard deviations inside each limit. Aiming at the limit itself would miss it half the time.
MARGIN = 0.3
# For a limit with no weight: missing it by one spread first costs this share of the weighted terms' spread.
FIRST_PRICE = 0.5
# A multiplier stays between these multiples of its first value.
LEAST, MOST = 0.2, 50.0
# How much of the running gap is kept at each step.
MEMORY = 0.7
# The proportional term is worth this many steps of the integral one.
LEAD = 20


def gap(term: Term, values: Sequence[float], spread: float) -> float:
    """How far the outputs' mean is from meeting a limit, in spreads. At 0 or under, it is met."""
    at_least, at_most = term.bounds()
    low, high = -math.inf if at_least is None else at_least, math.inf if at_most is None else at_most
    rows = np.asarray(values)
    distance = float(max(low - rows.mean(), rows.mean() - high)) / spread
    if ((low < rows) & (rows < high)).any():
        return distance
    return min(distance, float(((rows < low) | (rows > high)).mean()) / STRAYS - 1)


def adaptive(reward: Reward, rate: float) -> list[str]:
    """The names of the limits that have multipliers. A gate needs none, since it cannot be traded away."""
    return [name for name, term in reward.terms.items() if rate and term.is_limit and term.weight and not term.gate]


class Constraints:
    """A reward in plain numbers, and its limits' multipliers. It changes `multipliers`, which are PPO's state."""

    def __init__(
        self, reward: Reward, calibration: Calibration, rate: float, multipliers: dict[str, Multiplier]
    ) -> None:
        self.reward = reward = reward.calibrated(calibration.anchors, calibration.spreads)
        self.multipliers, self._spreads, self._rate = multipliers, calibration.spreads, rate
        weighted = [
            term.weight * self._spreads.get(name, 0) for name, term in reward.terms.items() if not term.is_limit
        ]
        for name in adaptive(reward, rate):
            term, price = reward.terms[name], FIRST_PRICE * (math.hypot(*weighted) or 1) / self._spreads[name]
            multipliers.setdefault(name, Multiplier(start=1.0 if term.weight_given else price / term.weight))

    def gaps(self, values: Values) -> dict[str, float]:
        return {name: gap(self.reward.terms[name], values[name], self._spreads[name]) for name in self.multipliers}

    def first(self) -> dict[str, float]:
        """The multipliers that training starts with. The logged reward uses these, so that steps compare."""
        return {name: one.start for name, one in self.multipliers.items()}

    def current(self) -> dict[str, float]:
        return {
            name: one.start * math.exp(_bounded(one.level + LEAD * self._rate * _error(one)))
            for name, one in self.multipliers.items()
        }

    def begin(self, samples: Sequence[Rollout], greedy: Sequence[Rollout]) -> None:
        for one, found in self._observed(samples):
            one.recent = found
        for one, found in self._observed(greedy):
            one.offset = found - one.recent

    def follow_samples(self, samples: Sequence[Rollout]) -> None:
        for one, found in self._observed(samples):
            one.recent = MEMORY * one.recent + (1 - MEMORY) * found
            one.level = _bounded(one.level + self._rate * _error(one))

    def follow_greedy(self, greedy: Sequence[Rollout]) -> None:
        for one, found in self._observed(greedy):
            one.offset = (one.offset + found - one.recent) / 2

    def _observed(self, rollouts: Sequence[Rollout]) -> list[tuple[Multiplier, float]]:
        """Each multiplier with its gap, clipped. Empty outputs say nothing of a limit."""
        gaps = self.gaps(real_values(rollouts)) if any(rollout.text for rollout in rollouts) else {}
        return [(self.multipliers[name], _within(found, 2)) for name, found in gaps.items()]


def _error(one: Multiplier) -> float:
    return _within(one.recent + one.offset + MARGIN, 1)


def _within(value: float, size: float) -> float:
    return min(max(value, -size), size)


def _bounded(level: float) -> float:
    return min(max(level, math.log(LEAST)), math.log(MOST))
