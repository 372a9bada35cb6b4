"""The row type that every stage shares."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from morl.errors import MorlError

T = TypeVar("T")
# A metric may name these beside the data's own columns.
SUPPLIED = {"completions", "completion_ids", "prompts", "sources", "references"}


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

    def as_dict(self) -> dict[str, Any]:
        """The example as a table's row, which `read` turns back into it."""
        references = {"references": list(self.references)} if self.references else {}
        return {"source": self.source, **references, **self.columns}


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


def metric_inputs(needs: set[str]) -> dict[str, Any]:
    """Arguments for `read` that demand the columns that metrics need."""
    for name in needs & {"source", "target"}:
        raise MorlError(f"a reward function has an argument {name!r}. The texts come as 'sources' and 'references'")
    return {"pairs": "references" in needs, "needs": sorted(needs - SUPPLIED)}


def groups(examples: Sequence[Example], column: str) -> dict[str, np.ndarray]:
    """The rows that have each value of a data column."""
    rows = defaultdict(list)
    for row, example in enumerate(examples):
        rows[str(example.columns.get(column))].append(row)
    return {value: np.array(rows[value]) for value in sorted(rows)}


def evenly(rows: Sequence[T], count: int) -> list[T]:
    """Up to `count` rows, from all through a file that may be sorted."""
    return [rows[index] for index in sorted({number * len(rows) // count for number in range(count)})]
