"""Splitting one data set into train, dev and test parts."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, field_validator

from morl.errors import MorlError

Part = Literal["train", "dev", "test"]
PARTS: tuple[Part, ...] = ("train", "dev", "test")


def source_key(text: str) -> str:
    """Equal for sources that differ only in letter case or spacing."""
    return "".join(text.casefold().split())


class Parts(BaseModel):
    """How a data set is split. A size under 1 is a share of the rows, and a whole number is a count."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    dev: int | float = 0.1
    test: int | float = 0.1
    seed: NonNegativeInt = 0

    @field_validator("dev", "test")
    @classmethod
    def _share_or_count(cls, size: float) -> float:
        if not (size >= 0 and (size < 1 or isinstance(size, int))):
            raise ValueError("must be a share under 1, such as 0.1, or a whole number of rows")
        return size

    def assign(self, sources: Sequence[str]) -> list[Part]:
        """The part of each row. Rows with the same source stay together, so a part can be a little over its size."""
        keys = list(map(source_key, sources))
        counts = Counter(keys)
        # Shuffled by a hash, so that the order of the file and the version of Python do not matter.
        waiting = sorted(counts, key=lambda key: hashlib.sha256(ascii((self.seed, key)).encode()).digest())
        chosen: dict[str, Part] = {}
        for part in PARTS[:0:-1]:  # Test comes first, so that resizing dev leaves it as it is.
            size = getattr(self, part)
            wanted = max(1, round(size * len(keys))) if 0 < size < 1 else size
            while wanted > 0 and waiting:
                chosen[key := waiting.pop()] = part
                wanted -= counts[key]
        if keys and not waiting:
            raise MorlError(
                f"dev={self.dev} and test={self.test} leave nothing to train on: "
                f"there are {len(keys):,} rows, with {len(counts):,} different sources."
            )
        return [chosen.get(key, "train") for key in keys]
