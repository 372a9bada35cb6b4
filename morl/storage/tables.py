"""Writing rows in the format that a file's name says."""

import csv
import io
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from morl.data.delimited import as_text_cell
from morl.data.formats import FORMATS
from morl.errors import MorlError
from morl.storage.writing import output_file


def table_format(path: Path) -> str:
    """A name with no extension, such as a pipe's, gets JSON Lines."""
    if path.suffix and path.suffix.lower() not in FORMATS:
        raise MorlError(f"{path}: rows cannot be written as {path.suffix}. Use .csv, .tsv, .jsonl, .json or .parquet")
    return FORMATS.get(path.suffix.lower(), "jsonl")


def write_table(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Whole or not at all. JSON streams; the other formats wait for every row, to know their columns."""
    kind = table_format(path)
    with output_file(path) as file:
        if kind == "jsonl":
            file.writelines(_encoded(f"{_json(row)}\n") for row in rows)
        elif kind == "json":
            file.write(b"[")
            file.writelines(_encoded(f"{',' * bool(number)}\n{_json(row)}") for number, row in enumerate(rows))
            file.write(b"\n]\n")
        elif kind == "parquet":
            _write_parquet(file, _by_column(list(rows)))
        else:
            _write_delimited(file, _by_column(list(rows)), "\t" if kind == "tsv" else ",")


def _by_column(rows: list[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


def _write_delimited(file: BinaryIO, columns: dict[str, list[Any]], delimiter: str) -> None:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    for row in zip(*([name, *values] for name, values in columns.items()), strict=True):
        writer.writerow(as_text_cell(_text(value) or "") for value in row)
    content = text.getvalue()
    # Without a byte order mark, Excel reads any other character in the system's code page.
    file.write(_encoded(content if content.isascii() else f"\ufeff{content}"))


def _write_parquet(file: BinaryIO, columns: dict[str, list[Any]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def array(values: list[Any]) -> Any:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):  # JSON lets a column mix types.
            return pa.array(list(map(_text, values)))

    pq.write_table(pa.table({name: array(values) for name, values in columns.items()}), file)


def _text(value: Any) -> str | None:
    return _json(value) if isinstance(value, list | tuple | dict) else None if value is None else str(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
