"""Choosing a reader for a data set, and running it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from morl.data.arrow import dataset_rows, parquet_rows
from morl.data.columns import Columns
from morl.data.delimited import delimited_rows, has_header
from morl.data.example import Example, Row
from morl.data.json_rows import json_lines_rows, json_rows
from morl.data.spec import DataSpec, Format
from morl.data.text import detokenized, line_rows, parallel_rows
from morl.errors import MorlError

_FORMATS: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_UNREADABLE = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "Save the sheet as CSV (UTF-8)."),
    **dict.fromkeys((".docx", ".doc", ".odt", ".rtf", ".pdf"), "Save it as plain text."),
    **dict.fromkeys((".gz", ".bz2", ".xz", ".zst", ".zip"), "Unpack it first."),
}
_JSON_OBJECT = re.compile(r'\s*\[?\s*\{\s*"[^"]*"\s*:')


def read(spec: DataSpec | str | Path, *, pairs: bool = False, needs: Iterable[str] = ()) -> list[Example]:
    """Every example. `pairs` demands a reference on each row, and `needs` those other columns."""
    return list(stream(spec, pairs=pairs, needs=needs))


def stream(spec: DataSpec | str | Path, *, pairs: bool = False, needs: Iterable[str] = ()) -> Iterator[Example]:
    """`read`, one example at a time. Only a JSON document is held in memory whole."""
    spec = _as_spec(spec)
    return _examples(spec, Columns(spec.columns, pairs=pairs, needs=needs))


def stream_document(spec: DataSpec, *, needs: Iterable[str] = ()) -> Iterator[Example]:
    """`stream` for text to rewrite: a plain file's blank lines are rows too, and there may be no rows at all."""
    columns = Columns(spec.columns, needs=needs, keep_blank=True)
    return (_cleaned(columns.example(origin, values), spec) for origin, values in _rows(spec, columns))


def read_outputs(path: DataSpec | str | Path) -> list[str]:
    """A system's outputs: plain lines, blank ones included, or a table's `output` column."""
    spec = _as_spec(path)
    return [row.source for row in _examples(spec, Columns(spec.columns, outputs=True))]


def read_ranked(spec: DataSpec | str | Path) -> list[Example]:
    """Lists of texts in order, each as a source and then its references."""
    spec = _as_spec(spec)
    return list(_examples(spec, Columns(spec.columns, ranked=True)))


def _as_spec(spec: DataSpec | str | Path) -> DataSpec:
    if spec == "":
        raise MorlError("The name of the data file is empty.")
    return DataSpec.model_validate(spec)


def _examples(spec: DataSpec, columns: Columns) -> Iterator[Example]:
    empty = True
    for origin, values in islice(islice(_rows(spec, columns), 0, None, spec.every), spec.limit):
        empty = False
        yield _cleaned(columns.example(origin, values), spec)
    if empty:
        raise MorlError(f"{spec}: has no rows.")


def _cleaned(row: Example, spec: DataSpec) -> Example:
    if not spec.detokenize:
        return row
    return replace(row, source=detokenized(row.source), references=tuple(map(detokenized, row.references)))


def _rows(spec: DataSpec, columns: Columns) -> Iterator[Row]:
    if spec.source:
        return parallel_rows(spec.files(), spec.encoding)
    path = Path(spec.path or "").expanduser()
    if spec.dataset or path.is_dir():
        return dataset_rows(spec, lambda file, name: _file_rows(file, name, spec, columns))
    if spec.split or spec.config:
        raise MorlError(f"{path}: `split` and `config` are for a dataset's folder or hub name.")
    return _file_rows(path, path.name, spec, columns)


def _file_rows(path: Path, name: str, spec: DataSpec, columns: Columns) -> Iterator[Row]:
    """`name` gives the extension, which a file in a download cache has lost."""
    suffix = Path(name).suffix.lower()
    if spec.format is None and suffix in _UNREADABLE:
        raise MorlError(f"{path}: {suffix} files cannot be read. {_UNREADABLE[suffix]}")
    kind = spec.format or _FORMATS.get(suffix)
    if kind is None and spec.delimiter:
        kind = "tsv" if spec.delimiter == "\t" else "csv"
    match kind:
        case "jsonl":
            return json_lines_rows(path, spec.encoding)
        case "json":
            return json_rows(path, spec.encoding)
        case "csv" | "tsv":
            if path.exists() and not path.is_file():  # Finding the header takes a pass of its own.
                raise MorlError(f"{path}: a {kind.upper()} must be a file, not a pipe.")
            return delimited_rows(path, spec, columns, tsv=kind == "tsv")
        case "parquet":
            return parquet_rows(path)
    rows = line_rows(path, spec.encoding, columns.main[0], columns.keep_blank)
    return rows if kind == "lines" else _unless_table(rows, columns)


def _unless_table(rows: Iterator[Row], columns: Columns) -> Iterator[Row]:
    """Any file passes for plain lines, so look twice when only its extension says that it is."""
    for origin, values in islice(rows, 1):
        (line,) = values.values()
        if _JSON_OBJECT.match(line) or has_header(line, columns):
            raise MorlError(
                f"{origin}: looks like a table or JSON, but the file's extension says plain text. "
                "Rename it, or set `format` to csv, tsv, jsonl, json or lines."
            )
        yield origin, values
    yield from rows
