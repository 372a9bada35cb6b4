"""Writes that survive a crash."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def commit(path: Path) -> None:
    """Put the draft of a file or folder in its place, whole or not at all."""
    draft = draft_of(path)
    for part in [*draft.rglob("*"), draft]:
        sync(part)
    if path.is_dir():
        shutil.rmtree(path)
    draft.replace(path)
    sync(path.parent)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A path to write a file or folder at, which becomes `path` only if the block succeeds."""
    draft = draft_of(path)
    remove(draft)
    try:
        old = path.stat() if path.is_file() else None
        if old:
            draft.touch(0o600)  # Until it is whole, only its owner can read it.
        yield draft
        if old:
            with suppress(OSError):
                os.chown(draft, -1, old.st_gid)
            draft.chmod(old.st_mode & (0o777 if draft.stat().st_gid == old.st_gid else 0o707))
        commit(path)
    finally:
        remove(draft)


@contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that the user named. A link is written through, and a pipe or a device is written to directly."""
    if path.exists() and (not path.is_file() or str(path).startswith(("/dev/std", "/dev/fd/"))):
        with path.open("ab") as file:
            yield file
    else:
        with atomically(path.resolve()) as draft, draft.open("wb") as file:
            yield file


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """As JSON Lines, whole or not at all."""
    with atomically(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(row, ensure_ascii=False, default=str)}\n" for row in rows)
