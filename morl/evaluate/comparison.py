"""What a comparison holds, and how its cells get their intervals and verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

import numpy as np

from morl.data import Example
from morl.evaluate.statistics import ALPHA, Measurement, Rows, holm, interval, paired_test
from rewards.progress import progress

INPUT = "input"
REFERENCE = "reference"


@dataclass(frozen=True)
class Column:
    """A metric, as far as a reader of the table needs to know it."""

    name: str
    signature: str
    higher_is_better: bool | None = True  # None: neither direction is better
    against: Literal["sources", "references"] | None = None
    trained_on: bool = False
    aspect: str = ""


@dataclass
class System:
    """A row of the table. Several runs are the seeds of one system."""

    name: str
    runs: list[list[str]]  # [run][test row]
    origins: list[str] = field(default_factory=list)
    scores: dict[str, Measurement] = field(default_factory=dict)  # lacks the metrics that would mean nothing
    row_values: dict[str, list[list[float]]] = field(default_factory=dict)  # metric: [run][test row]
    is_reference: bool = False  # its outputs are the test data's references
    trained_on: set[str] = field(default_factory=set)
    seen_rows: list[int] = field(default_factory=list)  # test rows that were also training inputs
    dev_rows: list[int] = field(default_factory=list)  # test rows on which it was chosen
    logs: list[list[dict[str, Any]]] = field(default_factory=list)  # [run][training step]
    outcomes: list[dict[str, Any]] = field(default_factory=list)  # how each run's training ended
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cell:
    """One system's score on one metric, with its 95% interval and its test against the baseline."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    p_uncorrected: float | None = None
    verdict: Literal["better", "worse", "different"] | None = None  # None: not told apart from the baseline
    spread: float | None = None  # standard deviation over runs
    run_values: Sequence[float] = ()


@dataclass(frozen=True)
class Table:
    rows: int = 0
    cells: dict[str, dict[str, Cell]] = field(default_factory=dict)  # [system][metric]


@dataclass(frozen=True)
class Exhibit:
    """A table about the metrics or the styles, not about the systems."""

    title: str
    headings: Sequence[str]
    rows: dict[str, list[Cell]]


@dataclass(repr=False, eq=False)
class Comparison:
    """With no test data, it has only `exhibits`."""

    examples: Sequence[Example] = ()
    systems: Sequence[System] = ()
    columns: Sequence[Column] = ()
    baseline: str = INPUT
    resamples: int = 1000
    seed: int = 0
    table: Table = field(default_factory=Table)
    breakdowns: dict[str, dict[str, Table]] = field(default_factory=dict)  # [data column][its value]
    exhibits: Sequence[Exhibit] = ()
    omissions: list[str] = field(default_factory=list)  # what was left out or altered, in sentences
    remarks: list[str] = field(default_factory=list)  # other notes on the whole comparison

    def tabulate(self, rows: Rows) -> Table:
        """Give every score on these rows an interval, and a test against the baseline."""
        scores = {system.name: {k: v.select(rows) for k, v in system.scores.items()} for system in self.systems}
        # A reference is scored against itself or against one reference fewer, so it is no fair match for a system.
        references = {REFERENCE, *(system.name for system in self.systems if system.is_reference)}
        cells: dict[str, dict[str, Cell]] = {name: {} for name in scores}
        tests = {}
        for name, column in progress("Resampling", list(product(scores, self.columns)), unit="score"):
            ours, theirs = scores[name].get(column.name), scores[self.baseline].get(column.name)
            cells[name][column.name] = estimate(ours, self.resamples, self.seed)
            if ours and theirs and not (column.against == "references" and references & {name, self.baseline}):
                tests[name, column] = paired_test(ours, theirs, self.resamples, self.seed)
        family = {(name, column): p_value for (name, column), p_value in tests.items() if name != self.baseline}
        for (name, column), p_value in (tests | dict(zip(family, holm(list(family.values())), strict=True))).items():
            gap = scores[name][column.name].value() - scores[self.baseline][column.name].value()
            cells[name][column.name] = replace(
                cells[name][column.name],
                p_value=p_value,
                p_uncorrected=tests[name, column],
                verdict=_verdict(gap, column) if p_value < ALPHA else None,
            )
        return Table(len(rows), cells)


def estimate(measured: Measurement | None, resamples: int, seed: int) -> Cell:
    if measured is None:
        return Cell()
    low, high = interval(measured, resamples, seed) or (None, None)
    values = measured.run_values()
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return Cell(measured.value(), low, high, spread=spread, run_values=values)


def _verdict(gap: float, column: Column) -> Literal["better", "worse", "different"]:
    if column.higher_is_better is None:
        return "different"
    return "better" if (gap > 0) == column.higher_is_better else "worse"
