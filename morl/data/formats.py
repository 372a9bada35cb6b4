"""Choosing the reader for a data set."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from morl.data.arrow import dataset_rows, parquet_rows
from morl.data.columns import Columns
from morl.data.delimited import delimited_rows, has_header
from morl.data.example import Row
from morl.data.json_rows import json_lines_rows, json_rows
from morl.data.spec import DataSettings, Format
from morl.data.text import line_rows, parallel_rows
from morl.errors import MorlError

FORMATS: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
}
UNREADABLE = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "Save the sheet as CSV (UTF-8)."),
    **dict.fromkeys((".docx", ".doc", ".odt", ".rtf", ".pdf"), "Save it as plain text."),
    **dict.fromkeys((".gz", ".bz2", ".xz", ".zst", ".zip"), "Unpack it first."),
}
_JSON_OBJECT = re.compile(r'\s*\[?\s*\{\s*"[^"]*"\s*:')


def rows_of(spec: DataSettings, columns: Columns) -> Iterator[Row]:
    """Every row of the files or the dataset, under their own column names."""
    if spec.source:
        spec.refuse_unused("parallel text files", "encoding")
        return parallel_rows(spec.files(), spec.encoding)
    path = Path(spec.path or "").expanduser()
    if spec.dataset or path.is_dir():
        return dataset_rows(spec, lambda file, name: _file_rows(file, name, spec, columns))
    if spec.split or spec.config:
        raise MorlError(
            f"{path}: `split` and `config` are for a dataset's folder or hub name. To split one file, use `part`."
        )
    return _file_rows(path, str(path), spec, columns)


def format_of(name: str, spec: DataSettings) -> Format:
    suffix = Path(name).suffix.lower()
    if spec.format is None and suffix in UNREADABLE:
        raise MorlError(f"{name}: {suffix} files cannot be read. {UNREADABLE[suffix]}")
    delimited: Format = "tsv" if spec.delimiter == "\t" else "csv"
    return spec.format or FORMATS.get(suffix) or (delimited if spec.delimiter else "lines")


def _file_rows(path: Path, name: str, spec: DataSettings, columns: Columns) -> Iterator[Row]:
    """`name` gives the extension, which a file in a download cache has lost."""
    kind = format_of(name, spec)
    used = ("encoding", "delimiter", "quoted") if kind in ("csv", "tsv") else () if kind == "parquet" else ("encoding",)
    spec.refuse_unused("plain text" if kind == "lines" else kind.upper(), "split", "config", "format", *used)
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
    return rows if spec.format else _unless_table(rows, columns)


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
