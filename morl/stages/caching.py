"""Slow results that a later job should find again."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from morl.comparison.cache import Entry
from morl.training import processes


def cached(folder: Path, key: object, compute: Callable[[], list[Any]]) -> list[Any]:
    """Every process must call this."""
    entry = Entry(folder, key)
    # One process decides for all: those on other machines may not see the folder, and cannot compute alone.
    if (kept := processes.on_main(entry.read)) is not None:
        return kept
    rows = compute()
    processes.on_main(partial(entry.write, rows))
    return rows
