"""Open Hugging Face models."""

from pathlib import Path
from typing import Any

from morl.errors import MorlError
from rewards.errors import first_line


def open_pretrained(kind: Any, name: str, trust_remote_code: bool = False, **options: Any) -> Any:
    """`kind.from_pretrained`, which never asks to run a model's own code, and fails in one line."""
    try:
        return kind.from_pretrained(name, trust_remote_code=trust_remote_code, **options)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise MorlError(f"{name} needs to run its own code. If you trust it, set trust_remote_code") from error
        what = "the model in that folder" if Path(name).is_dir() else "it as a folder or as a hub name"
        raise MorlError(f"{name}: cannot open {what}: {first_line(error)}") from error
