"""Combine metrics into one number for each row."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, Self

import numpy as np

from rewards import limits
from rewards.errors import RewardError
from rewards.functions import from_function
from rewards.limits import Limit
from rewards.loading import load
from rewards.metric import Metric, select

Scorer = Metric | Callable[..., Any] | str
"""A metric, a plain function, or a name for `load`."""
Values = Mapping[str, list[float]]
"""For each term, its metric's value on each row."""
OF_SOURCE = " of the source"
"""After a term's name in `Values`: its metric on the unchanged source, for the rows that break a gate."""


@dataclass(init=False)
class Term:
    """A metric's part in a reward: weighted or, with `at_least` or `at_most`, a limit.

    A limit is a number, or is relative to the starting policy or the references: `"sft - 0.02"`, `"0.9 * references"`.
    The weight is 1 unless it is given. If a limit has none, PPO finds one.

    A limit with `gate=True` cannot be traded away. On a row that breaks it, no other term adds more than it would for
    the unchanged source, so that row always scores below a copy.
    """

    metric: Metric
    weight: float
    at_least: Limit
    at_most: Limit
    gate: bool
    weight_given: bool

    def __init__(
        self,
        metric: Scorer,
        weight: float | None = None,
        at_least: Limit = None,
        at_most: Limit = None,
        gate: bool = False,
    ) -> None:
        if isinstance(metric, str):
            metric = load(metric)
        self.metric = metric if isinstance(metric, Metric) else from_function(metric, {})
        self.weight, self.weight_given = 1.0 if weight is None else weight, weight is not None
        try:
            if not isinstance(self.weight, Real) or not math.isfinite(self.weight):
                raise RewardError(f"weight must be a finite number, not {weight!r}")
            self.at_least, self.at_most, self.gate = limits.parse(at_least), limits.parse(at_most), gate
            limits.check(self.weight, self.at_least, self.at_most, gate)
        except RewardError as error:
            raise RewardError(f"{self.metric.name}: {error}") from None

    @property
    def is_limit(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    @property
    def anchors(self) -> set[str]:
        """What its limits are relative to."""
        return limits.anchors(self.at_least, self.at_most)

    def bounds(self, means: Mapping[str, float] | None = None) -> tuple[float | None, float | None]:
        """`at_least` and `at_most` as numbers. A relative one needs the metric's mean for its anchor."""
        try:
            return limits.resolve(self.at_least, means or {}), limits.resolve(self.at_most, means or {})
        except RewardError as error:
            raise RewardError(f"{self.metric.name}: {error}") from None

    @property
    def stated(self) -> str:
        """The limit in words."""
        sides = zip(("at least", "at most"), self.bounds(), strict=True)
        return " and ".join(f"{words} {limit:.3g}" for words, limit in sides if limit is not None)

    def breaks(self, values: np.ndarray) -> np.ndarray:
        """Whether each of these values of the metric is past the limit."""
        return values != np.clip(values, *self.bounds())

    def contribution(self, values: np.ndarray) -> np.ndarray:
        """What these values of the metric add to the total."""
        if self.is_limit:
            gain = -np.abs(values - np.clip(values, *self.bounds()))
        else:
            gain = values if self.metric.higher_is_better else -values
        return self.weight * gain + 0.0  # Adding zero turns -0.0 into 0.0 for the logs.


TermLike = Term | tuple[Scorer, float] | Scorer | Mapping[str, Any]
"""A mapping is a term as a recipe writes it: `{"metric": "chrf", "at_least": 50}`."""


@dataclass(frozen=True)
class Scores:
    """For each row: the reward, each metric in its own units, and each term's share."""

    total: list[float]
    values: dict[str, list[float]]
    contributions: dict[str, list[float]]


class Reward:
    """The sum of named terms. An instance is also a reward function for TRL's trainers.

    With `units="spread"`, a weight multiplies its metric divided by that metric's standard deviation on the starting
    policy's samples. Such a reward, like one with relative limits, has totals only once it is `calibrated`.
    """

    def __init__(self, terms: Mapping[str, TermLike], units: Literal["published", "spread"] = "published") -> None:
        if not terms:
            raise RewardError("a reward needs at least one term")
        if units not in ("published", "spread"):
            raise RewardError(f"units must be 'published' or 'spread', not {units!r}")
        self.terms = {name: _as_term(term) for name, term in terms.items()}
        self.units = units
        self.__name__ = "reward"

    @property
    def needs(self) -> set[str]:
        """The columns that a batch must have."""
        return {column for term in self.terms.values() for column in term.metric.needs}

    @property
    def anchors(self) -> set[str]:
        """What must be measured before it has totals: `sft` is the starting policy, and `references` the data's."""
        found = {anchor for term in self.terms.values() for anchor in term.anchors}
        return found | {"sft"} if self.units == "spread" else found

    def calibrated(self, means: Mapping[str, Mapping[str, float]], spreads: Mapping[str, float]) -> Self:
        """This reward in plain numbers, given each term's mean for each of its anchors, and its spread."""
        terms = {}
        for name, term in self.terms.items():
            weight = term.weight / spreads[name] if self.units == "spread" else term.weight
            terms[name] = Term(term.metric, weight, *term.bounds(means.get(name)), gate=term.gate)
            terms[name].weight_given = term.weight_given
        return type(self)(terms)

    def __call__(self, **batch: Any) -> list[float]:
        return self.score(**batch).total

    def score(self, **batch: Any) -> Scores:
        return self.combine(self.measure(**batch))

    def measure(self, **batch: Any) -> dict[str, list[float]]:
        """Each term's metric on each row, in its own units. With a gate, also what `combine` needs of the sources."""
        values = {name: self._metric(name)(**batch) for name in self.terms}
        if self._gated:
            rows = np.flatnonzero(self._breaks_a_gate(values)).tolist()
            copies = _as_copies(select(batch, rows))
            for name in self._gated:
                found = dict(zip(rows, self._metric(name)(**copies), strict=True)) if rows else {}
                values[name + OF_SOURCE] = [found.get(row, value) for row, value in enumerate(values[name])]
        return values

    def combine(self, values: Values, multipliers: Mapping[str, float] | None = None) -> Scores:
        """The scores of rows that are already measured. `multipliers` scale the weights of the terms that they name."""
        if self.units == "spread":
            raise RewardError("a reward in spread units has totals only once it is measured, as morl.ppo does")
        shares = {}
        for name, term in self.terms.items():
            share = self._share(term, np.array(values[name]))
            if name in self._gated:
                share = np.minimum(share, self._share(term, np.array(values[name + OF_SOURCE])))
            shares[name] = (share * (multipliers or {}).get(name, 1.0) + 0.0).tolist()
        return Scores(np.sum(list(shares.values()), axis=0).tolist(), {name: values[name] for name in shares}, shares)

    @property
    def _gated(self) -> list[str]:
        """The terms that a gate holds back."""
        has_gate = any(term.gate for term in self.terms.values())
        return [name for name, term in self.terms.items() if has_gate and term.weight and not term.gate]

    def _breaks_a_gate(self, values: Values) -> np.ndarray:
        return np.any([term.breaks(np.array(values[name])) for name, term in self.terms.items() if term.gate], axis=0)

    def _metric(self, name: str) -> Metric:
        """Renamed so that an error names the term, which is what the user wrote."""
        term = self.terms[name]
        # A negative weight swaps the ends of the range, and a blank must still get the worse.
        return replace(term.metric, name=name, higher_is_better=term.metric.higher_is_better != (term.weight < 0))

    def _share(self, term: Term, values: np.ndarray) -> np.ndarray:
        return term.contribution(values)


class Product(Reward):
    """The log of the product of the terms, each to the power of its weight. It ranks as their geometric mean does."""

    def _share(self, term: Term, values: np.ndarray) -> np.ndarray:
        as_it_is = term.is_limit or term.metric.is_log
        return term.contribution(values if as_it_is else np.log(values.clip(min=1e-12)))


RewardLike = Reward | Term | Scorer | Mapping[str, TermLike]


def as_reward(reward: RewardLike) -> Reward:
    """A `Reward` from a function, a metric, a term or a dict of terms. A lone term takes its metric's name."""
    if isinstance(reward, Reward):
        return reward
    if isinstance(reward, Mapping):
        return Reward(reward)
    term = _as_term(reward)
    return Reward({term.metric.name.strip("<>"): term})


def _as_copies(batch: dict[str, Any]) -> dict[str, Any]:
    """The batch as it would be if each completion were its source."""
    if (sources := batch.get("sources", batch.get("prompts"))) is None:
        raise RewardError("a reward with a gate needs 'sources'")
    return batch | {"completions": list(sources), "completion_ids": batch.get("source_ids")}


def _as_term(term: TermLike) -> Term:
    if isinstance(term, Term):
        return term
    if not isinstance(term, Mapping):
        return Term(*term) if isinstance(term, tuple) else Term(term)
    options = dict(term)
    own = {key: options.pop(key) for key in ("weight", "at_least", "at_most", "gate") if key in options}
    if (metric := options.pop("metric", None)) is None:
        raise RewardError(f"a term needs a 'metric', and this has only {', '.join(term) or 'nothing'}")
    if isinstance(metric, Metric) and options:
        raise RewardError(f"{metric.name} is built already, so it takes no {', '.join(options)}")
    if options:
        metric = load(metric, **options) if isinstance(metric, str) else from_function(metric, options)
    return Term(metric, **own)
