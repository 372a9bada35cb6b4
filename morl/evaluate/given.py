"""Outputs that were written beforehand, and how they are matched to the test rows."""

import reprlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from morl import data
from morl.data import DataSpec, Example
from morl.errors import MorlError
from morl.evaluate.runs import Outputs, Run, TestSet


@dataclass
class Given(Run):
    """Outputs that were written beforehand: a list, or a file."""

    texts: list[str] | Path

    def __str__(self) -> str:
        return str(self.texts) if isinstance(self.texts, Path) else "the list"

    def check(self, test: TestSet) -> None:
        self.outputs(test)

    def outputs(self, test: TestSet) -> Outputs:
        texts, sources = _read(self.texts, test.spec) if isinstance(self.texts, Path) else (self.texts, None)
        ours = [_letters(example.source) for example in test.examples]
        if sources is not None and list(map(_letters, sources)) == ours:
            return [(text, True) for text in texts]
        rows = self._rows_by_position(len(texts), test)
        if sources is not None and (not rows or [_letters(sources[row]) for row in rows] != ours):
            rows = self._rows_by_source(texts, sources, test.examples)
        if not rows:
            raise MorlError(f"{self} has {len(texts):,} outputs, but the test data has {len(ours):,} rows")
        return [(texts[row], True) for row in rows]

    def _rows_by_position(self, count: int, test: TestSet) -> list[int]:
        """There may be an output for each test row, or for each row that the test rows were selected from."""
        spec = test.spec
        unselected: list[dict[str, Any]] = [
            {"limit": None},
            {"every": None},
            {"part": None, "parts": None},
            {"where": {}},
        ]
        if count == len(test.examples):
            return list(range(count))
        for change in unselected:
            if spec != (spec := spec.model_copy(update=change)):
                position = {row.origin: number for number, row in enumerate(data.stream(spec))}
                if len(position) == count:
                    return [position[row.origin] for row in test.examples]
        return []

    def _rows_by_source(self, texts: list[str], sources: list[str], examples: list[Example]) -> list[int]:
        found = defaultdict(list)
        for row, source in enumerate(sources):
            found[_letters(source)].append(row)
        for example in examples:
            if (count := len({texts[row] for row in found[_letters(example.source)]})) != 1:
                fault = "several outputs, and its rows are not in the test data's order," if count else "no output"
                raise MorlError(f"{self} has {fault} for the source {reprlib.repr(example.source)} ({example.origin})")
        return [found[_letters(example.source)][0] for example in examples]


def _read(path: Path, test: DataSpec) -> tuple[list[str], list[str] | None]:
    """A file's outputs, and its sources if it has them. The test data's settings are used where they fit it."""
    is_alike = test.path and Path(test.path).suffix == path.suffix
    dialect = test.model_dump(include={"format", "delimiter", "quoted"}) if is_alike else {}
    renamed = [{name: test.columns[name]} for name in ("output", "source", "text") if name in test.columns]
    failure = None
    for options, encoding, columns in product([dialect, {}], ["utf-8-sig", test.encoding], [*renamed[:1], {}]):
        spec = DataSpec(path=str(path), encoding=encoding, **options)
        output = {name: theirs for name, theirs in columns.items() if name == "output"}
        try:
            texts = data.read_outputs(spec.model_copy(update={"columns": output}))
        except MorlError as error:
            failure = failure or error
            continue
        for source in [*renamed, {}]:
            with_sources = spec.model_copy(update={"columns": output | source})
            if "output" not in source and has_columns(with_sources, "output"):
                return texts, [row.source for row in data.read(with_sources, needs=["output"])]
        return texts, None
    raise MorlError(str(failure))


def has_columns(spec: DataSpec, *columns: str) -> bool:
    with suppress(MorlError):
        return bool(next(data.stream(spec, needs=columns)))
    return False


def _letters(source: str) -> str:
    """Recognises a source whatever its case and tokenisation."""
    return "".join(source.casefold().split())
