"""Outputs and scores kept between evaluations, so that adding a system costs only that system."""

import hashlib
import json
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from morl.training.folders import atomically, fingerprint

FORMAT = 1


class Entry:
    """One cached list of rows. The key must hold all that they depend on, with models by content."""

    def __init__(self, folder: Path, key: object) -> None:
        text = json.dumps([FORMAT, key], sort_keys=True, default=str)
        self._path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.json"

    def read(self) -> list[Any] | None:
        try:
            return list(json.loads(self._path.read_bytes())["rows"])
        except (OSError, ValueError, KeyError, TypeError):  # Absent or damaged: either way it can be made again.
            return None

    def write(self, rows: list[Any]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with atomically(self._path) as draft:
            draft.write_text(json.dumps({"version": FORMAT, "rows": rows}))


@cache
def code_of(package: ModuleType) -> list[str]:
    """For a key. MORL is installed from git, so its version number does not show that its code changed."""
    return [fingerprint(file) for file in sorted(Path(package.__path__[0]).rglob("*.py"))]
