"""Identify models, data and settings by their content."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from morl.data import DataSpec
from morl.storage.formats import LOG, RECORD


def fingerprint(name: str | Path) -> str:
    """Identifies a file or a model folder by its content, wherever it lies. A hub name stands for itself."""
    path = Path(name)
    if not path.exists():
        return str(name)
    whole = hashlib.sha256()
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        aside = file.name in (RECORD, LOG) or file.name.startswith(".") or file.suffix == ".md"
        if file.is_file() and (file == path or not aside):
            status = file.stat()
            whole.update(_digest(file, (status.st_ino, status.st_size, status.st_ctime_ns)))
    return f"sha256:{whole.hexdigest()[:16]}"


@cache
def _digest(file: Path, _state: tuple[int, ...]) -> bytes:
    """Every later stage asks for a model's, several times."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def flatten(value: Any, key: str = "") -> dict[str, Any]:
    """Settings by dotted key, with each data file replaced by a hash of its content. Unset ones are left out."""
    if isinstance(value, DataSpec):
        return {key: f"sha256:{value.fingerprint()[-16:]}"}
    if isinstance(value, BaseModel | Mapping):
        parts = (flatten(part, f"{key}.{name}".lstrip(".")) for name, part in dict(value).items())
        return {name: part for flat in parts for name, part in flat.items()}
    return {} if value is None else {key: json.loads(json.dumps(value, default=str))}


def paths_in(value: Any) -> Iterator[Path]:
    """Every existing file or folder that some settings name: data, models, reward files and their options."""
    if isinstance(value, DataSpec):
        yield from value.files()
    elif isinstance(value, BaseModel | Mapping):
        yield from paths_in(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from paths_in(part)
    elif isinstance(value, str | Path):
        name = str(value)
        name = os.path.expanduser(name.rpartition(":")[0] if ".py:" in name else name)
        if os.path.exists(name):
            yield Path(name)
