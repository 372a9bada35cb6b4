"""A training stage's folder: what it was made from, how far it got, and how it is replaced without loss."""

import json
import math
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from morl.errors import MorlError
from morl.storage import owned
from morl.storage.fingerprints import flatten
from morl.storage.formats import LOG, MANIFEST, RECORD, STATE, SUMMARY, VERSIONS
from morl.storage.upgrade import upgrade
from morl.storage.writing import atomically
from morl.train.remarks import Remarks

NEXT = ".next"
"""Where a stage is trained afresh, while the policy that it will replace stays in place."""
CHECKPOINTS = "checkpoints"
# Recorded, but free to change: they do not alter the steps that were taken.
_FREE = (".save_every", ".device", "ppo.steps", "ppo.audit", "ppo.watch", "ppo.meaning_judge")
_AFRESH = "train with --overwrite (in Python, overwrite=True) to start it afresh"


class StageFolder:
    """The folder of a stage that is to be made from `settings`, by a job that reads the files in `inputs`.

    `steps` is given if more can be added later. A stage that `may_stop` is also finished if it stopped short of them.
    """

    def __init__(
        self,
        path: Path,
        settings: Mapping[str, Any],
        inputs: Iterable[Path] = (),
        steps: int | None = None,
        may_stop: bool = False,
    ) -> None:
        self.path, self.inputs, self.steps, self.may_stop = path, list(inputs), steps, may_stop
        self.settings = flatten(settings)
        self.home = path
        """Where the log and the checkpoints go."""
        self.temporary = False
        """Nobody will resume it, so it needs no checkpoints."""

    @property
    def work(self) -> Path:
        return self.home / CHECKPOINTS

    def record(self) -> dict[str, Any]:
        return upgrade(self.home / RECORD, self.settings) if (self.home / RECORD).exists() else {}

    def latest_checkpoint(self) -> int:
        return max((int(path.name[5:]) for path in saved_in(self.work, "step")), default=0)

    @property
    def finished(self) -> bool:
        record = self.record()
        done = record.get("finished")
        return done is not None and (self.steps in (None, done) or (self.may_stop and record.get("stopped", False)))

    @property
    def current(self) -> bool:
        """Whether it is finished, whole, and made from these settings."""
        moving = (self.path / owned.INCOMING).exists() or self._replacement_is_whole()
        return not moving and not self.obstacle() and self.finished

    def remarks(self) -> Remarks:
        record = self.record()
        return Remarks(record.get("notes", []), record.get("warnings", []))

    def obstacle(self) -> str | None:
        """Why the work here can be neither kept nor continued, and the way out."""
        try:
            record = self.record()
        except MorlError as error:
            if "is damaged" not in str(error):
                raise
            return f"{error}, or {_AFRESH}"
        done, progress = record.get("finished"), max(self.latest_checkpoint(), record.get("finished") or 0)
        if not record and (progress or owned.ledger(self.home)):
            return f"{self.path} has no {RECORD} to say what it was made from. Set another output_dir, or {_AFRESH}"
        if not progress:
            return None
        changes = _changes(record["settings"], self.settings)
        if self.steps is not None and self.steps < progress:
            changes.append(f"it has run {progress} steps, more than the {self.steps} asked for")
        if changes:
            listed = "; ".join(changes[:4]) + (f"; and {len(changes) - 4} more" if len(changes) > 4 else "")
            return (
                f"{self.path} was made with other inputs: {listed}. "
                f"Set another output_dir, use the run's resolved.yaml as the recipe, or {_AFRESH}"
            )
        if not self.finished and self.latest_checkpoint() < (done or 0):
            return f"{self.path} has no checkpoint of step {done} to go on from. Restore {self.work}, or {_AFRESH}"
        if faults := self._export_damage() if self.finished else self._checkpoint_damage():
            return f"{self.path} is damaged: {faults[0]}. Restore that, or {_AFRESH}"
        return None

    def _export_damage(self) -> list[str]:
        if (self.path / owned.INCOMING).exists():
            return []  # `claim` will finish moving these in.
        weights = list(self.path.glob("model*.safetensors"))
        is_model = any((self.path / name).exists() for name in ("config.json", MANIFEST))
        faults = owned.damage(self.path) + ["model.safetensors is missing"] * (is_model and not weights)
        for file in weights:
            try:
                safe_open(file, "np")
            except (SafetensorError, OSError):
                faults.append(f"{file.name} cannot be read")
        return faults

    def _checkpoint_damage(self) -> list[str]:
        latest = self.work / f"step-{self.latest_checkpoint()}"
        if faults := owned.damage(latest) or [f"{STATE} is missing"] * (not (latest / STATE).exists()):
            return [f"in {latest}, {faults[0]}"]
        if best := upgrade(latest / STATE)["export"]:
            faults = owned.damage(self.work / best) if (self.work / best).is_dir() else ["everything is missing"]
        return [f"in {self.work / best}, {fault}" for fault in faults]

    def check(self, overwrite: bool = False) -> None:
        """Refuse to mix new settings into old work, or to replace what must stay. This writes nothing."""
        owned.check_folder(self.path)
        if self._replacement_is_whole():
            return
        obstacle = self.obstacle()
        if obstacle or not self.finished:
            self.protect(self.inputs)
        if obstacle and self.path.is_symlink():
            raise MorlError(
                f"{obstacle.partition('. ')[0]}. It is a link to {self.path.resolve()}, which MORL will not replace: "
                "remove the link, or set another output_dir"
            )
        if obstacle and not overwrite:
            raise MorlError(obstacle)

    def protect(self, inputs: Iterable[Path]) -> None:
        """Refuse to train here if that would replace one of these."""
        mine = {(self.path / name).resolve() for name in ("", *owned.ledger(self.path))}
        for path in inputs:
            if path.resolve() in mine or path.resolve().is_relative_to(self.work.resolve()):
                raise MorlError(
                    f"{path} is an input of this job, and training {self.path} would replace it. Set another output_dir"
                )

    def claim(self, overwrite: bool) -> bool:
        """Make the folder ready to train in. False if its work is done already."""
        if self._replacement_is_whole():
            self._promote()
        self.check(overwrite)
        if not self.current:
            owned.claim(self.path)
        if self.obstacle():
            self.home = self.path / NEXT
            if self.obstacle():
                _clear(self.home)
            owned.claim(self.home)
        elif self.finished:
            return False
        self.work.mkdir(parents=True, exist_ok=True)
        self.note(**{} if self.latest_checkpoint() else {"finished": None, "holdout": None})
        return True

    def note(self, **facts: Any) -> None:
        """Add to the record."""
        record = self.record() | {"version": VERSIONS[RECORD], "may_stop": self.may_stop, "settings": self.settings}
        with atomically(self.home / RECORD) as draft:
            draft.write_text(json.dumps(record | facts, indent=2))

    def publish(self, export: Path, steps: int, remarks: Remarks, files: Mapping[str, str] | None = None) -> None:
        """Copy an export into the folder, with any other `files`, and mark the stage finished."""
        files = dict(files or {})
        if summary := "\n\n".join(filter(None, [*remarks.warnings, remarks.examples, *remarks.notes])):
            files[SUMMARY] = f"{summary}\n"
        with owned.replacing(self.home) as draft:
            skipped = shutil.ignore_patterns(owned.LEDGER, *files)
            copy = shutil.copyfile if self.steps else _link_or_copy
            shutil.copytree(export, draft, ignore=skipped, copy_function=copy, dirs_exist_ok=True)
            for name, text in files.items():
                (draft / name).write_text(text, encoding="utf-8")
        self.note(finished=steps, stopped=steps < (self.steps or 0), notes=remarks.notes, warnings=remarks.warnings)
        if self.steps is None:  # Only a run that can be given more steps keeps its checkpoint.
            _discard_checkpoints(self.home)
        if self.home != self.path:
            self._promote()

    def _replacement_is_whole(self) -> bool:
        record = self.path / NEXT / RECORD
        with suppress(OSError, MorlError):
            return upgrade(record).get("finished") is not None
        return False

    def _promote(self) -> None:
        """Put the finished replacement in the old stage's place. After a crash, calling this again completes it."""
        new, self.home = self.path / NEXT, self.path
        if not upgrade(new / RECORD).get("moving"):
            _copy_export(new, self.path)
            _discard_checkpoints(self.path)
            _discard_logs(self.path)
            with atomically(new / RECORD) as draft:
                draft.write_text(json.dumps(upgrade(new / RECORD) | {"moving": True}, indent=2))
        for part in [
            *new.glob(LOG),
            *(path for name in (CHECKPOINTS, "tensorboard") for path in new.glob(f"{name}/*")),
        ]:
            target = self.path / part.relative_to(new)
            target.parent.mkdir(exist_ok=True)
            shutil.move(part, target)
        (new / RECORD).replace(self.path / RECORD)
        _clear(new)

    def adopt(self, others: Iterable[Path], overwrite: bool) -> None:
        """If the work is not here, take it from another run that has finished the same."""
        obstacle = self.obstacle()
        if (obstacle and not overwrite) or (not obstacle and (self.finished or self.latest_checkpoint())):
            return
        for other in others:
            twin = StageFolder(other, self.settings, steps=self.steps, may_stop=self.may_stop)
            if twin.current and twin.record().get("may_stop", False) == self.may_stop:
                self.check(overwrite)
                owned.claim(self.path)
                _clear(new := self.path / NEXT)
                _copy_export(other, new)
                if (other / LOG).exists():
                    shutil.copyfile(other / LOG, new / LOG)
                with atomically(new / RECORD) as draft:
                    draft.write_text(json.dumps(twin.record() | {"moving": False}, indent=2))
                return self._promote()


def saved_in(work: Path, kind: str) -> list[Path]:
    """The `step` or `export` folders that MORL made. A copy under another name is the user's."""
    return [path for path in work.glob(f"{kind}-*") if re.fullmatch(rf"{kind}-\d+", path.name) and path.is_dir()]


def discard_saved(folder: Path) -> None:
    """Renamed first, so that a crash leaves no half of a checkpoint to resume from."""
    aside = folder.with_name(f"{folder.name}.old")
    while aside.exists():
        aside = aside.with_name(f"{aside.name}.old")
    owned.discard(folder.rename(aside))


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    changes = []
    for key in {**before, **now}:
        old, new = _placeless(key, before.get(key)), _placeless(key, now.get(key))
        if key.endswith(_FREE) or old == new or (key.endswith(".scores") and _same_scores(old, new)):
            continue
        if key.endswith((".scores", ".fingerprint")):
            changes.append(f"what {key.rpartition('.')[0]} computes has changed")
        elif "sha256:" in f"{old}{new}":
            changes.append(f"the content of {key} has changed")
        else:
            changes.append(f"{key} was {old!r} and is now {new!r}")
    return list(dict.fromkeys(changes))


def _placeless(key: str, value: Any) -> Any:
    """A user's function is the same one wherever its file is moved."""
    return re.sub(r"^[^|]*/(?=[^/|]*\.py:)", "", value) if key.endswith(".metric") and value else value


def _same_scores(old: list[float] | None, new: list[float] | None) -> bool:
    """To within what another machine's rounding does. A function that is random has no scores to compare."""
    if old is None or new is None:
        return True
    slack = 1e-3 * max(map(abs, old), default=0)
    return len(old) == len(new) and all(math.isclose(a, b, abs_tol=slack) for a, b in zip(old, new, strict=True))


def _copy_export(source: Path, target: Path) -> None:
    with owned.replacing(target) as draft:
        for name in owned.ledger(source):
            if (source / name).is_file():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                _link_or_copy(str(source / name), str(draft / name))


def _link_or_copy(source: str, target: str) -> None:
    """Weights are only ever replaced, never written over, so two folders can share them on one disk."""
    if source.endswith(".safetensors"):
        with suppress(OSError):
            return os.link(source, target)
    shutil.copyfile(source, target)


def _discard_checkpoints(home: Path) -> None:
    work = home / CHECKPOINTS
    for folder in [*saved_in(work, "step"), *saved_in(work, "export")]:
        discard_saved(folder)
    for draft in work.glob(".*.partial"):
        shutil.rmtree(draft)
    with suppress(OSError):
        work.rmdir()


def _discard_logs(home: Path) -> None:
    for file in [*home.glob(LOG), *home.glob("tensorboard/**/events.out.tfevents.*")]:
        file.unlink()


def _clear(new: Path) -> None:
    """Remove what MORL wrote of a replacement."""
    (new / RECORD).unlink(missing_ok=True)
    _discard_checkpoints(new)
    _discard_logs(new)
    owned.discard(new)
