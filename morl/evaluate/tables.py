"""The comparison in words, so that every format says the same thing, and as Markdown and LaTeX."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from math import hypot
from statistics import median

from morl.evaluate.comparison import INPUT, REFERENCE, Cell, Column, Comparison, Exhibit, System, Table

HIGHER, LOWER = "▲", "▼"
TRAINED = "†"
MISSING = "–"
_ARROWS = {True: " ↑", False: " ↓", None: ""}
# Controls, marks that reorder text, and halves of surrogate pairs.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After \\ or a rule, these would be read as that command's argument.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
        "±": r"$\pm$",
        "→": r"$\to$",
        MISSING: "--",
        TRAINED: r"$^\dagger$",
        HIGHER: r"$\bigtriangleup$",
        LOWER: r"$\bigtriangledown$",
    }
)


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


def escaped(text: str, lines: bool = False) -> str:
    """Text on one line, unless `lines`, and with any control character spelt out so that nothing obeys it."""
    text = text if lines else " ".join(text.split())
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def grids(comparison: Comparison) -> list[Grid]:
    """The overall table, then one for each group of each breakdown."""
    groups = [
        (f"{by} = {value}: ", table) for by, some in comparison.breakdowns.items() for value, table in some.items()
    ]
    return [_grid(comparison, table, prefix) for prefix, table in [("", comparison.table), *groups] if table.cells]


def exhibit(shown: Exhibit) -> Grid:
    places = _places(cell.value for cells in shown.rows.values() for cell in cells)
    rows = {label: [_entry(cell, None, places) for cell in cells] for label, cells in shown.rows.items()}
    return Grid(shown.title, list(shown.headings), rows, corner="")


def everything(comparison: Comparison) -> list[Grid]:
    return [*grids(comparison), *map(exhibit, comparison.exhibits)]


def notes(comparison: Comparison) -> list[str]:
    """What a reader needs in order not to be misled by the table."""
    if not comparison.systems:
        return ["Brackets are 95% intervals."]
    lines = [
        f"Brackets are 95% intervals. {HIGHER} higher or {LOWER} lower than {comparison.baseline} at p < 0.05, "
        "by a paired test with Holm's correction over the table."
    ]
    if (sources := len({example.source for example in comparison.examples})) < len(comparison.examples):
        lines.append(f"Rows that share a source count as one in intervals and tests, which leaves {sources:,}.")
    if any(column.trained_on for column in comparison.columns):
        lines.append(f"{TRAINED} In a training reward: a gain here is not independent evidence.")
    if any(len(system.runs) > 1 for system in comparison.systems):
        lines.append("± is the standard deviation over seeds. Intervals and tests cover the test rows, not the seeds.")
    if copied := [column.name for column in comparison.columns if column.against == "sources"]:
        lines.append(f"Measured against the source: {', '.join(copied)}. The {INPUT} row shows what copying scores.")
    if any(column.name == "meaning_changed" for column in comparison.columns):
        note = "meaning_changed is a small model's estimate. It misses many changes, above all in checked rewrites."
        baseline = f" The {REFERENCE} row shows how often it flags edits that you want."
        lines.append(note + baseline * (REFERENCE in comparison.table.cells))
    lines += _reference_notes(comparison) + comparison.remarks
    return lines + [f"{system.name}: {note}" for system in comparison.systems for note in system.notes]


def warnings(comparison: Comparison) -> list[str]:
    """Whatever got worse, stopped early, was cut off or was left out."""
    lines = []
    for system in comparison.systems:
        lines += [f"{system.name}: {warning}" for warning in system.warnings]
        uses = {
            "in the training data of {}": system.seen_rows,
            "in the dev data on which {} was chosen": system.dev_rows,
        }
        lines += [
            f"{len(rows):,} of {comparison.table.rows:,} test rows are also {use.format(system.name)}, "
            f"first at {comparison.examples[rows[0]].origin}."
            for use, rows in uses.items()
            if rows
        ]
        if system.name not in (INPUT, REFERENCE):
            lines += _losses(comparison, system.name) + _within_spread(comparison, system.name)
    return lines + comparison.omissions


def _losses(comparison: Comparison, system: str) -> list[str]:
    table, baseline = comparison.table, comparison.baseline
    losses: dict[bool, list[str]] = {False: [], True: []}
    for column in comparison.columns:
        # That a copy keeps its source's meaning best is no finding.
        trivial = baseline == INPUT and column.against == "sources" and column.aspect == "meaning"
        if table.cells[system][column.name].verdict == "worse" and not trivial:
            places = decimals(table, column)
            ours, theirs = (_entry(table.cells[name][column.name], None, places) for name in (system, baseline))
            losses[column.trained_on].append(f"{column.name} ({ours.value} against {theirs.value})")
    return [
        f"{system} is significantly worse than {baseline} on {', '.join(names)}{', in the reward itself' * in_reward}."
        for in_reward, names in losses.items()
        if names
    ]


def _within_spread(comparison: Comparison, system: str) -> list[str]:
    """Tests cover the choice of rows, so a marked gap may still be one that another seed would reverse."""
    names = [
        name
        for name, ours in comparison.table.cells[system].items()
        if ours.verdict
        and (theirs := comparison.table.cells[comparison.baseline][name])
        and abs((ours.value or 0) - (theirs.value or 0)) <= hypot(ours.spread or 0, theirs.spread or 0)
    ]
    gap = f"On {', '.join(names)}, the gap between {system} and {comparison.baseline}"
    return [f"{gap} is smaller than the spread over seeds."] if names else []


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


def markdown(comparison: Comparison) -> str:
    def row(cells: list[str]) -> str:
        return "| " + " | ".join(cells) + " |"

    def cell(entry: Entry) -> str:
        return " ".join(filter(None, [entry.value, entry.mark, entry.interval]))

    blocks = []
    for grid in everything(comparison):
        lines = [row([grid.corner, *map(_markdown_text, grid.headings)]), row([":--"] + ["--:"] * len(grid.headings))]
        lines += [row([_markdown_text(label), *map(cell, entries)]) for label, entries in grid.rows.items()]
        blocks += [f"### {_markdown_text(grid.title)}", "\n".join(lines)]
    blocks += map(_markdown_text, [*map("Warning: {}".format, warnings(comparison)), *notes(comparison)])
    return "\n\n".join(blocks) + "\n"


def latex(comparison: Comparison) -> str:
    def row(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    caption = " ".join([*map("Warning: {}".format, warnings(comparison)), *notes(comparison)])
    lines = [r"% Needs \usepackage{booktabs}."]
    for grid in everything(comparison):
        lines += [r"\begin{table*}", r"\centering\small", rf"\begin{{tabular}}{{l{'r' * len(grid.headings)}}}"]
        lines += [r"\toprule", row([grid.corner, *map(_latex_text, grid.headings)]), r"\midrule"]
        for label, entries in grid.rows.items():
            lines.append(row([_latex_text(label), *(_latex_text(f"{e.mark} {e.value}") for e in entries)]))
            lines.append(row(["", *(rf"{{\scriptsize {_latex_text(entry.interval)}}}" for entry in entries)]))
        lines += [r"\bottomrule", r"\end{tabular}", rf"\caption{{{_latex_text(f'{grid.title}. {caption}')}}}"]
        lines += [r"\end{table*}", ""]
    return "\n".join(lines)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", escaped(text))


def _latex_text(text: str) -> str:
    return escaped(text).translate(_LATEX)
