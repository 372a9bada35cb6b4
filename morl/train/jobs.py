"""The one way that a training job runs, whether it comes from a recipe or from a Python call."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout

from morl.errors import MorlError
from morl.settings.training import Runtime
from morl.storage import owned
from morl.train import engine, processes
from morl.train.folders import StageFolder
from morl.train.journal import check_tracker

log = logging.getLogger(__name__)


class Job(Protocol):
    output_dir: Path
    runtime: Runtime

    def check(self) -> None:
        """Refuse whatever cannot work as given. This loads no weights and writes nothing."""

    def inputs(self) -> Iterable[Path]:
        """The files and folders that the job reads."""

    def folder(self) -> StageFolder:
        """The output folder, with all that decides what is trained in it."""

    def train(self, folder: StageFolder) -> None:
        """Train in a folder that is claimed, and publish the result there."""


def check_runtime(runtime: Runtime) -> None:
    check_tracker(runtime.tracker)
    engine.check(runtime)


def run_job(
    job: Job,
    overwrite: bool = False,
    donors: Iterable[Path] = (),
    temporary: bool = False,
    starting: Callable[[StageFolder], object] = lambda folder: None,
) -> bool:
    """Train, resume, or keep what is finished; True unless it was kept. Every process must call this.

    Work that is finished in one of the `donors` is copied from there. `starting` is called before any training.
    """

    def claim() -> StageFolder | None:
        folder = job.folder()
        folder.temporary = temporary
        if donors:
            folder.adopt(donors, overwrite)
        if folder.claim(overwrite):
            starting(folder)
            return folder
        log.info(f"{folder.path} is finished, and is kept.")
        folder.remarks().show()
        return None

    processes.on_main(lambda: owned.check_folder(job.output_dir))
    with locked(job.output_dir):
        if folder := processes.on_main(claim):
            job.train(folder)
            if not temporary:
                log.info(f"Wrote {folder.path}.")
    return folder is not None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its holder dies, so a killed job leaves nothing to clean up."""
    lock = FileLock(folder / ".lock", blocking=False)

    def acquire() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise MorlError(f"another job is using {folder}. Wait for it, or set another output_dir") from None

    processes.on_main(acquire)
    try:
        yield
    finally:
        lock.release()
