"""Limits that hold: each has a Lagrange multiplier, which rises while the limit is broken and falls while it is met.

After "Confronting Reward Model Overoptimization with Constrained RLHF", with the proportional term of "Responsive
Safety in Reinforcement Learning by PID Lagrangian Methods".
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from morl.recipe.schema import Recipe
from morl.settings.training import PPO
from rewards import Reward, Term

Values = Mapping[str, Sequence[float]]

# No row can make up for another at a limit such as `at_most: 0`, so this share of the rows may break that kind.
STRAYS = 0.1
# In spreads. Aimed at the limit itself, half of the policies would miss it.
MARGIN = 0.3
# A limit with no weight starts by charging this share of the weighted terms' spread for each spread of its own.
FIRST_PRICE = 0.5
LEAST, MOST = 0.2, 50.0
MEMORY = 0.7
# The proportional term is worth this many steps of the integral one.
LEAD = 20


def gap(term: Term, values: Sequence[float], spread: float) -> float:
    """How far the outputs' mean is from meeting a limit, in spreads. At 0 or under, it is met."""
    low = -math.inf if term.at_least is None else term.at_least
    high = math.inf if term.at_most is None else term.at_most
    rows = np.asarray(values)
    distance = float(max(low - rows.mean(), rows.mean() - high)) / spread
    if ((low < rows) & (rows < high)).any():
        return distance
    return min(distance, float(((rows < low) | (rows > high)).mean()) / STRAYS - 1)


def adaptive(recipe: Recipe) -> list[str]:
    """The names of the limits that have multipliers."""
    limits = [name for name, spec in recipe.reward.items() if spec.is_limit and spec.strength]
    return limits if (recipe.ppo or PPO()).limit_rate else []


class Control(TypedDict):
    start: float
    """The first multiplier."""
    level: float
    """The integral term: the log of the multiplier over `start`."""
    recent: float
    """The gap of recent samples."""
    offset: float
    """What greedy outputs add to that. The limit is on them, and samples stray further."""


class Multipliers:
    """All that changes is in `controls`, which is plain data for a checkpoint."""

    def __init__(
        self, recipe: Recipe, reward: Reward, spreads: Mapping[str, float], controls: dict[str, Control]
    ) -> None:
        self.reward, self.controls, self._spreads = reward, controls, spreads
        self._rate = (recipe.ppo or PPO()).limit_rate
        weighted = [term.weight * spreads.get(name, 0) for name, term in reward.terms.items() if not term.is_limit]
        for name in adaptive(recipe):
            price = FIRST_PRICE * (math.hypot(*weighted) or 1) / spreads[name]
            start = price / reward.terms[name].weight if recipe.reward[name].weight is None else 1.0
            controls.setdefault(name, {"start": start, "level": 0.0, "recent": 0.0, "offset": 0.0})

    def gaps(self, values: Values) -> dict[str, float]:
        return {name: gap(self.reward.terms[name], values[name], self._spreads[name]) for name in self.controls}

    def begin(self, samples: Values, greedy: Values) -> None:
        of_samples, of_greedy = self.gaps(samples), self.gaps(greedy)
        for name, control in self.controls.items():
            control["recent"] = _within(of_samples[name], 2)
            control["offset"] = _within(of_greedy[name], 2) - control["recent"]

    def follow(self, samples: Values) -> None:
        for name, found in self.gaps(samples).items():
            control = self.controls[name]
            control["recent"] = MEMORY * control["recent"] + (1 - MEMORY) * _within(found, 2)
            control["level"] = _bounded(control["level"] + self._rate * _error(control))

    def correct(self, greedy: Values) -> None:
        for name, found in self.gaps(greedy).items():
            control = self.controls[name]
            control["offset"] = (control["offset"] + _within(found, 2) - control["recent"]) / 2

    def current(self) -> dict[str, float]:
        return {
            name: control["start"] * math.exp(_bounded(control["level"] + LEAD * self._rate * _error(control)))
            for name, control in self.controls.items()
        }

    def at_start(self) -> Reward:
        """The reward that training starts with. It is the one that is logged, so that steps compare."""
        return self.priced({name: control["start"] for name, control in self.controls.items()})

    def priced(self, multipliers: Mapping[str, float] | None = None) -> Reward:
        """The reward with each limit's weight multiplied, by default as the multipliers now stand."""
        multipliers = multipliers or self.current()
        return Reward(
            {
                name: Term(term.metric, term.weight * multipliers.get(name, 1.0), term.at_least, term.at_most)
                for name, term in self.reward.terms.items()
            }
        )


def _error(control: Control) -> float:
    return _within(control["recent"] + control["offset"] + MARGIN, 1)


def _within(value: float, size: float) -> float:
    return min(max(value, -size), size)


def _bounded(level: float) -> float:
    return min(max(level, math.log(LEAST)), math.log(MOST))
