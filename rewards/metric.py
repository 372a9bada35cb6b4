"""What every metric is: statistics for each row, and a way to pool them into a corpus score."""

import contextlib
import inspect
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from rewards.coverage import Coverage
from rewards.errors import RewardError, RowError, Unreadable, describe
from rewards.fingerprint import UserCode
from rewards.isolation import isolated
from rewards.progress import ticking

Batch = dict[str, Any]
Pair = tuple[str, str]
Against = Literal["sources", "references"]
Aspect = Literal["style", "fluency", "meaning", "edits", "length", ""]

CHUNK = 512  # The rows that a built-in measures between updates of its progress bar.


def mean(statistics: np.ndarray) -> float:
    return float(statistics[:, 0].mean())


def median(statistics: np.ndarray) -> float:
    return float(np.median(statistics[:, 0]))


@dataclass(eq=False)
class Metric:
    """A score for each row of a batch, in the metric's published units.

    Attributes:
        measure: From a batch of columns to a value for each row. A corpus metric returns a list
            for each row: the row's own value, then the counts that `pool` needs.
        needs: The columns that a batch must have.
        bounds: If given, values are clipped to this range, and a blank completion gets its worse
            end without being measured. So a blank never beats a real text.
        binary: Every row scores 0 or 1, so the corpus score is a proportion.
        is_log: The values are logarithms, so a product adds them as they are.
        pool: From the statistics of any rows to their corpus score.
        model: The hub name or folder of the model behind the metric.
        other_models: Any more that it runs.
        verify: Raises if the model or a label is wrong. It must not load weights.
        kind: The name of the built-in metric that this is. It is empty for anyone else's.
        options: The options that `load` was given.
        fingerprint: For someone else's code, a hash of its code and of the values and files that it uses.
            Call it after scoring some rows, since only then is it known which files the code opens.
        aspect: What the metric measures about a rewrite, if that is known.
        neutral: Neither direction is better in itself, as with length or the amount of editing.
        coverage: For a built-in with a model, finds the text that its tokenizer cannot read.
        whole_batch: A built-in that must see all rows in one call. Anyone else's metric always does.
    """

    measure: Callable[[Batch], ArrayLike] = field(repr=False)
    needs: set[str] = field(default_factory=lambda: {"completions"})
    higher_is_better: bool = True
    bounds: tuple[float, float] | None = None
    binary: bool = False
    pool: Callable[[np.ndarray], float] = field(default=mean, repr=False)
    model: str | None = None
    verify: Callable[[], object] | None = field(default=None, repr=False)
    name: str = "metric"
    signature: str = ""
    is_log: bool = False
    other_models: tuple[str, ...] = ()
    kind: str = ""
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    fingerprint: Callable[[], str] | None = field(default=None, repr=False)
    aspect: Aspect = ""
    neutral: bool = False
    coverage: Coverage | None = field(default=None, repr=False)
    whole_batch: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        if not _is_ours(self.measure):
            self.measure = UserCode(self.measure, self.measure, self.pool, self.bounds, self.higher_is_better)
            if isinstance(getattr(self.fingerprint, "__self__", None), UserCode):  # Of a measure now replaced.
                self.fingerprint = None
        if isinstance(self.measure, UserCode):
            self.fingerprint = self.fingerprint or self.measure.fingerprint
        if not _is_ours(self.pool):
            self.pool = UserCode(self.pool, self.pool)

    def __call__(self, **batch: Any) -> list[float]:
        return self.row_values(self.statistics(**batch)).tolist()

    def statistics(self, **batch: Any) -> np.ndarray:
        """Measure each row once: [rows, k]. Any subset or resample can then be aggregated."""
        try:
            return self._statistics(_checked(batch, self.needs))
        except RowError as error:
            text = reprlib.repr(batch["completions"][error.row])
            raise RewardError(f"{self.name}: row {error.row} ({text}): {error}") from error
        except Exception as error:
            kind = Unreadable if isinstance(error, Unreadable) else RewardError
            raise kind(f"{self.name}: {describe(error)}") from error

    def row_values(self, statistics: np.ndarray) -> np.ndarray:
        """Each row's own score: [rows]."""
        return statistics[:, 0]

    def aggregate(self, statistics: np.ndarray) -> float:
        """The corpus score of these rows."""
        if not len(statistics):
            raise RewardError(f"{self.name}: there are no rows to aggregate")
        try:
            return self.pool(statistics)
        except Exception as error:
            raise RewardError(f"{self.name}: {describe(error)}") from error

    def check(self) -> None:
        """Fail now, without loading weights, if the model is missing or the label unknown."""
        try:
            if self.verify:
                with contextlib.nullcontext() if _is_ours(self.verify) else isolated():
                    self.verify()
        except Exception as error:
            raise RewardError(f"{self.name}: {describe(error)}") from error

    def _statistics(self, batch: Batch) -> np.ndarray:
        unseen = np.zeros(len(batch["completions"]))
        if self.coverage:
            against = next((column for column in ("references", "sources") if column in self.needs), None)
            readable, unseen = self.coverage.screen(batch, against)
            batch = batch | {"completions": readable}
        completions = batch["completions"]
        if self.bounds is None:
            return self._measured(batch, range(len(completions)))
        low, high = self.bounds
        statistics = np.full((len(completions), 1), float(low if self.higher_is_better else high))
        rows = [row for row, text in enumerate(completions) if text.strip()]
        statistics[rows] = self._measured(batch, rows).clip(low, high)
        if self.aspect == "meaning" and self.higher_is_better and unseen.any():
            # What the model could not compare does not count as kept.
            statistics -= unseen[:, None] * (statistics - low)
        return statistics

    def _measured(self, batch: Batch, rows: Sequence[int]) -> np.ndarray:
        if not rows:
            return np.zeros((0, 1))
        size = len(rows) if self.whole_batch or isinstance(self.measure, UserCode) else CHUNK
        parts, done = [], list[int]()
        with ticking(self.name, done, len(rows)):
            for start in range(0, len(rows), size):
                chunk = rows[start : start + size]
                try:
                    parts.append(
                        self._chunk(batch if len(chunk) == len(batch["completions"]) else select(batch, chunk))
                    )
                except RowError as error:
                    error.row = chunk[error.row]
                    raise
                done.append(len(chunk))
        return np.concatenate(parts)

    def _chunk(self, batch: Batch) -> np.ndarray:
        count = len(batch["completions"])
        statistics = np.asarray(listed(self.measure(batch)), dtype=np.float64)
        if len(statistics) != count:
            raise RewardError(f"returned {len(statistics)} values for {count} rows")
        statistics = statistics.reshape(count, -1)
        for row, column in np.argwhere(~np.isfinite(statistics)):
            raise RowError(f"returned {statistics[row, column]}, not a finite number", int(row))
        return statistics


def select(batch: Batch, rows: Sequence[int]) -> Batch:
    """These rows of each column. What is not a column, such as TRL's trainer state, is kept."""
    count = len(batch["completions"])
    return {
        name: [column[row] for row in rows] if _is_column(column, count) else column for name, column in batch.items()
    }


def comparands(batch: Batch, against: Against) -> list[list[str]]:
    """For each row, the texts that its completion is compared with."""
    return batch["references"] if against == "references" else [[s] for s in batch["sources"]]


def best_match(
    against: Against,
    score: Callable[[list[Pair]], ArrayLike],
    higher_is_better: bool = True,
    **fields: Any,
) -> Metric:
    """A metric from a score of (source or reference, completion) pairs.

    Each distinct pair is scored once, and a row with several references gets its best score.
    """
    best = max if higher_is_better else min

    def measure(batch: Batch) -> list[float]:
        rows = [
            [(other, completion) for other in others]
            for completion, others in zip(batch["completions"], comparands(batch, against), strict=True)
        ]
        pairs = list(dict.fromkeys(pair for row in rows for pair in row))
        scores = dict(zip(pairs, np.asarray(score(pairs)).tolist(), strict=True))
        return [best(scores[pair] for pair in row) for row in rows]

    return Metric(measure, {"completions", against}, higher_is_better, **fields)


def refuse_longer(limit: int, unit: str, pairs: Iterable[tuple[Sized, Sized]]) -> None:
    """For a metric whose cost is the product of two texts' lengths."""
    for lengths in ((len(first), len(second)) for first, second in pairs):
        if lengths[0] * lengths[1] > limit**2:
            raise RewardError(
                f"a text has {max(lengths):,} {unit}, and the limit is {limit:,}. Split it into paragraphs"
            )


def listed(values: Any) -> Any:
    """What a metric returned, if that is a list or an array."""
    if not (isinstance(values, Sequence) or getattr(values, "ndim", 0) > 0) or isinstance(values, str | bytes):
        if inspect.iscoroutine(values):
            values.close()
        lazy = inspect.iscoroutine(values) or isinstance(values, Iterator)
        found = f"a {type(values).__name__}" if lazy else reprlib.repr(values)
        raise RewardError(f"must return a list of numbers, not {found}")
    return values


def _is_ours(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("rewards.")


def _is_column(value: Any, count: int) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | dict) and len(value) == count


def _checked(batch: Batch, needs: set[str]) -> Batch:
    batch = {name: column for name, column in batch.items() if column is not None}
    if "prompts" in batch:
        batch.setdefault("sources", batch["prompts"])
    if not isinstance(batch.get("completions"), list | tuple):
        raise RewardError("needs 'completions', a list of strings")
    count = len(batch["completions"])
    for name in sorted(needs | {"completions"}):
        if name not in batch:
            raise RewardError(f"needs {name!r}, and the batch has only {', '.join(batch)}")
        if name in ("completions", "sources", "references"):
            if not _is_column(batch[name], count):
                raise RewardError(f"{name!r} must be a list of {count} rows, like 'completions'")
            batch[name] = [_texts(name, value, row) for row, value in enumerate(batch[name])]
    return batch


def _texts(column: str, value: Any, row: int) -> str | list[str]:
    if isinstance(value, str):
        return [value] if column == "references" else value
    if column != "references":
        raise RowError(f"{column!r} must hold plain text, not {type(value).__name__}", row)
    if not (isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value)):
        raise RowError("needs at least one reference text", row)
    return list(value)
