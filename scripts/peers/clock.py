"""Log each step of a transformers Trainer as MORL logs its own."""

import json
import time
from pathlib import Path
from typing import Any

import transformers as hf

QUIET = {"report_to": "none", "save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}


class Clock(hf.TrainerCallback):
    def __init__(self, log: str) -> None:
        self.log, self.row = Path(log), {}

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.began = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        with self.log.open("a") as file:
            print(json.dumps({"seconds": time.perf_counter() - self.began, **self.row}), file=file)
        self.began = time.perf_counter()
