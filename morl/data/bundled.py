"""The recipes and the sample data that ship with MORL."""

import json
from pathlib import Path
from typing import Literal, get_args

from morl.errors import MorlError
from rewards.errors import unknown

SamplePart = Literal["train", "dev", "test", "drafts"]


def bundled_folder() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def sample(part: SamplePart = "train") -> list[dict[str, str]]:
    """Model-written academic drafts to try MORL on, as rows with `source`.

    Those of `train`, `dev` and `test` have a polished `target`. The `drafts` have none, and are prompts for PPO.
    """
    if part not in get_args(SamplePart):
        raise MorlError(unknown("part", part, get_args(SamplePart)))
    return list(map(json.loads, (bundled_folder() / "sample" / f"{part}.jsonl").read_bytes().splitlines()))
