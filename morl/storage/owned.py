"""MORL replaces or removes only the files that it wrote, and only once their replacements are whole.

Each folder that it writes has a ledger, which lists those files with their sizes and hashes. Anything else in the
folder is the user's, and so is a listed file that has since been edited.
"""

import json
import logging
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import file_digest
from itertools import count
from pathlib import Path
from typing import Any

from morl.errors import MorlError
from morl.storage.formats import VERSION, read_versioned
from morl.storage.upgrade import unlisted_files
from morl.storage.writing import atomically, draft_of, remove, sync

log = logging.getLogger(__name__)

LEDGER = ".morl-files.json"
INCOMING = ".morl-incoming"
"""A whole set of new files, on their way into the folder."""

Ledger = dict[str, dict[str, Any]]


def digest(file: Path) -> bytes:
    """The SHA-256 of a file, which is read again only if it has changed."""
    status = file.stat()
    return _digest(file, (status.st_ino, status.st_size, status.st_ctime_ns))


@cache
def _digest(file: Path, _state: tuple[int, ...]) -> bytes:
    with file.open("rb") as content:
        return file_digest(content, "sha256").digest()


def ledger(folder: Path) -> Ledger:
    """The files that MORL wrote in a folder, by their paths within it."""
    if not (folder / LEDGER).is_file():
        return {name: {} for name in unlisted_files(folder)}
    files = read_versioned(folder / LEDGER)["files"]
    return {name: entry for name, entry in files.items() if not (os.path.isabs(name) or ".." in Path(name).parts)}


def seal(folder: Path, hashes: bool = True) -> None:
    """List all that is in a new folder as MORL's, and put it on the disk."""
    files = [file for file in sorted(folder.rglob("*")) if file.is_file() and file.name != LEDGER]
    for file in files:
        if file.suffix == ".safetensors":  # Its writer makes it private, whatever the umask.
            file.chmod(folder.stat().st_mode & 0o666)
        sync(file)
    _write_ledger(folder, {file.relative_to(folder).as_posix(): _entry(file, hashes) for file in files})


def check_folder(folder: Path, advice: str = "set another output_dir") -> None:
    """Refuse a folder that has something in it and that MORL did not make."""
    if (folder.exists() or folder.is_symlink()) and not folder.is_dir():
        raise MorlError(f"{folder} must be a folder, but is a file or a broken link. Move it, or {advice}")
    ours = (folder / LEDGER).is_file() or unlisted_files(folder)
    if not ours and any(not path.name.startswith(".") for path in folder.glob("*")):
        raise MorlError(f"{folder} holds files that MORL did not write. Move them, or {advice}")


def claim(folder: Path, advice: str = "set another output_dir") -> None:
    """Make a folder MORL's to write in, and finish any replacement that a crash cut short."""
    check_folder(folder, advice)
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / LEDGER).is_file():
        _write_ledger(folder, {name: _entry(folder / name) for name in unlisted_files(folder)})
    _move_in(folder)


@contextmanager
def replacing(folder: Path, advice: str = "set another output_dir") -> Iterator[Path]:
    """An empty folder to write in. If the block succeeds, its files take the place of MORL's files in `folder`."""
    claim(folder, advice)
    draft = draft_of(folder / INCOMING)
    remove(draft)
    draft.mkdir()
    try:
        yield draft
        seal(draft)
        draft.rename(folder / INCOMING)
    finally:
        remove(draft)
    _move_in(folder)


def write_text(path: Path, text: str, inputs: Collection[Path] = ()) -> Path:
    """Write one file in a folder that the user shares, and return its path.

    If that name is taken by the user's own file, or by one of the job's `inputs`, it gets another.
    """
    folder, content = path.parent, text.encode(errors="backslashreplace")
    folder.mkdir(parents=True, exist_ok=True)
    listed = ledger(folder)
    for target in _names(path, "morl"):
        if target.is_file() and target.read_bytes() == content:
            return target
        is_input = target.exists() and any(file.exists() and file.samefile(target) for file in inputs)
        if not os.path.lexists(target) or (_is_ours(target, listed.get(target.name)) and not is_input):
            break
    with atomically(target) as draft:
        draft.write_bytes(content)
        _write_ledger(folder, listed | {target.name: _entry(draft)})
    return target


def damage(folder: Path) -> list[str]:
    """What is wrong with MORL's files in a folder. An edit is not damage, but a lost or shortened binary file is."""
    faults = []
    for name, entry in ledger(folder).items():
        file = folder / name
        if file.suffix == ".md":
            continue
        if not file.is_file():
            faults.append(f"{name} is missing")
        elif file.suffix == ".json":
            try:
                json.loads(file.read_bytes())
            except ValueError:
                faults.append(f"{name} is not valid JSON")
        elif file.suffix in (".safetensors", ".pt") and (size := file.stat().st_size) != entry.get("size", size):
            faults.append(f"{name} has {size:,} bytes of the {entry['size']:,} that were written")
    return faults


def discard(folder: Path) -> None:
    """Remove MORL's files from a folder, and the folder too if that empties it."""
    for name, entry in ledger(folder).items():
        if _is_ours(folder / name, entry):
            (folder / name).unlink()
    (folder / LEDGER).unlink(missing_ok=True)
    for inner in [*sorted(folder.rglob("*"), reverse=True), folder]:
        with suppress(OSError):
            inner.rmdir()


def _move_in(folder: Path) -> None:
    """Every step can be repeated, so a crash at any point is mended by calling this again."""
    incoming = folder / INCOMING
    if (incoming / LEDGER).is_file():
        old, new = ledger(folder), ledger(incoming)
        waiting = [name for name in new if (incoming / name).exists()]
        stale = [name for name in old.keys() - new.keys() if _is_ours(folder / name, old[name])]
        for name in waiting:
            if os.path.lexists(folder / name) and not _is_ours(folder / name, old.get(name)):
                aside = next(path for path in _names(folder / name, "yours") if not os.path.lexists(path))
                (folder / name).rename(aside)
                log.warning(f"{folder / name} is not as MORL wrote it, so it is kept as {aside.name}.")
        for name in waiting:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (incoming / name).replace(folder / name)
        for name in stale:
            (folder / name).unlink()
        (incoming / LEDGER).replace(folder / LEDGER)
        sync(folder)
    shutil.rmtree(incoming, ignore_errors=True)


def _names(path: Path, tag: str) -> Iterator[Path]:
    yield path
    for number in count(1):
        yield path.with_name(f"{path.stem}.{tag}{number if number > 1 else ''}{path.suffix}")


def _entry(file: Path, hashes: bool = True) -> dict[str, Any]:
    return {"size": file.stat().st_size} | ({"sha256": digest(file).hex()} if hashes else {})


def _is_ours(file: Path, entry: dict[str, Any] | None) -> bool:
    if entry is None or not file.is_file() or file.is_symlink():
        return False
    return "sha256" not in entry or _entry(file) == entry


def _write_ledger(folder: Path, files: Ledger) -> None:
    with atomically(folder / LEDGER) as draft:
        draft.write_text(json.dumps({"version": VERSION, "files": files}, indent=2))
