"""Where a run's numbers go: the log file, a progress bar, and TensorBoard or W&B."""

import json
import os
import textwrap
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from accelerate.tracking import TensorBoardTracker, WandBTracker
from tqdm.auto import tqdm

from morl.errors import MorlError
from morl.storage.formats import LOG


def check_tracker(tracker: str) -> None:
    if tracker == "wandb" and find_spec("wandb") is None:
        raise MorlError('tracker: wandb is not installed. Install it from your clone of MORL: pip install ".[wandb]"')


class Journal:
    """Opened on the main process, after `done` steps whose rows fill the first `size` bytes of the log."""

    def __init__(self, folder: Path, tracker: str, done: int, total: int, size: int) -> None:
        self._file = (folder / LOG).open("ab", buffering=0)
        # Steps after the checkpoint are about to run again.
        self._file.truncate(min(size, self._file.tell()))
        stage = folder.parent if folder.name == ".next" else folder
        self._bar = tqdm(desc=stage.name, initial=done, total=total, unit="step", dynamic_ncols=True, mininterval=1)
        self._tracker: Any = None
        if tracker == "tensorboard":
            self._tracker = TensorBoardTracker("tensorboard", folder, purge_step=done + 1)
        elif tracker == "wandb":
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
            self._tracker = WandBTracker(os.environ.get("WANDB_PROJECT", "morl"), name=str(stage), dir=folder)
        if self._tracker:
            self._tracker.start()

    def write(self, row: dict[str, Any]) -> None:
        line = (json.dumps(row) + "\n").encode()
        while line:
            line = line[self._file.write(line) :]
        if self._tracker:
            values: dict[str, Any] = {k: v for k, v in row.items() if isinstance(v, int | float) and k != "step"}
            samples = [[sample["source"], sample["output"]] for sample in row.get("samples", [])]
            if samples and isinstance(self._tracker, WandBTracker):
                self._tracker.log_table("samples", ["source", "output"], samples, step=row["step"])
            elif samples:  # Indented, because TensorBoard reads text as Markdown.
                values["samples"] = textwrap.indent("\n\n".join(f"- {old}\n+ {new}" for old, new in samples), "    ")
            self._tracker.log(values, step=row["step"])
        headlines = ("reward", "kl") if "reward" in row else ("loss",)
        self._bar.set_postfix({name: f"{row[name]:.3f}" for name in headlines if name in row}, refresh=False)
        self._bar.update()

    def sync(self) -> int:
        """Put the log on the disk, and return its size."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._bar.close()
        self._file.close()
        if self._tracker:
            self._tracker.finish()
