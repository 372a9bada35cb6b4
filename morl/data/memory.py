"""Rows given from Python. Tables are known by their methods, so that their libraries are never imported."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from morl.data.example import Example


def is_rows(value: Any) -> bool:
    """Whether a value is data itself, and not a path or settings that say where the data is."""
    if isinstance(value, Mapping):
        return bool(value) and "rows" not in value and all(map(_is_column, value.values()))
    return _is_column(value)


def _is_column(value: Any) -> bool:
    iterable = isinstance(value, Iterable) or hasattr(value, "__getitem__")
    return iterable and not isinstance(value, str | bytes | Mapping | BaseModel)


def as_rows(table: Any) -> tuple[Example | str | dict[str, Any], ...]:
    """A copy, which can be read many times and does not follow later changes to the table."""
    if not is_rows(table) or isinstance(table, set | frozenset):
        raise ValueError(f"rows must be a list or a table, not a {type(table).__name__}")
    if isinstance(table, Mapping):
        if any(hasattr(column, "features") and hasattr(column, "column_names") for column in table.values()):
            raise ValueError(f"choose one split of the dataset, such as dataset[{next(iter(table))!r}]")
        columns = {name: list(column) for name, column in table.items()}
        if len({len(column) for column in columns.values()}) > 1:
            raise ValueError(f"the columns differ in length: { {name: len(c) for name, c in columns.items()} }")
        table = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    elif hasattr(table, "features") and hasattr(table, "column_names"):
        table = dataset_values(table)
    elif hasattr(table, "iterrows"):  # pandas
        if not table.columns.is_unique:
            raise ValueError("two columns have the same name")
        table = table.astype(object).where(table.notna(), None).to_dict("records")
    elif convert := getattr(table, "to_pylist", None) or getattr(table, "to_dicts", None):  # Arrow and Polars
        table = convert()
    rows = tuple(_row(number, row) for number, row in enumerate(table, 1))
    if rows and all(isinstance(row, str) and "." in row and os.path.isfile(row) for row in rows):
        raise ValueError("a list holds texts, and these are names of files. Read each file, and join the lists")
    return rows


def dataset_values(table: Any) -> Iterator[dict[str, Any]]:
    """The rows of a Hugging Face dataset, with class labels as their names."""
    classes = {name: feature.names for name, feature in (table.features or {}).items() if hasattr(feature, "int2str")}
    for row in table.with_format(None):
        for column, labels in classes.items():
            index = row[column]  # Hidden test labels are -1.
            row[column] = labels[index] if index is not None and index >= 0 else None
        yield row


def _row(number: int, row: Any) -> Example | str | dict[str, Any]:
    if isinstance(row, Mapping):
        return {str(name): _plain(value) for name, value in row.items()}
    if not isinstance(row, Example | str):
        raise ValueError(
            f'row {number} must be a text or a dict such as {{"source": ..., "target": ...}}, but is {row!r:.60}'
        )
    return row if isinstance(row, Example) else str(row)


def _plain(value: Any) -> Any:
    """NumPy's values as Python's. pandas fills an empty cell with NaN."""
    value = value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, list) else value
    return None if isinstance(value, float) and math.isnan(value) else value
