"""What a comparison holds: systems, metrics, and a cell for each pair of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from morl.data.example import Example, groups
from morl.evaluate.statistics import ALPHA, Measurement, Rows, holm, interval, paired_test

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


@dataclass
class System:
    """A row of the table. Several runs are the seeds of one system."""

    name: str
    runs: list[list[str]]  # [run][test row]
    origins: list[str] = field(default_factory=list)
    scores: dict[str, Measurement] = field(default_factory=dict)  # lacks the metrics that would mean nothing
    row_values: dict[str, list[list[float]]] = field(default_factory=dict)  # metric: [run][test row]
    trained_on: set[str] = field(default_factory=set)
    seen_rows: list[int] = field(default_factory=list)  # test rows that were also training inputs
    logs: list[list[dict[str, Any]]] = field(default_factory=list)  # [run][PPO step]


@dataclass(frozen=True)
class Cell:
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
    rows: int
    cells: dict[str, dict[str, Cell]]  # [system][metric]


@dataclass(frozen=True)
class Exhibit:
    """A table that is not about the systems."""

    title: str
    headings: Sequence[str]
    rows: dict[str, list[Cell]]


@dataclass(frozen=True)
class Comparison:
    examples: Sequence[Example]
    systems: Sequence[System]
    columns: Sequence[Column]
    baseline: str
    table: Table
    breakdowns: dict[str, dict[str, Table]]  # [data column][its value]
    resamples: int
    seed: int
    exhibits: Sequence[Exhibit] = ()


def compare(
    examples: Sequence[Example],
    systems: Sequence[System],
    columns: Sequence[Column],
    baseline: str,
    by: Sequence[str] = (),
    resamples: int = 1000,
    seed: int = 0,
) -> Comparison:
    """Give every score an interval and a test against the baseline, overall and for each group."""

    def tabulate(rows: Rows) -> Table:
        scores = {
            system.name: {name: measured.select(rows) for name, measured in system.scores.items()} for system in systems
        }
        return Table(len(rows), _cells(scores, columns, baseline, resamples, seed))

    breakdowns = {name: {value: tabulate(rows) for value, rows in groups(examples, name).items()} for name in by}
    table = tabulate(np.arange(len(examples)))
    return Comparison(examples, systems, columns, baseline, table, breakdowns, resamples, seed)


def _cells(
    scores: dict[str, dict[str, Measurement]], columns: Sequence[Column], baseline: str, resamples: int, seed: int
) -> dict[str, dict[str, Cell]]:
    cells = {
        system: {column.name: _estimate(measured.get(column.name), resamples, seed) for column in columns}
        for system, measured in scores.items()
    }
    # A reference is scored against one reference fewer than a system is, so the two are not a fair pair.
    testable = [
        (system, column)
        for system in scores
        for column in columns
        if column.name in scores[system]
        and column.name in scores[baseline]
        and not (column.against == "references" and REFERENCE in (system, baseline))
    ]
    tests = {
        (system, column): paired_test(scores[system][column.name], scores[baseline][column.name], resamples, seed)
        for system, column in testable
    }
    family = {(system, column): p_value for (system, column), p_value in tests.items() if system != baseline}
    corrected = tests | dict(zip(family, holm(list(family.values())), strict=True))
    for (system, column), p_value in corrected.items():
        gap = scores[system][column.name].value() - scores[baseline][column.name].value()
        cells[system][column.name] = replace(
            cells[system][column.name],
            p_value=p_value,
            p_uncorrected=tests[system, column],
            verdict=_verdict(gap, column) if p_value < ALPHA else None,
        )
    return cells


def _estimate(measured: Measurement | None, resamples: int, seed: int) -> Cell:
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
