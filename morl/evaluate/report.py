"""The comparison as HTML: one page that loads nothing from anywhere else, or a notebook's table."""

from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from morl.evaluate import tables
from morl.evaluate.comparison import INPUT, REFERENCE, Comparison
from rewards.edits import align
from rewards.progress import progress

_CURVE_PREFIX = "metrics/"


def page(comparison: Comparison, title: str, plot: tuple[str, str] | None = None) -> str:
    """`plot` names the style and meaning metrics that the plot opens on."""
    plot = plot or (comparison.columns[0].name, comparison.columns[-1].name)
    return _render("report.html", comparison, title=title, data=_data(comparison, plot))


def fragment(comparison: Comparison) -> str:
    """The tables alone, with no script, for a notebook."""
    return _render("notebook.html", comparison)


def _render(name: str, comparison: Comparison, **values: Any) -> str:
    pages = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: tables.escaped(value) if type(value) is str else value,
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return pages.get_template(name).render(
        comparison=comparison,
        grids=tables.grids(comparison),
        exhibits=list(map(tables.exhibit, comparison.exhibits)),
        notes=tables.notes(comparison),
        warnings=tables.warnings(comparison),
        **values,
    )


def _data(comparison: Comparison, plot: tuple[str, str]) -> dict[str, Any]:
    """What the page's scripts draw. Users' names are only ever values here, never object keys."""
    names = [system.name for system in comparison.systems]
    metrics = [column.name for column in comparison.columns]
    rivals = [name for name in names if name not in (INPUT, REFERENCE, comparison.baseline)]
    others = [name for name in reversed(names) if name != comparison.baseline]
    sources = [example.source for example in comparison.examples]
    return {
        "sources": sources,
        "baseline": names.index(comparison.baseline),
        "featured": names.index((rivals or others or names)[0]),
        "plot": [metrics.index(name) for name in plot],
        "metrics": [
            {
                "name": column.name,
                "higherIsBetter": column.higher_is_better,
                "decimals": tables.decimals(comparison.table, column),
            }
            for column in comparison.columns
        ],
        "systems": [
            {
                "name": system.name,
                "anchor": system.name in (INPUT, REFERENCE),
                "seeds": len(system.runs),
                "changes": [
                    _changes(*pair) for pair in zip(sources, progress("Aligning", system.runs[0]), strict=True)
                ],
                "seen": system.seen_rows,
                "cells": [[cell.value, cell.low, cell.high] for cell in comparison.table.cells[system.name].values()],
                "rows": [
                    [float(f"{value:.6g}") for value in system.row_values[name][0]]
                    if name in system.row_values
                    else None
                    for name in metrics
                ],
            }
            for system in comparison.systems
        ],
        "curves": _curves(comparison),
    }


def _changes(source: str, output: str) -> list[tuple[int, int, str]]:
    """For each place that an edit changes: how much of the source is kept before it and removed, and what is added."""
    changes, done = [], 0
    for start, end, added in sorted(span for edit in align(source, output) for span in edit.spans):
        changes.append((_units(source[done:start]), _units(source[start:end]), added))
        done = end
    return changes


def _units(text: str) -> int:
    """The length that JavaScript gives it."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _curves(comparison: Comparison) -> list[dict[str, Any]]:
    """A chart each for the reward, the KL and the reward's terms, with a line for each PPO run."""
    logs = [(index, log) for index, system in enumerate(comparison.systems) for log in system.logs]
    terms = dict.fromkeys(key for _, log in logs for row in log for key in row if key.startswith(_CURVE_PREFIX))
    titles = {"reward": "total reward", "kl": "KL"} | {key: key.removeprefix(_CURVE_PREFIX) for key in terms}
    charts = []
    for key, title in titles.items():
        lines = [
            {"system": index, "dev": bool(prefix), "points": points}
            for index, log in logs
            for prefix in ("", "dev/")
            if (points := _points(log, prefix + key))
        ]
        if lines:
            charts.append({"title": title, "lines": lines})
    return charts


def _points(log: list[dict[str, Any]], key: str) -> list[tuple[int, float]]:
    return [(row["step"], row[key]) for row in log if isinstance(row.get(key), int | float) and np.isfinite(row[key])]
