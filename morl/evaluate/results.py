"""The results of an evaluation: to look up, to display and to save."""

import io
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console

from morl.errors import MorlError
from morl.evaluate import report, tables, terminal
from morl.evaluate.comparison import Cell, Comparison, Table
from morl.storage import owned
from rewards.errors import suggest

FORMAT = 1
CACHE = "cache"
_FILES = {"results.json", "exhibits.json", "examples.jsonl", "table.md", "table.tex", "report.html"}


class _Row(dict[str, Any]):
    """A dict whose KeyError says what it does hold."""

    def __missing__(self, name: str) -> Any:
        raise KeyError(f"{name!r} is not one of {', '.join(self)}.{suggest(str(name), self)}")


@dataclass(repr=False, eq=False)
class Results(Comparison, Mapping[str, Mapping[str, Cell]]):
    """A `Cell` for each system and metric, as in `results["ppo"]["bleu"].value`.

    It displays as a table in a notebook, and prints as one. Read its `warnings` before you quote it.
    """

    plot: tuple[str, str] | None = None  # the style and meaning metrics that the report's plot opens on
    samples: int = 3
    inputs: list[Path] = field(default_factory=list)  # files that `save` must not replace

    def __getitem__(self, system: str) -> Mapping[str, Cell]:
        return _Row(_Row(self.table.cells)[system])

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.cells)

    def __len__(self) -> int:
        return len(self.table.cells)

    def __repr__(self) -> str:
        text = io.StringIO()
        terminal.show(self, 0, Console(file=text, force_jupyter=False, force_terminal=False, color_system=None))
        return text.getvalue().strip("\n")

    def _repr_html_(self) -> str:
        return report.fragment(self)

    @property
    def warnings(self) -> list[str]:
        """Whatever got worse, stopped early, was cut off or was left out."""
        return tables.warnings(self)

    @property
    def notes(self) -> list[str]:
        """How to read the table, and how each policy's training ended."""
        return tables.notes(self)

    def outputs(self, system: str, run: int = 0) -> list[str]:
        """A system's output for each test row, as it was scored. `run` chooses among its seeds."""
        return list(_Row({one.name: one.runs for one in self.systems})[system][run])

    def show(self) -> None:
        """Print the tables in colour, with a few rewrites."""
        if _is_main():
            terminal.show(self, self.samples, Console())

    def to_pandas(self, field: str = "value") -> Any:
        """A DataFrame of systems by metrics. `field` is any of a `Cell`'s, such as `low` or `p_value`."""
        import pandas

        rows = {system: {name: _Row(asdict(cell))[field] for name, cell in self[system].items()} for system in self}
        return pandas.DataFrame.from_dict(rows, orient="index")

    def save(self, folder: str | os.PathLike[str], title: str | None = None) -> None:
        """Write `report.html`, `results.json`, `examples.jsonl`, `table.md` and `table.tex` in a folder of their own.

        They replace an earlier evaluation's only once all are written. Only the main process writes.
        """
        if not _is_main():
            return
        folder = Path(folder).expanduser()
        common = {"exhibits": list(map(asdict, self.exhibits)), "warnings": self.warnings, "notes": self.notes}
        texts = {"exhibits.json": _json({"version": FORMAT, **common}, indent=2)}
        if self.systems:
            texts = {
                "examples.jsonl": "".join(_json(self._example(row)) for row in range(self.table.rows)),
                "table.md": tables.markdown(self),
                "table.tex": tables.latex(self),
                "report.html": report.page(self, title or folder.resolve().name, self.plot),
                "results.json": _json(self._summary() | common, indent=2),
            }
        claim_folder(folder, self.inputs)
        with owned.replacing(folder) as draft:
            for name, text in texts.items():
                (draft / name).write_text(text, "utf-8", errors="backslashreplace")

    def _summary(self) -> dict[str, Any]:
        def cells(table: Table) -> dict[str, Any]:
            return {"rows": table.rows, "systems": asdict(table)["cells"]}

        return {
            "version": FORMAT,
            "baseline": self.baseline,
            "resamples": self.resamples,
            "seed": self.seed,
            **cells(self.table),
            "metrics": {one.name: {k: v for k, v in asdict(one).items() if k != "name"} for one in self.columns},
            "provenance": {
                system.name: {
                    "origins": system.origins,
                    "trained_on": sorted(system.trained_on),
                    "rows_seen_in_training": [row + 1 for row in system.seen_rows],
                    "rows_seen_in_dev": [row + 1 for row in system.dev_rows],
                    "outcome": system.outcomes[0] if system.outcomes else {},
                    "run_outcomes": system.outcomes,
                    "notes": system.notes,
                    "warnings": system.warnings,
                }
                for system in self.systems
            },
            "by": {by: {value: cells(one) for value, one in groups.items()} for by, groups in self.breakdowns.items()},
        }

    def _example(self, row: int) -> dict[str, Any]:
        systems = {
            system.name: [
                {"output": outputs[row], "scores": {name: runs[run][row] for name, runs in system.row_values.items()}}
                for run, outputs in enumerate(system.runs)
            ]
            for system in self.systems
        }
        example = self.examples[row]
        return {"row": row + 1, "source": example.source, "references": example.references, "systems": systems}


def check_folder(folder: Path, inputs: Collection[Path] = ()) -> None:
    """Refuse a folder in which an evaluation would replace anything but an earlier evaluation."""
    if not _holds_only_a_cache(folder):
        owned.check_folder(folder)
    ours = owned.ledger(folder)
    if others := sorted(ours.keys() - _FILES):
        raise MorlError(f"{folder} holds {others[0]}, and an evaluation needs a folder of its own. Choose another")
    for file in (folder / name for name in _FILES):
        if file.exists() and any(path.exists() and path.samefile(file) for path in inputs):
            raise MorlError(f"{file} is an input of this job, and would be replaced. Copy it elsewhere, and read that")


def claim_folder(folder: Path, inputs: Collection[Path] = ()) -> None:
    check_folder(folder, inputs)
    if _holds_only_a_cache(folder):
        aside = (folder / CACHE).rename(folder / f".{CACHE}")  # `claim` takes a folder with only hidden files.
        owned.claim(folder)
        aside.rename(folder / CACHE)
    owned.claim(folder)


def _holds_only_a_cache(folder: Path) -> bool:
    """Earlier releases kept no list of their files, and left such a folder after a sweep or a failed evaluation."""
    visible = [path.name for path in folder.glob("[!.]*")]
    files = (file for file in (folder / CACHE).rglob("[!.]*") if file.is_file())
    is_cache = visible == [CACHE] and not (folder / owned.LEDGER).exists() and (folder / CACHE).is_dir()
    return is_cache and all(re.fullmatch(r"[0-9a-f]{32,64}\.json|tmp\w+", file.name) for file in files)


def _is_main() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _json(value: object, indent: int | None = None) -> str:
    text = json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False)
    # Python's splitlines() and some editors would take these for the end of a row.
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"
