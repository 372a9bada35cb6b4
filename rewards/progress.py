"""Progress bars, for a terminal or a notebook."""

import os
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

# Seconds before a bar appears, so that quick work prints nothing.
DELAY = 2.0


def progress(description: str, items: Iterable[Any] | None = None, **options: Any) -> Any:
    """A tqdm bar on the main process: iterate over it, or call its `update`."""
    usual = {"delay": DELAY, "leave": False, "mininterval": 1, "dynamic_ncols": True, "unit": "row"}
    return tqdm(items, description, disable=os.environ.get("RANK", "0") != "0", **usual | options)
