"""Reading a data set: its rows are filtered, split and thinned, and then become examples."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Self, TypeAlias

from pydantic import ValidationError

from morl.data.columns import Columns
from morl.data.example import Example
from morl.data.formats import rows_of
from morl.data.parts import PARTS, Part, Parts
from morl.data.spec import DataSettings, Value
from morl.data.text import detokenized, opened
from morl.errors import MorlError
from rewards.progress import progress

log = logging.getLogger(__name__)

# Rows to look at when choosing between a `source` and a `text` column.
SAMPLE_ROWS = 200
_Row = tuple[str, dict[str, Any] | Example]


class DataSpec(DataSettings):
    """One data set, and how to read it. A plain string stands for `{path: ...}`, and a list for `{rows: ...}`."""

    def fingerprint(self) -> str:
        """A hash of the content and of how it is read, but not of where it lies."""
        settings = self.model_dump(exclude={"path", "source", "references"}, exclude_defaults=True)
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for path in self.files():
            with opened(path) as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        for row in stream(self) if self.dataset else ():
            digest.update(repr((row.source, row.references, row.columns)).encode())
        for row in self.rows or ():
            digest.update(json.dumps(row.as_dict() if isinstance(row, Example) else row, default=_stable).encode())
        return digest.hexdigest()

    def by_part(self) -> dict[Part, Self]:
        """This data set as `train`, `dev` and `test`, less any part whose size is 0."""
        if self.part:
            raise ValueError("is split into all three parts, so it takes `parts` but no `part`")
        return {part: self.model_copy(update={"part": part}) for part in PARTS if getattr(self.parts, part, True)}


Rows: TypeAlias = DataSpec | str | os.PathLike[str] | Iterable[Any] | Mapping[str, Any]
"""A path; a `DataSpec`, or its settings as a dict; a list of dicts, of texts or of `Example`s; a `datasets.Dataset`;
a pandas `DataFrame`; or a dict of columns."""


def read(spec: Rows, *, pairs: bool = False, needs: Iterable[str] = (), texts: bool = False) -> list[Example]:
    """Every example.

    `pairs` demands a reference on each row, and `needs` those other columns. `texts` is for callers that want texts
    and not pairs: it reads `text` before `source`, and skips empty texts.
    """
    return list(progress("reading", stream(spec, pairs=pairs, needs=needs, texts=texts)))


def stream(spec: Rows, *, pairs: bool = False, needs: Iterable[str] = (), texts: bool = False) -> Iterator[Example]:
    """`read`, one example at a time. Only a JSON document, or data that is split, is held in memory whole."""
    spec = as_spec(spec)
    return _examples(spec, Columns(spec.columns, pairs=pairs, needs=needs, texts=texts))


def stream_document(spec: DataSpec, *, needs: Iterable[str] = ()) -> Iterator[tuple[Example, dict[str, Any]]]:
    """Text to rewrite, each with its row as it was read. A plain file's blank lines count, and it may be empty."""
    columns = Columns(spec.columns, needs=needs, keep_blank=True)
    for origin, row in _selected(spec, columns):
        yield _example(spec, columns, origin, row), row.as_dict() if isinstance(row, Example) else row


def read_outputs(path: Rows) -> list[str]:
    """A system's outputs: plain lines, blank ones included, or a table's `output` column."""
    spec = as_spec(path)
    return [row.source for row in _examples(spec, Columns(spec.columns, outputs=True))]


def read_ranked(spec: Rows) -> list[Example]:
    """Lists of texts in order, each as a source and then its references."""
    spec = as_spec(spec)
    return list(_examples(spec, Columns(spec.columns, ranked=True)))


def split(
    rows: Rows, *, dev: float = 0.1, test: float = 0.1, seed: int = 0, columns: dict[str, str] | None = None
) -> tuple[list[Example], list[Example], list[Example]]:
    """Disjoint train, dev and test parts. Rows with the same source, ignoring case and spacing, stay together.

    A size under 1 is a share of the rows, and a whole number is a count. Each part keeps the order of the rows.
    `columns` names yours, as in `{"source": "draft", "target": "edited"}`.
    """
    try:
        sizes = Parts(dev=dev, test=test, seed=seed)
    except ValidationError as error:
        raise _in_one_line(error) from None
    spec = as_spec(rows)
    examples = read(
        {name: getattr(spec, name) for name in spec.model_fields_set} | {"columns": columns} if columns else spec
    )
    parts: dict[Part, list[Example]] = {part: [] for part in PARTS}
    for row, part in zip(examples, sizes.assign([row.source for row in examples]), strict=True):
        parts[part].append(row)
    return parts["train"], parts["dev"], parts["test"]


def as_spec(rows: Rows) -> DataSpec:
    """`DataSpec.model_validate`, with a one-line `MorlError`."""
    if isinstance(rows, str) and not rows:
        raise MorlError("The name of the data file is empty.")
    try:
        return DataSpec.model_validate(rows)
    except ValidationError as error:
        raise _in_one_line(error) from None


def _in_one_line(error: ValidationError) -> MorlError:
    problem = error.errors()[0]
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        cause = "is not a data setting. Give rows as a list of dicts"
    elif problem["type"] == "model_type":
        cause = f"must be a path, a list of rows or a table, but is {problem['input']!r:.60}"
    return MorlError(f"{next(iter(problem['loc']), 'data')}: {cause}.")


def _stable(value: Any) -> Any:
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else str(value)


def _examples(spec: DataSpec, columns: Columns) -> Iterator[Example]:
    kept = skipped = 0
    for origin, values in _selected(spec, columns):
        row = _example(spec, columns, origin, values)
        if columns.texts and not row.source.strip():
            skipped += 1
        else:
            kept += 1
            yield row
    if not kept:
        raise MorlError(f"{spec}: has only empty texts." if skipped else f"{spec}: has no rows.")
    if skipped:
        log.warning(f"{spec}: skipped {skipped:,} empty text(s), and kept {kept:,}.")


def _example(spec: DataSpec, columns: Columns, origin: str, values: dict[str, Any] | Example) -> Example:
    row = columns.checked(origin, values) if isinstance(values, Example) else columns.example(origin, values)
    if not spec.detokenize:
        return row
    return replace(row, source=detokenized(row.source), references=tuple(map(detokenized, row.references)))


def _selected(spec: DataSpec, columns: Columns) -> Iterator[_Row]:
    """The rows that `where`, `part`, `every` and `limit` leave, in that order."""
    if spec.parts and not spec.part:
        raise MorlError(f"{spec}: `parts` needs a `part` to read: train, dev or test.")
    rows: Iterator[_Row] = rows_of(spec, columns) if spec.rows is None else _memory_rows(spec, columns)
    rows = _matching(spec, columns, rows) if spec.where else rows
    head = list(islice(rows, 1))
    if head and isinstance(head[0][1], dict) and columns.is_ambiguous(head[0][1]):
        head += islice(rows, SAMPLE_ROWS - 1)
        columns.choose([(origin, values) for origin, values in head if isinstance(values, dict)])
    rows = chain(head, rows)
    if spec.part:
        every = list(progress("splitting", rows))
        parts = (spec.parts or Parts()).assign([columns.source_of(*row) for row in every])
        rows = (row for row, part in zip(every, parts, strict=True) if part == spec.part)
    yield from islice(islice(rows, 0, None, spec.every), spec.limit)


def _memory_rows(spec: DataSpec, columns: Columns) -> Iterator[_Row]:
    spec.refuse_unused("rows in memory")
    for number, row in enumerate(spec.rows, 1):
        origin = row.origin if isinstance(row, Example) and row.origin else f"row {number}"
        yield origin, {columns.main[0]: row} if isinstance(row, str) else row


def _matching(spec: DataSpec, columns: Columns, rows: Iterator[_Row]) -> Iterator[_Row]:
    seen: dict[str, dict[str, None]] = {name: {} for name in spec.where}
    missing: dict[str, MorlError] = {}
    found = False
    for origin, row in rows:
        values, fits = row.as_dict() if isinstance(row, Example) else row, True
        for name, wanted in spec.where.items():
            try:
                value = values[columns.name_of(origin, name, list(values))]
            except MorlError as error:  # In JSON, only some rows may have the column.
                missing.setdefault(name, error)
                fits = False
                continue
            if len(seen[name]) < 8:
                seen[name][f"{value!r:.40}"] = None
            fits &= any(_equal(value, one) for one in (wanted if isinstance(wanted, tuple) else (wanted,)))
        if fits:
            found = True
            yield origin, row
    for name in missing:
        if not seen[name]:
            raise missing[name]
    if not found and any(seen.values()):
        shown = " ".join(f"'{name}' has values such as {', '.join(values)}." for name, values in seen.items())
        raise MorlError(f"{spec}: no row matches `where`. {shown}")


def _equal(cell: Any, wanted: Value) -> bool:
    """Every CSV cell is text, so `2020` must match "2020", and `true` must match "TRUE"."""
    text = str(cell).strip()
    if isinstance(wanted, str):
        return text == wanted.strip()
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text)) == wanted
    except ValueError:
        return False
