"""The row type that every stage shares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

Row = tuple[str, dict[str, Any]]
"""What a format's reader yields: where the row came from, and its values by the file's names."""


@dataclass(frozen=True, slots=True)
class Example:
    """A text to rewrite, with its reference rewrites and the row's other columns."""

    source: str
    references: tuple[str, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)
    origin: str = field(default="", compare=False)
    """Where the row came from, for messages: "train.csv, line 12"."""


def as_batch(examples: Iterable[Example]) -> dict[str, list[Any]]:
    """Keywords for a metric: `sources`, `references` if every row has some, and each other column.

    A column that only some rows have is None in the rest.
    """
    rows = list(examples)
    names = dict.fromkeys(name for row in rows for name in row.columns)
    batch = {name: [row.columns.get(name) for row in rows] for name in names}
    batch["sources"] = [row.source for row in rows]
    if rows and all(row.references for row in rows):
        batch["references"] = [list(row.references) for row in rows]
    return batch
