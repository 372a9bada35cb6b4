"""Intervals and paired tests for any corpus score, from per-row statistics computed once."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtrit

Statistics = NDArray[np.float64]  # [rows, k]
Rows = NDArray[np.intp]

ALPHA = 0.05
# With fewer extreme shuffles than this, their count says little about how small p is.
_FEW_SHUFFLES = 10


@dataclass(frozen=True)
class Measurement:
    """One metric on one system: statistics for each of its runs (seeds), on the same rows.

    Rows in one of its `clusters`, such as those that share a source, are not independent. They are resampled together.
    """

    runs: Sequence[Statistics]
    aggregate: Callable[[Statistics], float]
    binary: bool = False
    clusters: Rows | None = None

    def __len__(self) -> int:
        return len(self.runs[0])

    def select(self, rows: Rows) -> "Measurement":
        clusters = None if self.clusters is None else self.clusters[rows]
        return Measurement([run.take(rows, axis=0) for run in self.runs], self.aggregate, self.binary, clusters)

    def units(self) -> tuple[int, Rows]:
        """How many independent units there are, and the number of each row's."""
        names, numbers = np.unique(
            np.arange(len(self)) if self.clusters is None else self.clusters, return_inverse=True
        )
        return len(names), numbers

    def run_values(self) -> list[float]:
        return [float(self.aggregate(run)) for run in self.runs]

    def value(self) -> float:
        return sum(self.run_values()) / len(self.runs)


def clusters_of(keys: Iterable[Hashable]) -> Rows:
    """A number for each row, the same for rows with equal keys."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def interval(scores: Measurement, resamples: int, seed: int) -> tuple[float, float] | None:
    """A 95% bootstrap interval over independent units, or None if there is only one.

    Plain percentiles are too narrow on small test sets, so they are widened as a t interval
    widens a normal one (the "expanded percentile" interval). A proportion gets Wilson's interval,
    since near 0 or 1 its resamples hardly vary.
    """
    count, units = scores.units()
    if count < 2:
        return None
    if scores.binary and (len(scores.runs) == 1 or scores.value() in (0, 1)):
        share, pull = scores.value(), ndtri(ALPHA / 2) ** 2 / count
        centre, half = share + pull / 2, np.sqrt(pull * (share * (1 - share) + pull / 4))
        low, high = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
        return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))
    random, rows = np.random.default_rng(seed), np.arange(len(scores))
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(resamples))
    values = [scores.select(rows.repeat(times[units])).value() for times in draws]
    tail = ndtr(np.sqrt(count / (count - 1)) * stdtrit(count - 1, ALPHA / 2))
    low, high = np.quantile(values, [tail, 1 - tail], method="weibull")
    return float(low), float(high)


def paired_test(system: Measurement, baseline: Measurement, resamples: int, seed: int) -> float:
    """Two-sided p-value from swapping the two systems' outputs at random, unit by unit.

    Unlike a paired bootstrap, this stays valid when the systems differ on only a few rows,
    which is usual for a policy and the policy that it started from.
    """
    pairs = list(product(system.runs, baseline.runs))
    _, units = system.units()
    differing = len(set(units[np.any([(ours != theirs).any(axis=1) for ours, theirs in pairs], axis=0)]))
    observed = abs(system.value() - baseline.value())
    rounding = 1e-12 * max(abs(system.value()), abs(baseline.value()))
    if not differing or observed <= rounding:
        return 1.0
    # The same seed gives every pair of runs the same swaps: more seeds are not more evidence.
    gaps = np.mean([list(_shuffled_gaps(*pair, system, resamples, seed)) for pair in pairs], axis=0)
    extreme = int((np.abs(gaps) >= observed - rounding).sum())
    p_value = (extreme + 1) / (resamples + 1)
    if extreme < _FEW_SHUFFLES and gaps.any():
        # Counting cannot go below 1 / resamples, and a large table's correction would then hide
        # even the clearest win. Hoeffding's bound on a sum of random signs carries on from there.
        p_value = min(p_value, 2 * np.exp(-(observed**2) / (2 * np.mean(gaps**2))))
    return float(max(p_value, 2.0 ** (1 - min(differing, 1000))))  # the least that so few rows can show


def _shuffled_gaps(
    ours: Statistics, theirs: Statistics, like: Measurement, resamples: int, seed: int
) -> Iterator[float]:
    random, aggregate = np.random.default_rng(seed), like.aggregate
    rows, (count, units) = len(ours), like.units()
    both, position = np.concatenate([ours, theirs]), np.arange(rows)
    for _ in range(resamples):
        shift = rows * random.integers(2, size=count, dtype=np.bool_)[units]
        yield aggregate(both.take(position + shift, axis=0)) - aggregate(both.take(position + rows - shift, axis=0))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false difference among them is at most alpha."""
    order = np.argsort(p_values)
    stepped = np.asarray(p_values, dtype=float)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(stepped), 1.0)
    return [float(p_value) for p_value in adjusted]
