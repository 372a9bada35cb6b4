"""A stage's folder: what it was made from, how far it got, and writes that survive a crash."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from morl.data import DataSpec
from morl.errors import MorlError

VERSION = 1
RECORD_VERSION = 3
SUMMARY = "summary.md"
MANIFEST = "morl.json"
RECORD = "stage.json"
LOG = "log.jsonl"


def read_versioned(path: Path, newest: int = VERSION) -> dict[str, Any]:
    try:
        saved = json.loads(path.read_bytes())
        version = saved["version"]
    except (ValueError, KeyError, TypeError) as error:
        raise MorlError(f"{path} is damaged: it is not a JSON object with a version") from error
    if version not in range(1, newest + 1):
        raise MorlError(f"{path} has format version {version}, and this MORL reads version {newest}. Upgrade MORL")
    return saved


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
        yield draft
        commit(path)
    finally:
        remove(draft)


def check_output(target: Path, inputs: Iterable[Path]) -> None:
    """Refuse an `--output` that would cost the user something."""
    if target.is_dir() or not target.parent.is_dir():
        raise MorlError(f"--output {target}: must be a file in a folder that exists")
    if target.is_file() and any(file.exists() and file.samefile(target) for file in inputs):
        raise MorlError(f"--output {target} is the input file, and the original would be lost")


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """As JSON Lines, whole or not at all."""
    with atomically(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(row, ensure_ascii=False, default=str)}\n" for row in rows)


class StageFolder:
    """The folder of a training stage that is to be made from `settings`, in `steps` if more can be added later.

    One that `may_stop` is also finished if it chose to stop short of those.
    """

    def __init__(
        self, path: Path, settings: Mapping[str, Any], steps: int | None = None, may_stop: bool = False
    ) -> None:
        self.path = path
        self.work = path / "checkpoints"
        self.steps, self._may_stop = steps, may_stop
        # Checkpoints do not change what is trained, and `steps` is compared with the progress made.
        self.settings = {key: value for key, value in flatten(settings).items() if not key.endswith(".save_every")}

    def _record(self) -> dict[str, Any]:
        return read_versioned(self.path / RECORD, RECORD_VERSION) if (self.path / RECORD).exists() else {}

    def _write_record(self, finished: int | None, stopped: bool = False) -> None:
        record = {"version": self.version, "finished": finished, "settings": self.settings}
        record |= {"may_stop": self._may_stop, "stopped": stopped}
        with atomically(self.path / RECORD) as draft:
            draft.write_text(json.dumps(record, indent=2))

    @property
    def version(self) -> int:
        """Of the record under which the work here began. It says what the defaults then were."""
        return self._record()["version"] if self._progress() else RECORD_VERSION

    def _progress(self) -> int:
        record = self._record()
        return max(self.latest_checkpoint(), record.get("finished") or 0) if record else 0

    def latest_checkpoint(self) -> int:
        return max((int(path.name.removeprefix("step-")) for path in self.work.glob("step-*")), default=0)

    @property
    def finished(self) -> bool:
        record = self._record()
        done = record.get("finished")
        return done is not None and (self.steps in (None, done) or (self._may_stop and record.get("stopped", False)))

    def changes(self) -> list[str]:
        """How the work in the folder differs from what is asked for now."""
        if not (progress := self._progress()):
            return []
        before, now = self._record()["settings"], self.settings
        if self.version == 1:  # It did not record these.
            before = {key: value for key, value in now.items() if key.endswith(".other_models")} | before
        changes = [
            f"the content of {key} has changed"
            if "sha256:" in f"{before.get(key)}{now.get(key)}"
            else f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
            for key in {**before, **now}
            if _placeless(key, before.get(key)) != _placeless(key, now.get(key))
        ]
        if self.steps is not None and self.steps < progress:
            changes.append(f"it has run {progress} steps, more than the {self.steps} asked for")
        return changes

    def check(self) -> None:
        """Refuse to mix new settings into old work."""
        if changes := self.changes():
            listed = "; ".join(changes[:4]) + (f"; and {len(changes) - 4} more" if len(changes) > 4 else "")
            raise MorlError(
                f"{self.path} was made with other inputs: {listed}. "
                "Set another output_dir, train with --overwrite to start it afresh, "
                "or use the run's resolved.yaml as the recipe"
            )

    def _discard_if_changed(self) -> None:
        if self.changes():
            # Renamed first, so that a crash leaves no half of the old work to resume from.
            remove(draft_of(self.path))
            self.path.rename(draft_of(self.path))
            remove(draft_of(self.path))

    def claim(self, overwrite: bool) -> bool:
        """Make the folder ready to train in. False if its work is done already."""
        if not self._record() and any(not path.name.startswith(".") for path in self.path.glob("*")):
            raise MorlError(f"{self.path} holds files that MORL did not write. Move them, or set another output_dir")
        if overwrite:
            self._discard_if_changed()
        self.check()
        if self.finished:
            return False
        self.path.mkdir(parents=True, exist_ok=True)
        self._write_record(self._record().get("finished"))
        self.work.mkdir(exist_ok=True)
        return True

    def publish(self, export: Path, steps: int, summary: str = "") -> None:
        """Copy a model into the folder and mark the stage finished. The manifest is there only beside whole weights."""
        (self.path / MANIFEST).unlink(missing_ok=True)
        for file in sorted(export.iterdir(), key=lambda file: file.name == MANIFEST):
            with atomically(self.path / file.name) as draft:
                (shutil.copytree if file.is_dir() else shutil.copyfile)(file, draft)
        remove(self.path / SUMMARY)
        if summary:
            (self.path / SUMMARY).write_text(f"{summary}\n", encoding="utf-8")
        self._write_record(steps, stopped=steps < (self.steps or 0))

    def adopt(self, others: Iterable[Path], overwrite: bool) -> None:
        """If nothing is here yet, take the same work from another run that has finished it."""
        for other in others:
            twin = StageFolder(other, self.settings, self.steps, self._may_stop)
            if not (twin.finished and twin._record().get("may_stop", False) == self._may_stop) or twin.changes():
                continue
            if overwrite:
                self._discard_if_changed()
            if not self.path.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with atomically(self.path) as draft:
                    shutil.copytree(other, draft, ignore=lambda *_: [self.work.name], copy_function=_link_or_copy)


def _placeless(key: str, value: Any) -> Any:
    """A user's function is the same one wherever its file is moved."""
    return re.sub(r"^[^|]*/(?=[^/|]*\.py:)", "", value) if key.endswith(".metric") and value else value


def _link_or_copy(source: str, target: str) -> None:
    """Weights are only ever replaced, never written over, so two runs can share them on one disk."""
    if source.endswith(".safetensors"):
        with suppress(OSError):
            return os.link(source, target)
    shutil.copyfile(source, target)
