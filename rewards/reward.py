"""Combine metrics into one number for each row."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from rewards.errors import RewardError
from rewards.functions import from_function
from rewards.metric import Metric

Scorer = Metric | Callable[..., Any]


@dataclass(init=False)
class Term:
    """A metric's part in a reward: weighted or, with `at_least` or `at_most`, a limit."""

    metric: Metric
    weight: float
    at_least: float | None
    at_most: float | None

    def __init__(
        self,
        metric: Scorer,
        weight: float = 1.0,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        self.metric = metric if isinstance(metric, Metric) else from_function(metric, {})
        self.weight, self.at_least, self.at_most = weight, at_least, at_most
        name = self.metric.name
        limits = {"at_least": at_least, "at_most": at_most}
        given = {"weight": weight} | {k: v for k, v in limits.items() if v is not None}
        for key, number in given.items():
            if not isinstance(number, Real) or not math.isfinite(number):
                raise RewardError(f"{name}: {key} must be a finite number, not {number!r}")
        if at_least is not None and at_most is not None and at_least > at_most:
            raise RewardError(f"{name}: at_least {at_least} is above at_most {at_most}")
        if self.is_limit and weight < 0:
            raise RewardError(f"{name}: a limit with a negative weight would pay for breaking it")

    @property
    def is_limit(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    def contribution(self, values: np.ndarray) -> np.ndarray:
        """What these values of the metric add to the total."""
        if self.is_limit:
            gain = -np.abs(values - np.clip(values, self.at_least, self.at_most))
        else:
            gain = values if self.metric.higher_is_better else -values
        return self.weight * gain + 0.0  # Adding zero turns -0.0 into 0.0 for the logs.


@dataclass(frozen=True)
class Scores:
    """For each row: the reward, each metric in its own units, and each term's share."""

    total: list[float]
    values: dict[str, list[float]]
    contributions: dict[str, list[float]]


class Reward:
    """The sum of named terms. An instance is also a reward function for TRL's trainers."""

    def __init__(self, terms: Mapping[str, Term | tuple[Scorer, float] | Scorer]) -> None:
        if not terms:
            raise RewardError("a reward needs at least one term")
        self.terms = {name: _as_term(term) for name, term in terms.items()}
        self.__name__ = "reward"

    @property
    def needs(self) -> set[str]:
        """The columns that a batch must have."""
        return {column for term in self.terms.values() for column in term.metric.needs}

    def __call__(self, **batch: Any) -> list[float]:
        return self.score(**batch).total

    def score(self, **batch: Any) -> Scores:
        # Renamed so that an error names the term, which is what the user wrote in the recipe.
        # A negative weight swaps the ends of the range, and a blank must still get the worse.
        metrics = {
            name: replace(t.metric, name=name, higher_is_better=t.metric.higher_is_better != (t.weight < 0))
            for name, t in self.terms.items()
        }
        return self.combine({name: metric(**batch) for name, metric in metrics.items()})

    def combine(self, values: dict[str, list[float]]) -> Scores:
        """The scores of rows whose metrics are already measured."""
        shares = {name: self._share(t, np.array(values[name])) for name, t in self.terms.items()}
        total = np.sum(list(shares.values()), axis=0)
        return Scores(total.tolist(), values, {name: s.tolist() for name, s in shares.items()})

    def _share(self, term: Term, values: np.ndarray) -> np.ndarray:
        return term.contribution(values)


class Product(Reward):
    """The log of the product of the terms, each to the power of its weight. It ranks as their geometric mean does."""

    def _share(self, term: Term, values: np.ndarray) -> np.ndarray:
        as_it_is = term.is_limit or term.metric.is_log
        return term.contribution(values if as_it_is else np.log(values.clip(min=1e-12)))


def _as_term(term: Term | tuple[Scorer, float] | Scorer) -> Term:
    if isinstance(term, Term):
        return term
    return Term(*term) if isinstance(term, tuple) else Term(term)
