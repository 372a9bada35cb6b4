"""A stage's folder: what it was made from, how far it got, and writes that survive a crash."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from morl.errors import MorlError
from morl.storage.fingerprints import flatten
from morl.storage.formats import MANIFEST, RECORD, RECORD_VERSION, SUMMARY, read_versioned
from morl.storage.writing import atomically, draft_of, remove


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
