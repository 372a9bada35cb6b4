"""Arrange texts for a model: windows that fit it, and batches that waste little."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch

from rewards.errors import RewardError
from rewards.metric import Pair
from rewards.sentences import sentence_ends

Texts = tuple[str, ...]
Encoded = TypeVar("Encoded")

# About 16,000 tokens, so the hidden states that a group holds stay near 100 MB.
GROUP_CHARACTERS = 64_000


@dataclass
class Windows(Generic[Encoded]):
    """The pieces of some items, each short enough for the model, in reading order."""

    encoded: list[Encoded]
    lengths: list[int]
    owners: list[int]  # The index of the item that each piece came from.

    def mean(self, values: np.ndarray, weights: Sequence[float] | None = None) -> np.ndarray:
        """From [pieces, ...] to [items, ...], weighted by length unless told otherwise."""
        shares = np.array(self.lengths if weights is None else weights, dtype=np.float64)
        shares /= np.bincount(self.owners, shares)[self.owners]
        pooled = np.zeros((self.owners[-1] + 1, *values.shape[1:]))
        np.add.at(pooled, self.owners, (values.T * shares).T)
        return pooled


def windows(
    items: Sequence[Texts],
    encode: Callable[[list[Texts]], list[Encoded]],
    length: Callable[[Encoded], int],
    limit: int,
) -> Windows[Encoded]:
    """Encode each text or pair of texts, halving any that is too long until its pieces fit."""
    done: list[tuple[tuple[int, ...], Encoded]] = []
    waiting: list[tuple[tuple[int, ...], Texts]] = [((i,), item) for i, item in enumerate(items)]
    while waiting:
        tried, waiting = waiting, []
        for (path, item), encoded in zip(tried, encode([item for _, item in tried]), strict=True):
            if length(encoded) <= limit:
                done.append((path, encoded))
            elif max(map(len, item)) < 2:
                raise RewardError(f"the model's window of {limit} tokens leaves no room for text")
            else:
                waiting += [((*path, side), half) for side, half in enumerate(_halves(item))]
    done.sort(key=lambda piece: piece[0])
    pieces = [encoded for _, encoded in done]
    return Windows(pieces, [length(piece) for piece in pieces], [path[0] for path, _ in done])


def _halves(item: Texts) -> Iterator[Texts]:
    """A rewrite keeps its source's order, so halves match. A much shorter text stays whole."""
    longest = max(map(len, item))
    return zip(*(_cut(t) if 2 * len(t) > longest else (t, t) for t in item), strict=True)


def _cut(text: str) -> Pair:
    """Split near the middle: after a sentence if possible, else between words, else anywhere."""
    middle = len(text) // 2
    for places in (sentence_ends(text, 0, len(text)), (space.start() for space in re.finditer(r"\s", text))):
        if cuts := [cut for cut in places if abs(cut - middle) < len(text) // 4]:
            cut = min(cuts, key=lambda cut: abs(cut - middle))
            return text[:cut], text[cut:].lstrip()
    return text[:middle], text[middle:]


def by_tokens(
    lengths: Sequence[int], most_tokens: int, most_padding: float = math.inf, padded: bool = True
) -> list[list[int]]:
    """Indices in batches of up to `most_tokens`. Padded batches hold like lengths, longest first; others keep order."""
    found: list[list[int]] = []
    tokens = padding = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index] * padded):
        width = lengths[found[-1][0] if padded and found else index]
        tokens, padding = tokens + width, padding + width - lengths[index]
        if not found or tokens > most_tokens or padding > most_padding:
            found.append([])
            tokens, padding = lengths[index], 0
        found[-1].append(index)
    return found


def batches(lengths: Sequence[int], device: torch.device) -> list[list[int]]:
    """A metric's batches. One ends when it is full, or when its padding would cost more than another pass.

    On a CPU a pass costs about as much as a few dozen tokens; on a GPU, thousands.
    """
    return by_tokens(lengths, *((2048, 48) if device.type == "cpu" else (16384, 2048)))


def pad(
    rows: Sequence[Sequence[int]], value: int | None, device: torch.device, left: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids and mask, [rows, longest]. On the right, padding shifts no position."""
    width = max(map(len, rows))
    gaps = ([-1] * (width - len(row)) for row in rows)
    ids = torch.tensor(
        [[*gap, *row] if left else [*row, *gap] for row, gap in zip(rows, gaps, strict=True)], device=device
    )
    return ids.masked_fill(ids < 0, value or 0), (ids >= 0).long()


def by_first_text(pairs: Sequence[Pair], score: Callable[[list[Pair]], np.ndarray]) -> np.ndarray:
    """Score pairs in groups of bounded size, keeping together those that share a first text."""
    order = sorted(range(len(pairs)), key=lambda i: (len(pairs[i][0]), pairs[i][0]))
    groups: list[list[int]] = [[]]
    size = 0
    for index in order:
        if size > GROUP_CHARACTERS and pairs[index][0] != pairs[groups[-1][-1]][0]:
            groups.append([])
            size = 0
        groups[-1].append(index)
        size += sum(map(len, pairs[index]))
    scores = np.concatenate([score([pairs[index] for index in group]) for group in groups])
    return scores[np.argsort(order)]


def distinct(items: Sequence[Encoded]) -> tuple[list[Encoded], list[int]]:
    """The different items, and where each of the given ones is among them."""
    places: dict[Encoded, int] = {}
    indices = [places.setdefault(item, len(places)) for item in items]
    return list(places), indices
