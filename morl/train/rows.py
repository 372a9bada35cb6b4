"""Which rows a job trains on, and which it is checked on."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from morl.data import Example
from morl.errors import MorlError
from morl.policy.codec import Codec
from morl.policy.provenance import digest
from morl.train import processes
from morl.train.folders import StageFolder
from morl.train.remarks import Remarks
from rewards.progress import progress

T = TypeVar("T")

# By default this share of the sources is held out, if that makes between the fewest and the most.
HOLDOUT, FEWEST, MOST = 0.1, 4, 128
NOT_CHECKED = "There are no dev rows, so nothing was checked, and the last step is exported."


def holdout_share(folder: StageFolder, asked: float | None) -> float | None:
    """A run keeps the share that it began with, since a change would move rows between training and dev."""

    def settle() -> float | None:
        recorded = folder.record().get("holdout")
        folder.note(holdout=(share := asked if recorded is None else recorded))
        return share

    return processes.on_main(settle)


def train_and_dev(
    rows: Sequence[Example], dev: Sequence[Example], share: float | None, remarks: Remarks
) -> tuple[list[Example], list[Example]]:
    """The rows as they are given or, with no dev rows, with some held out.

    Sources are held out by their hashes, so SFT and PPO on one file hold out the same ones.
    """
    digests = [digest(row.source) for row in rows]
    distinct = set(digests)
    if dev:
        if shared := sum(digest(row.source) in distinct for row in dev):
            remarks.warn(f"{shared:,} of {len(dev):,} dev rows are also training rows, so dev flatters this model.")
        return list(rows), list(dev)
    count = min(int(HOLDOUT * len(distinct)), MOST) if share is None else round(share * len(distinct))
    if share and not 0 < count < len(distinct):
        raise MorlError(f"a holdout of {share:g} of {len(distinct):,} sources leaves no dev rows, or none to train on")
    held = set(sorted(distinct)[:count]) if share or count >= FEWEST else set()
    parts: dict[bool, list[Example]] = {False: [], True: []}
    for row, mine in zip(rows, digests, strict=True):
        parts[mine in held].append(row)
    if held:
        remarks.notes.append(f"There is no dev data, so {len(parts[True]):,} of {len(rows):,} rows were held out.")
    return parts[False], parts[True]


def encoded(
    rows: Sequence[Example], encode: Callable[[Example], Iterable[T | None]], window: int, remarks: Remarks
) -> list[tuple[Example, T]]:
    """Each row's items. `encode` gives None for one that is too long: those are counted and left out, never cut."""
    items = [(row, item) for row in progress("Tokenising", rows) for item in encode(row)]
    kept = [(row, item) for row, item in items if item is not None]
    if first := next((row for row, item in items if item is None), None):
        if not kept:
            raise MorlError(f"{first.origin}: this row and all the others are too long for the model's {window} tokens")
        remarks.warn(
            f"{len(items) - len(kept):,} of {len(items):,} rows are too long for the model's {window} tokens "
            f"and are left out. The first is {_place(first)}."
        )
    return kept


def count_unwritable(codec: Codec, rows: Sequence[Example], remarks: Remarks) -> None:
    lossy = [row for row in progress("Checking", rows) if not all(map(codec.can_write, (row.source, *row.references)))]
    if lossy:
        remarks.warn(
            f"{len(lossy):,} of {len(rows):,} rows have characters that the model's tokenizer cannot represent, "
            f"so it does not learn to write those. The first is {_place(lossy[0])}."
        )


def _place(row: Example) -> str:
    """Without the file's folder, since remarks are saved with the policy."""
    return row.origin.rpartition("/")[2]
