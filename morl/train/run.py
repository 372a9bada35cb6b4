"""A training loop's life: resume, log, checkpoint, stop when told to, and export."""

import json
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, Self

from morl.errors import MorlError
from morl.recipe.schema import Recipe
from morl.storage import formats, writing
from morl.train import processes
from morl.train.engine import Engine, reseed
from morl.train.folders import StageFolder
from morl.train.journal import Journal
from rewards.errors import first_line

log = logging.getLogger(__name__)


class Run:
    """Use as `with Run(...) as run: for step in run: ...; run.log(row)`, then `run.finish()`.

    Data order and random numbers are functions of the seed and the step. All else that a loop carries from step to
    step belongs in `state`, which is checkpointed.
    """

    def __init__(self, folder: StageFolder, engine: Engine, recipe: Recipe, steps: int, state: dict[str, Any]) -> None:
        self.folder, self.engine, self.recipe, self.steps, self.state = folder, engine, recipe, steps, state
        self.step = processes.on_main(folder.latest_checkpoint)
        self._export: str | None = None
        self._saved_export: str | None = None
        self._journal: Journal | None = None
        self._signal = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        log_size = self._resume() if self.step else 0
        processes.on_main(lambda: self._open_journal(log_size))
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGTERM, signal.SIGINT)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._journal:
            self._journal.close()
        self.engine.close()

    def __iter__(self) -> Iterator[int]:
        return self.until(lambda: False)

    def until(self, halted: Callable[[], bool]) -> Iterator[int]:
        while self.step < self.steps and not halted():
            self.step += 1
            reseed(self.recipe.seed, self.step, processes.rank())
            self._began = time.perf_counter()
            yield self.step
            stop = max(processes.gather(self._signal))
            last_of_a_run_that_can_grow = self.step == self.folder.steps or halted()
            if stop or last_of_a_run_that_can_grow or self.step % self.engine.settings.save_every == 0:
                self._checkpoint()
            self._stop_on(stop)

    def log(self, row: dict[str, Any]) -> None:
        row = {"step": self.step, "seconds": time.perf_counter() - self._began, **row}
        processes.on_main(lambda: self._journal.write(row) if self._journal else None)

    def keep(self, save: Callable[[Path], None]) -> None:
        """Make the model as it is now the one to export."""
        self._export = f"export-{self.step}"
        path = self.folder.work / self._export

        def write() -> None:
            with writing.atomically(path) as draft:
                save(draft)
            self._prune("export-*", {self._export, self._saved_export})

        with self.engine.whole():
            self._writing(path, lambda: processes.on_main(write))

    def finish(self, summary: str = "") -> None:
        """Export the model that was kept last. Only a run that can be given more steps keeps its checkpoint."""

        def publish() -> None:
            assert self._export and self._journal
            self._journal.sync()
            self.folder.publish(self.folder.work / self._export, self.step, summary)
            if self.folder.steps is None:
                writing.remove(self.folder.work)

        processes.on_main(publish)
        self._stop_on(max(processes.gather(self._signal)))

    def _stop_on(self, number: int) -> None:
        if number:
            log.info(f"\nStopped after step {self.step} of {self.folder.path}. Run the same command to resume.")
            raise SystemExit(128 + number)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self._signal == number == signal.SIGINT and processes.count() == 1:
            raise KeyboardInterrupt
        self._signal = number

    def _open_journal(self, size: int) -> None:
        self._journal = Journal(self.folder.path, self.recipe.tracker, self.step, self.steps, size)

    def _resume(self) -> int:
        path = self.folder.work / f"step-{self.step}"
        saved = formats.read_versioned(path / "state.json")
        if saved["layout"] != self.engine.layout:
            raise MorlError(
                f"{path} was written with {saved['layout']}, and this job has {self.engine.layout}. "
                f"Launch it as before, or delete {self.folder.path} to start afresh"
            )
        self.engine.load(path)
        self.state.update(saved["state"])
        self._export = self._saved_export = saved["export"]
        log.info(f"Resuming {self.folder.path} after step {self.step}.")
        return saved["log_size"]

    def _checkpoint(self) -> None:
        path = self.folder.work / f"step-{self.step}"
        draft = writing.draft_of(path)

        def begin() -> None:
            self._prune(".*.partial", set())
            draft.mkdir()

        def seal() -> None:
            assert self._journal
            saved: dict[str, Any] = {"layout": self.engine.layout, "state": self.state, "export": self._export}
            saved |= {"version": formats.VERSION, "log_size": self._journal.sync()}
            (draft / "state.json").write_text(json.dumps(saved))
            writing.commit(path)
            self._prune("*", {path.name, self._export})

        self._writing(path, lambda: processes.on_main(begin))
        self._writing(path, lambda: processes.everywhere(lambda: self.engine.save(draft)))
        self._writing(path, lambda: processes.on_main(seal))
        self._saved_export = self._export

    def _prune(self, pattern: str, kept: set[str | None]) -> None:
        for path in self.folder.work.glob(pattern):
            if path.name not in kept:
                writing.remove(path)

    def _writing(self, path: Path, write: Callable[[], object]) -> None:
        try:
            write()
        except Exception as error:
            if processes.is_main():
                writing.remove(writing.draft_of(path))
            # torch and safetensors wrap a full disk in errors of their own.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise MorlError(
                f"cannot write {path}: {first_line(cause)}. The last checkpoint stands: "
                "make room, then run the same command"
            ) from error
