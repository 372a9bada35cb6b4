"""A training loop's life: resume, log, checkpoint, stop when told to, and export."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel

from morl.errors import MorlError
from morl.policy.provenance import Provenance
from morl.settings.training import Runtime
from morl.storage import owned, writing
from morl.storage.formats import STATE, VERSIONS
from morl.storage.upgrade import upgrade
from morl.train import processes, signals
from morl.train.engine import Engine, reseed
from morl.train.folders import StageFolder, discard_saved, saved_in
from morl.train.journal import Journal
from morl.train.remarks import Remarks
from rewards.errors import first_line

log = logging.getLogger(__name__)

S = TypeVar("S", bound=BaseModel)


class Run(Generic[S]):
    """Use as `with Run(...) as run: for step in run.steps(): ...; run.log(row)`, then `run.finish(...)`.

    Data order and random numbers are functions of the seed and the step. All else that a loop carries from step to
    step belongs in `state`, which is checkpointed.
    """

    def __init__(self, folder: StageFolder, engine: Engine, runtime: Runtime, total: int, state: S) -> None:
        self.folder, self.engine, self.runtime, self.total, self.state = folder, engine, runtime, total, state
        self.step = processes.on_main(folder.latest_checkpoint)
        self._export: str | None = None
        self._saved_export: str | None = None
        self._skipped = 0
        self._journal: Journal | None = None
        self._stop = signals.StopRequests()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self.engine.close)
            log_size = self._resume() if self.step else 0
            processes.on_main(lambda: self._open_journal(log_size, stack))
            if not self.folder.temporary:
                stack.enter_context(self._stop)
            self._open = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._open.__exit__(*failure)

    def steps(self, until: Callable[[], bool] = lambda: False) -> Iterator[int]:
        while self.step < self.total and not until():
            self.step += 1
            reseed(self.runtime.seed, self.step, processes.rank())
            self._began = time.perf_counter()
            yield self.step
            stop = max(processes.gather(self._stop.number))
            last_of_a_run_that_can_grow = self.step == self.folder.steps or until()
            due = stop or last_of_a_run_that_can_grow or self.step % self.engine.settings.save_every == 0
            if due and not self.folder.temporary:
                self._checkpoint()
            self._stop_on(stop)

    def log(self, row: dict[str, Any]) -> None:
        self._skipped += bool(row.get("skipped"))
        row = {"step": self.step, "seconds": time.perf_counter() - self._began, **row}
        processes.on_main(lambda: self._journal.write(row) if self._journal else None)

    def keep(self, save: Callable[[Path], None]) -> None:
        """Make the model as it is now the one to export."""
        self._export = f"export-{self.step}"
        path = self.folder.work / self._export

        def write() -> None:
            with writing.atomically(path) as draft:
                save(draft)
                owned.seal(draft, hashes=False)
            self._prune("export", self._export, self._saved_export)

        with self.engine.whole(), self._writing(path):
            processes.on_main(write)

    def finish(self, remarks: Remarks, provenance: Provenance | None, dev: dict[str, float]) -> None:
        """Export the model that was kept last, with its scores on `dev`, and say how the run went."""
        assert self._export
        if self._skipped:
            remarks.warn(f"In {self._skipped} of {self.step} steps, an update was skipped because fp16 overflowed.")
        exported = int(self._export.removeprefix("export-"))
        outcome = {"steps": self.step, "exported_step": exported, "stopped_early": self.step < self.total, "dev": dev}
        if provenance:
            provenance.outcome, provenance.notes, provenance.warnings = outcome, remarks.notes, remarks.warnings

        def publish() -> None:
            assert self._export and self._journal
            self._journal.sync()
            self._close_journal()
            self.folder.note(outcome=outcome)
            self.folder.publish(
                self.folder.work / self._export, self.step, remarks, provenance.files() if provenance else {}
            )
            remarks.show()

        processes.on_main(publish)
        self._stop_on(max(processes.gather(self._stop.number)))

    def _stop_on(self, number: int) -> None:
        if number:
            log.warning(f"\nStopped after step {self.step} of {self.folder.path}. Run the same again to resume.")
            signals.stop(number)

    def _open_journal(self, size: int, stack: ExitStack) -> None:
        self._journal = Journal(self.folder.home, self.runtime.tracker, self.step, self.total, size)
        stack.callback(self._close_journal)

    def _close_journal(self) -> None:
        if self._journal:
            self._journal.close()
            self._journal = None

    def _resume(self) -> int:
        path = self.folder.work / f"step-{self.step}"
        saved, afresh = upgrade(path / STATE), f"or move {self.folder.home} away to start afresh"
        if saved["layout"] != self.engine.layout:
            raise MorlError(
                f"{path} was written with {saved['layout']}, and this job has {self.engine.layout}. "
                f"Launch it as before, {afresh}"
            )
        try:
            self.engine.load(path)
        except Exception as error:  # A damaged file raises whatever its parser does.
            raise MorlError(f"{path} cannot be read: {first_line(error)[:120]}. Restore it, {afresh}") from error
        self.state = self.state.model_validate(saved["state"])
        self._export = self._saved_export = saved["export"]
        self._skipped = saved["skipped"]
        log.info(f"Resuming {self.folder.path} after step {self.step}.")
        return saved["log_size"]

    def _checkpoint(self) -> None:
        path = self.folder.work / f"step-{self.step}"
        draft = writing.draft_of(path)

        def begin() -> None:
            for torn in self.folder.work.glob(".*.partial"):
                writing.remove(torn)
            draft.mkdir()

        def seal() -> None:
            assert self._journal
            saved = {"version": VERSIONS[STATE], "layout": self.engine.layout, "state": self.state.model_dump()}
            saved |= {"export": self._export, "skipped": self._skipped, "log_size": self._journal.sync()}
            (draft / STATE).write_text(json.dumps(saved))
            owned.seal(draft, hashes=False)
            writing.commit(path)
            self._prune("step", path.name)
            self._prune("export", self._export)

        with self._writing(path):
            processes.on_main(begin)
            processes.everywhere(lambda: self.engine.save(draft))
            processes.on_main(seal)
        self._saved_export = self._export

    def _prune(self, kind: str, *kept: str | None) -> None:
        for path in saved_in(self.folder.work, kind):
            if path.name not in kept:
                discard_saved(path)

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if processes.is_main():
                writing.remove(writing.draft_of(path))
            # torch and safetensors wrap a full disk in errors of their own.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            full = any(sign in str(cause) for sign in ("space", "too large", "quota", "write failed", "unexpected pos"))
            advice = ": make room, then run the same command" * full
            raise MorlError(f"cannot write {path}: {first_line(cause)}. The last checkpoint stands{advice}") from error
