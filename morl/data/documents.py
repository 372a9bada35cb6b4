"""Cutting a text that is too long for a model into pieces that join back exactly."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

from rewards.sentences import sentence_ends

_WORD = re.compile(r"\S+")


def split(text: str, fits: Callable[[str], bool]) -> list[tuple[str, str]]:
    """Pieces as long as fit, each with the whitespace that followed it.

    Cuts fall at sentence ends. A sentence that is too long is cut between words, and a word that is too long
    between characters. No piece starts or ends with whitespace, so if the text does, the first piece is empty.
    """
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    spans = [(0, 0)] if start else []
    spans += _pack(text, start, end, fits, (sentence_ends, _word_ends, _character_ends)) if start < end else []
    starts = [left for left, _ in spans] + [len(text)]
    return [
        (text[left:right], text[right:following]) for (left, right), following in zip(spans, starts[1:], strict=True)
    ]


def _pack(
    text: str,
    start: int,
    end: int,
    fits: Callable[[str], bool],
    cutters: Sequence[Callable[[str, int, int], Sequence[int]]],
) -> Iterator[tuple[int, int]]:
    """Spans that end where the first cutter allows. The finer ones take any unit that is too long alone."""
    ends = cutters[0](text, start, end)
    done = 0
    while done < len(ends):
        count = _count_fitting(text, start, ends, done, fits)
        done += max(count, 1)
        if count or len(cutters) == 1:
            yield start, ends[done - 1]
        else:
            yield from _pack(text, start, ends[done - 1], fits, cutters[1:])
        start = ends[done - 1]
        while start < end and text[start].isspace():
            start += 1


def _count_fitting(text: str, start: int, ends: Sequence[int], first: int, fits: Callable[[str], bool]) -> int:
    """How many units fit, from `ends[first]` on. Doubling first keeps the cost to this piece's own length."""

    def too_long(index: int) -> bool:
        return not fits(text[start : ends[index]])

    low, step = first, 1
    while low < len(ends):
        probe = min(first + step, len(ends)) - 1
        if too_long(probe):
            return bisect_left(range(len(ends)), True, low, probe, key=too_long) - first
        low, step = probe + 1, step * 2
    return low - first


def _word_ends(text: str, start: int, end: int) -> list[int]:
    return [match.end() for match in _WORD.finditer(text, start, end)]


def _character_ends(text: str, start: int, end: int) -> range:
    return range(start + 1, end + 1)
