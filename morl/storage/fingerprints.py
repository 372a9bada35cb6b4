"""Identify models, data and settings by their content."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from morl.data import DataSpec
from morl.storage import owned
from morl.storage.formats import RECORD

_MODEL_FILES = {".json", ".safetensors", ".bin", ".model", ".spm", ".tiktoken", ".jinja", ".py", ".sha"}


class Fingerprint(str):
    """A hash of a file or folder, which remembers what it is of."""

    path: Path


def fingerprint(name: str | Path) -> str:
    """Identifies a file or a model folder by its content, wherever it lies. A hub name stands for itself.

    Notes and other files that someone keeps beside a model are no part of it.
    """
    path = Path(name).expanduser()
    if not path.exists():
        return str(name)
    found = Fingerprint(hash_of(model_files(path) if path.is_dir() else [path]))
    found.path = path
    return found


def hash_of(files: Iterable[Path]) -> str:
    return f"sha256:{hashlib.sha256(b''.join(map(owned.digest, files))).hexdigest()[:16]}"


def model_files(folder: Path) -> list[Path]:
    """The weights, config and tokenizer, without logs or notes."""
    files = [folder / name for name in owned.ledger(folder)] or list(folder.iterdir())
    return sorted(
        file
        for file in files
        if file.is_file()
        and file.name != RECORD
        and not file.name.startswith(".")
        and (file.suffix in _MODEL_FILES or file.stem in ("vocab", "merges"))
    )


def flatten(value: Any, key: str = "") -> dict[str, Any]:
    """Settings by dotted key, with each data set replaced by a hash of its content."""
    if isinstance(value, DataSpec):
        return {key: f"sha256:{value.fingerprint()[-16:]}"}
    if isinstance(value, BaseModel | Mapping):
        parts = (flatten(part, f"{key}.{name}".lstrip(".")) for name, part in dict(value).items())
        return {name: part for flat in parts for name, part in flat.items()}
    return {key: value if isinstance(value, str) else json.loads(json.dumps(value, default=_plain))}


def _plain(value: Any) -> Any:
    """Nothing that differs between processes, as the order of a set and the address of an object do."""
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else type(value).__name__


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
        if name and os.path.exists(name):
            yield Path(name)
