"""The files that an evaluation leaves."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from morl.evaluate import report, tables
from morl.evaluate.results import Comparison, Exhibit, Table
from morl.storage.writing import atomically

FORMAT = 1
# Within a run's output folder.
FOLDER = Path("evaluation")
CACHE = FOLDER / "cache"


def write(comparison: Comparison, folder: Path, title: str, plot: tuple[str, str]) -> None:
    """No file is replaced until all are written, so a failure leaves the earlier results whole."""
    texts = {
        "examples.jsonl": "".join(f"{_json(_example(comparison, row))}\n" for row in range(comparison.table.rows)),
        "table.md": tables.markdown(comparison),
        "table.tex": tables.latex(comparison),
        "report.html": report.html(comparison, title, plot),
        "results.json": _json(_results(comparison), indent=2) + "\n",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as drafts:
        for name, text in texts.items():
            drafts.enter_context(atomically(folder / name)).write_text(text, "utf-8", errors="backslashreplace")


def write_exhibits(exhibits: Sequence[Exhibit], folder: Path) -> None:
    """All that an evaluation with no test data leaves."""
    folder.mkdir(parents=True, exist_ok=True)
    with atomically(folder / "exhibits.json") as draft:
        text = _json({"version": FORMAT, "exhibits": list(map(asdict, exhibits))}, indent=2)
        draft.write_text(f"{text}\n", "utf-8", errors="backslashreplace")


def _results(comparison: Comparison) -> dict[str, Any]:
    return {
        "version": FORMAT,
        "baseline": comparison.baseline,
        "resamples": comparison.resamples,
        "seed": comparison.seed,
        **_table(comparison.table),
        "metrics": {
            column.name: {key: value for key, value in asdict(column).items() if key != "name"}
            for column in comparison.columns
        },
        "provenance": {
            system.name: {
                "origins": system.origins,
                "trained_on": sorted(system.trained_on),
                "rows_seen_in_training": [row + 1 for row in system.seen_rows],
            }
            for system in comparison.systems
        },
        "exhibits": list(map(asdict, comparison.exhibits)),
        "by": {
            column: {value: _table(table) for value, table in groups.items()}
            for column, groups in comparison.breakdowns.items()
        },
    }


def _table(table: Table) -> dict[str, Any]:
    return {"rows": table.rows, "systems": asdict(table)["cells"]}


def _example(comparison: Comparison, row: int) -> dict[str, Any]:
    example = comparison.examples[row]
    return {
        "row": row + 1,
        "source": example.source,
        "references": example.references,
        "systems": {
            system.name: [
                {"output": outputs[row], "scores": {name: runs[run][row] for name, runs in system.row_values.items()}}
                for run, outputs in enumerate(system.runs)
            ]
            for system in comparison.systems
        },
    }


def _json(value: object, indent: int | None = None) -> str:
    text = json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False)
    # Python's splitlines() and some editors would take these for the end of a row.
    return text.replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")
