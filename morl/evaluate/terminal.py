"""The comparison in a terminal: the table, its footnotes and a few rewrites."""

from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from morl.data.example import evenly
from morl.evaluate import tables
from morl.evaluate.comparison import Comparison
from morl.evaluate.tables import Entry, Grid, escaped

_STYLES = {"better": "bold green", "worse": "bold red", "different": "bold", None: ""}
_UNLIMITED = 10_000


def show(comparison: Comparison, samples: int, console: Console) -> None:
    for grid in tables.everything(comparison):
        _show_grid(grid, console)
    for note in tables.notes(comparison):
        console.print(plain(note, "dim"), soft_wrap=True)
    for warning in tables.warnings(comparison):
        console.print(plain(f"Warning: {warning}", "yellow"), soft_wrap=True)
    # Evenly spaced, so that the samples are not picked to flatter anyone.
    for row in evenly(range(len(comparison.examples)), min(samples, len(comparison.examples))):
        rewrites = Table.grid(padding=(0, 2))
        rewrites.add_column(no_wrap=True)
        rewrites.add_column(overflow="fold")
        for system in comparison.systems:
            rewrites.add_row(plain(system.name, "bold"), plain(system.runs[0][row], lines=True))
        console.print()
        console.print(rewrites)


def _show_grid(grid: Grid, console: Console) -> None:
    console.print()
    console.print(plain(grid.title, "bold"), soft_wrap=True)
    for table in _fitted(grid, console):
        whole = console.options.update_width(_width(table, console))
        console.print(Segments(console.render(table, whole)), crop=False)


def _fitted(grid: Grid, console: Console) -> Iterator[Table]:
    """One table, continued below where a terminal is too narrow: numbers are never cut short."""
    start = 0
    for stop in range(1, len(grid.headings)):
        if console.is_terminal and _width(_table(grid, slice(start, stop + 1)), console) > console.width:
            yield _table(grid, slice(start, stop))
            start = stop
    yield _table(grid, slice(start, None))


def _table(grid: Grid, columns: slice) -> Table:
    table = Table(box=box.HORIZONTALS, padding=(0, 0, 0, 1), pad_edge=False)
    table.add_column(grid.corner)
    for heading in grid.headings[columns]:
        table.add_column(plain(heading), justify="right")
    for label, entries in grid.rows.items():
        table.add_row(plain(label, "bold"), *map(_cell, entries[columns]))
    return table


def _cell(entry: Entry) -> Text:
    value = f"{entry.mark} {entry.value}".strip()
    return Text.assemble((value, _STYLES[entry.verdict]), "\n", (entry.interval, "dim"))


def _width(table: Table, console: Console) -> int:
    return console.measure(table, options=console.options.update_width(_UNLIMITED)).maximum


def plain(text: str, style: str = "", lines: bool = False) -> Text:
    """Text that is neither rich's markup nor the terminal's escape codes."""
    return Text(escaped(text, lines), style)
