"""Slow results that a later job should find again."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from huggingface_hub import try_to_load_from_cache

from morl.storage.fingerprints import fingerprint
from morl.storage.writing import atomically
from morl.train import processes

FORMAT = 1


def cached(folder: Path | None, key: object, compute: Callable[[], list[Any]]) -> list[Any]:
    """The key must hold all that the rows depend on, with models by content. Every process must call this."""
    if folder is None:
        return compute()
    text = json.dumps([FORMAT, key], sort_keys=True, default=str)
    path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.json"
    # One process decides for all: those on other machines may not see the folder, and cannot compute alone.
    if (kept := processes.on_main(lambda: _read(path))) is not None:
        return kept
    rows = compute()
    processes.on_main(lambda: _write(path, rows))
    return rows


def _read(path: Path) -> list[Any] | None:
    try:
        return list(json.loads(path.read_bytes())["rows"])
    except (OSError, ValueError, KeyError, TypeError):  # Absent or damaged: either way it can be made again.
        return None


def _write(path: Path, rows: list[Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomically(path) as draft:
        draft.write_text(json.dumps({"version": FORMAT, "rows": rows}))


def version_of(model: str) -> str:
    """For a key: a file or folder by its content, and a hub model by the revision that was last fetched."""
    with suppress(ValueError):  # It is no hub name.
        if not Path(model).exists() and isinstance(config := try_to_load_from_cache(model, "config.json"), str):
            return f"{model}@{Path(config).parent.name}"
    return fingerprint(model)


@cache
def code_of(package: ModuleType) -> list[str]:
    """For a key. MORL is installed from git, so its version number does not show that its code changed."""
    return [fingerprint(file) for file in sorted(Path(package.__path__[0]).rglob("*.py"))]
