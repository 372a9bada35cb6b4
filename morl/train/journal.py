"""Where a run's numbers go: the log file, a progress bar, and TensorBoard or W&B."""

import json
import os
import textwrap
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tqdm import tqdm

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
        self._bar = tqdm(desc=folder.name, initial=done, total=total, unit="step", dynamic_ncols=True, mininterval=1)
        self._board: Any = None
        self._wandb: Any = None
        if tracker == "tensorboard":
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=done + 1)
        elif tracker == "wandb":
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
            import wandb

            self._wandb = wandb.init(project=os.environ.get("WANDB_PROJECT", "morl"), name=str(folder), dir=folder)

    def write(self, row: dict[str, Any]) -> None:
        line = (json.dumps(row) + "\n").encode()
        while line:
            line = line[self._file.write(line) :]
        numbers = {name: value for name, value in row.items() if isinstance(value, int | float) and name != "step"}
        samples = [(sample["source"], sample["output"]) for sample in row.get("samples", [])]
        if self._board:
            for name, value in numbers.items():
                self._board.add_scalar(name, value, row["step"])
            if samples:
                # Indented, because TensorBoard reads text as Markdown.
                text = "\n\n".join(f"- {source}\n+ {output}" for source, output in samples)
                self._board.add_text("samples", textwrap.indent(text, "    "), row["step"])
        if self._wandb:
            import wandb

            table = {"samples": wandb.Table(["source", "output"], list(map(list, samples)))} if samples else {}
            self._wandb.log(numbers | table, step=row["step"])
        headlines = ("reward", "kl") if "reward" in row else ("loss",)
        self._bar.set_postfix({name: f"{row[name]:.3f}" for name in headlines}, refresh=False)
        self._bar.update()

    def sync(self) -> int:
        """Put the log on the disk, and return its size."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._bar.close()
        self._file.close()
        if self._board:
            self._board.close()
        if self._wandb:
            self._wandb.finish()
