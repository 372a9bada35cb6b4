"""How numbers, headings and footnotes read, so that every format says the same thing."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from morl.evaluate.results import INPUT, REFERENCE, Cell, Column, Comparison, Exhibit, System, Table

HIGHER, LOWER = "▲", "▼"
TRAINED = "†"
MISSING = "–"
_ARROWS = {True: " ↑", False: " ↓", None: ""}


@dataclass(frozen=True)
class Entry:
    """A cell in words."""

    value: str
    interval: str = ""
    p_value: str = ""
    mark: str = ""
    verdict: str | None = None


@dataclass(frozen=True)
class Grid:
    """A table in words."""

    title: str
    headings: list[str]
    rows: dict[str, list[Entry]]
    corner: str = "system"


def grids(comparison: Comparison) -> list[Grid]:
    """The overall table, then one for each group of each breakdown."""
    return [_grid(comparison, comparison.table, "")] + [
        _grid(comparison, table, f"{column} = {value}: ")
        for column, tables in comparison.breakdowns.items()
        for value, table in tables.items()
    ]


def exhibit(shown: Exhibit) -> Grid:
    places = _places(cell.value for cells in shown.rows.values() for cell in cells)
    rows = {label: [_entry(cell, None, places) for cell in cells] for label, cells in shown.rows.items()}
    return Grid(shown.title, list(shown.headings), rows, corner="")


def everything(comparison: Comparison) -> list[Grid]:
    return [*grids(comparison), *map(exhibit, comparison.exhibits)]


def notes(comparison: Comparison) -> list[str]:
    """What a reader needs in order not to be misled by the table."""
    lines = [
        f"Brackets are 95% intervals. {HIGHER} higher or {LOWER} lower than {comparison.baseline} at p < 0.05, "
        "by a paired test with Holm's correction over the table."
    ]
    if any(column.trained_on for column in comparison.columns):
        lines.append(f"{TRAINED} In a training reward: a gain here is not independent evidence.")
    if any(len(system.runs) > 1 for system in comparison.systems):
        lines.append("± is the standard deviation over seeds. Intervals and tests cover the test rows, not the seeds.")
    if copied := [column.name for column in comparison.columns if column.against == "sources"]:
        lines.append(f"For {', '.join(copied)}, the {INPUT} row is compared with itself: it is what copying scores.")
    return lines + _reference_notes(comparison)


def warnings(comparison: Comparison) -> list[str]:
    return [
        f"{len(system.seen_rows):,} of {comparison.table.rows:,} test rows are also in the training data of "
        f"{system.name}, first at {comparison.examples[system.seen_rows[0]].origin}."
        for system in comparison.systems
        if system.seen_rows
    ]


def decimals(table: Table, column: Column) -> int:
    """Digits after the point, the same down a column."""
    return _places(cells[column.name].value for cells in table.cells.values())


def _places(values: Iterable[float | None]) -> int:
    size = median([abs(value) for value in values if value] or [0])
    return 3 if size < 2 else 2 if size < 10 else 1 if size <= 100 else 0


def _reference_notes(comparison: Comparison) -> list[str]:
    cells = comparison.table.cells.get(REFERENCE)
    if cells is None:
        return [f"There is no {REFERENCE} row, since not every test row has a reference."]
    if any(cell.value is None for cell in cells.values()):
        return [f"A dash ({MISSING}) is where a lone reference would be scored against itself."]
    if names := [column.name for column in comparison.columns if column.against == "references"]:
        return [f"For {', '.join(names)}, one reference in each row is scored against the others, and is not tested."]
    return []


def _grid(comparison: Comparison, table: Table, prefix: str) -> Grid:
    def entry(system: System, column: Column) -> Entry:
        cell, baseline = (table.cells[name][column.name] for name in (system.name, comparison.baseline))
        # That a copy is closest to its source is no finding.
        untested = system.name == comparison.baseline or (system.name == INPUT and column.against == "sources")
        return _entry(cell, None if untested else baseline.value, decimals(table, column))

    return Grid(
        title=f"{prefix}{table.rows:,} test row{'s' * (table.rows != 1)}",
        headings=[
            column.name + TRAINED * column.trained_on + _ARROWS[column.higher_is_better]
            for column in comparison.columns
        ],
        rows={
            _label(system): [entry(system, column) for column in comparison.columns] for system in comparison.systems
        },
    )


def _label(system: System) -> str:
    return system.name if len(system.runs) == 1 else f"{system.name} ({len(system.runs)} seeds)"


def _entry(cell: Cell, baseline: float | None, places: int) -> Entry:
    def number(value: float) -> str:
        return f"{value:z.{places}f}" if abs(value) < 1e6 else f"{value:.2e}"

    if cell.value is None:
        return Entry(MISSING)
    value = number(cell.value) + ("" if cell.spread is None else f" ± {number(cell.spread)}")
    interval = "" if cell.low is None or cell.high is None else f"[{number(cell.low)}, {number(cell.high)}]"
    if baseline is None or cell.p_value is None:
        return Entry(value, interval)
    p_value = "p < 0.001" if cell.p_value < 0.001 else f"p = {cell.p_value:.3f}"
    mark = (HIGHER if cell.value > baseline else LOWER) if cell.verdict else ""
    return Entry(value, interval, p_value, mark, cell.verdict)
