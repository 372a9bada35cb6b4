"""Progress bars, for a terminal or a notebook."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm.auto import tqdm

# Seconds before a bar appears, so that quick work prints nothing.
DELAY = 2.0


def progress(description: str, items: Iterable[Any] | None = None, **options: Any) -> Any:
    """A tqdm bar on the main process: iterate over it, or call its `update`."""
    usual = {"delay": DELAY, "leave": False, "mininterval": 1, "dynamic_ncols": True, "unit": "row"}
    return tqdm(items, description, disable=os.environ.get("RANK", "0") != "0", **usual | options)


@contextlib.contextmanager
def ticking(description: str, done: list[int], total: int) -> Iterator[None]:
    """A bar at `sum(done)` that appears, and counts the time, even while one long call is running."""
    finished = threading.Event()

    def show() -> None:
        if not finished.wait(2 * DELAY):
            with progress(description, total=total, initial=sum(done), delay=0, miniters=0) as bar:
                while not finished.wait(1):
                    bar.update(sum(done) - bar.n)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
