"""The comparison as Markdown and as LaTeX. Names come from users, so all of them are escaped."""

import re

from morl.evaluate import wording
from morl.evaluate.results import Comparison
from morl.evaluate.wording import Entry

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
        wording.MISSING: "--",
        wording.TRAINED: r"$^\dagger$",
        wording.HIGHER: r"$\bigtriangleup$",
        wording.LOWER: r"$\bigtriangledown$",
    }
)


def markdown(comparison: Comparison) -> str:
    def row(cells: list[str]) -> str:
        return "| " + " | ".join(cells) + " |"

    def cell(entry: Entry) -> str:
        return " ".join(filter(None, [entry.value, entry.mark, entry.interval]))

    blocks = []
    for grid in wording.everything(comparison):
        lines = [row([grid.corner, *map(_markdown_text, grid.headings)]), row([":--"] + ["--:"] * len(grid.headings))]
        lines += [row([_markdown_text(label), *map(cell, entries)]) for label, entries in grid.rows.items()]
        blocks += [f"### {_markdown_text(grid.title)}", "\n".join(lines)]
    blocks += map(_markdown_text, wording.notes(comparison) + wording.warnings(comparison))
    return "\n\n".join(blocks) + "\n"


def latex(comparison: Comparison) -> str:
    def row(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    notes = " ".join(wording.notes(comparison) + wording.warnings(comparison))
    lines = [r"% Needs \usepackage{booktabs}."]
    for grid in wording.everything(comparison):
        lines += [r"\begin{table*}", r"\centering\small", rf"\begin{{tabular}}{{l{'r' * len(grid.headings)}}}"]
        lines += [r"\toprule", row([grid.corner, *map(_latex_text, grid.headings)]), r"\midrule"]
        for label, entries in grid.rows.items():
            lines.append(row([_latex_text(label), *(_latex_text(f"{e.mark} {e.value}") for e in entries)]))
            lines.append(row(["", *(rf"{{\scriptsize {_latex_text(entry.interval)}}}" for entry in entries)]))
        lines += [r"\bottomrule", r"\end{tabular}", rf"\caption{{{_latex_text(f'{grid.title}. {notes}')}}}"]
        lines += [r"\end{table*}", ""]
    return "\n".join(lines)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


def _latex_text(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)
