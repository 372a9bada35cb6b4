"""The alignment of a source and its rewrite into edits, any subset of which can be applied."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Indel

from rewards.errors import RewardError

# Scripts without spaces (Thai, Lao, Myanmar, Khmer, kana, Han) are aligned character by character.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])"
_TOKEN = re.compile(rf"{_LETTER}+(?:(?:['’]|(?<=\d)[.,](?=\d)){_LETTER}+)*|\S")
_STOPS = set(".!?…。！？")

MOST_TOKENS = 2000  # Longer texts are cut first, since aligning takes quadratic time.
FARTHEST_MOVE = 40  # In tokens. Any farther, and the same word lost and added is a coincidence.
_SAME_WORD = 0.7  # The share of letters in common that makes a respelling or inflection.


class Span(NamedTuple):
    """Replace `source[start:end]` with `text`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True, order=True)
class Edit:
    """One change to a source. It has one span, or for a move the places left and reached, in reading order.

    Positions are the source's, so the same change in two rewrites of it is the same `Edit`.
    """

    spans: tuple[Span, ...]

    @property
    def start(self) -> int:
        return self.spans[0].start

    @property
    def end(self) -> int:
        return self.spans[-1].end

    def overlaps(self, other: "Edit") -> bool:
        """Whether the two cannot both be applied. Edits of one alignment never overlap."""
        return any(_clash(*sorted((mine, theirs))) for mine in self.spans for theirs in other.spans)

    def shifted(self, offset: int) -> "Edit":
        return Edit(tuple(Span(start + offset, end + offset, text) for start, end, text in self.spans))


def apply(source: str, edits: Iterable[Edit]) -> str:
    """The source with these edits made, in whatever order they are given."""
    spans = sorted(span for edit in edits for span in edit.spans)
    for first, second in pairwise(spans):
        if _clash(first, second):
            raise RewardError(f"two edits overlap at character {second.start}")
    pieces, done = [], 0
    for start, end, text in spans:
        pieces += [source[done:start], text]
        done = end
    return "".join(pieces) + source[done:]


def align(source: str, rewrite: str) -> list[Edit]:
    """The edits that turn `source` into exactly `rewrite`, in reading order."""
    if source == rewrite:
        return []
    old, new = _Text(source), _Text(rewrite)
    changes = list(_changes(old, new))
    edits = [Edit(tuple(_span(old, new, change) for change in group)) for group in _join_moves(old, new, changes)]
    return sorted(edits)


def tokens(text: str) -> list[str]:
    """The words and punctuation marks that `align` compares."""
    return _TOKEN.findall(text)


def is_respelling(old: str, new: str) -> bool:
    """Whether two words are spelt so alike that one is probably a correction or an inflection of the other."""
    return Indel.normalized_similarity(old, new) >= _SAME_WORD


def _clash(first: Span, second: Span) -> bool:
    return second.start < first.end or first.start == second.end


class _Text:
    """A text's tokens. Token `i` is `text[starts[i]:ends[i]]`, and the spacing before it begins at `ends[i - 1]`."""

    def __init__(self, text: str) -> None:
        found = list(_TOKEN.finditer(text))
        self.text = text
        self.words = [match[0] for match in found]
        self.keys = [word.casefold() for word in self.words]
        self.starts = [*(match.start() for match in found), len(text)]
        self.ends = [*(match.end() for match in found), 0]  # The 0 is read as `ends[-1]`.

    def gap(self, index: int) -> str:
        return self.text[self.ends[index - 1] : self.starts[index]]


class _Change(NamedTuple):
    """Source tokens `a:b` become rewrite tokens `c:d`. With no tokens on either side, only spacing changes."""

    a: int
    b: int
    c: int
    d: int


def _matches(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The indices of tokens that the texts have in common, in order."""
    if min(len(old), len(new)) > MOST_TOKENS:
        i, j = _middle(old, new)
        return _matches(old[:i], new[:j]) + [(i + a, j + b) for a, b in _matches(old[i:], new[j:])]
    numbers: dict[str, int] = {}  # rapidfuzz would compare hashes, which can collide.
    sides = ([numbers.setdefault(key, len(numbers)) for key in side] for side in (old, new))
    blocks = [(0, 0, 0), *map(tuple, Indel.editops(*sides).as_matching_blocks())]
    matches = []
    for index, (i, j, size) in enumerate(blocks[1:-1], 1):
        # A stray "the" can split one deletion in two. Where an equal run adjoins a neighbour, match that instead.
        (a, c, before), (b, d, _) = blocks[index - 1], blocks[index + 1]
        if (a + before, c + before) != (i, j) and (b, d) != (i + size, j + size):
            for x, y in ((a + before, c + before), (b - size, d - size)):
                if old[x : x + size] == new[y : y + size]:
                    blocks[index] = (x, y, size)
                    break
        matches += [(blocks[index][0] + k, blocks[index][1] + k) for k in range(size)]
    return matches


def _middle(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """A place to cut both texts: the median of the phrases that each has once, else their midpoints."""
    phrases = [list(zip(side, side[1:], side[2:], strict=False)) for side in (old, new)]
    counts = Counter(phrases[0] + phrases[1])
    places = {phrase: j for j, phrase in enumerate(phrases[1]) if counts[phrase] == 2}
    third = len(old) // 3
    shared = [(i, places[phrase]) for i, phrase in enumerate(phrases[0]) if third < i < 2 * third and phrase in places]
    if not shared:
        return len(old) // 2, len(new) // 2
    return sorted(shared, key=sum)[len(shared) // 2]


def _changes(old: _Text, new: _Text) -> Iterator[_Change]:
    matches = _matches(old.keys, new.keys)
    # A word whose capital comes or goes belongs with the change before it: a new stop, or a lost opening word.
    recased = [(i, j) for i, j in matches if old.words[i] != new.words[j]]
    anchors = [(i, j) for i, j in matches if old.words[i] == new.words[j]]
    for (i, j), (b, d) in pairwise([(-1, -1), *anchors, (len(old.words), len(new.words))]):
        a, c = i + 1, j + 1
        if (a, c) != (b, d):
            inner = recased[bisect_left(recased, (a, c)) : bisect_left(recased, (b, d))]
            yield from _separate(old, new, _Change(a, b, c, d), inner)
        elif old.gap(a) != new.gap(c):
            yield _Change(a, b, c, d)


def _separate(old: _Text, new: _Text, change: _Change, recased: list[tuple[int, int]]) -> list[_Change]:
    """Cut a run of changed tokens after each recased word, and take off respelt words at either end."""
    a, b, c, d = change

    def can_cut(i: int, j: int) -> bool:
        """Whether each half reads properly alone: spacing agrees, and no capital depends on the other half."""
        if (i, j) in ((a, c), (b, d)) or old.gap(i) != new.gap(j):
            return False
        opens = [index == 0 or text.words[index - 1] in _STOPS for text, index in ((old, i), (new, j))]
        return opens[0] == opens[1]

    def alike(i: int, j: int) -> bool:
        return is_respelling(old.keys[i], new.keys[j])

    cuts = {(i + 1, j + 1) for i, j in recased}
    (left, top), (right, bottom) = min(recased, default=(b, d)), max(cuts, default=(a, c))
    i, j = a, c
    # The rest must keep a word on each side: "more weak" to "weaker" is one edit.
    while i < min(left, b - 1) and j < min(top, d - 1) and alike(i, j):
        i, j = i + 1, j + 1
        cuts.add((i, j))
    right, bottom = max(right, i + 1), max(bottom, j + 1)
    i, j = b, d
    while i > right and j > bottom and alike(i - 1, j - 1):
        i, j = i - 1, j - 1
        cuts.add((i, j))
    corners = [(a, c), *sorted(cut for cut in cuts if can_cut(*cut)), (b, d)]
    return [_Change(i, k, j, m) for (i, j), (k, m) in pairwise(corners)]


def _span(old: _Text, new: _Text, change: _Change) -> Span:
    """The characters between the change's neighbours, less the spacing that both texts have at its ends."""
    a, b, c, d = change
    start, end, text = old.ends[a - 1], old.starts[b], new.text[new.ends[c - 1] : new.starts[d]]
    before, after = old.gap(a), old.gap(b)
    if before == new.gap(c) and (a, c) != (b, d):
        start, text = start + len(before), text[len(before) :]
        if a == b or c == d:
            return Span(start, end, text)
    if after == new.gap(d) and (a, c) != (b, d):
        end, text = end - len(after), text[: len(text) - len(after)]
    return Span(start, end, text)


def _join_moves(old: _Text, new: _Text, changes: list[_Change]) -> list[list[_Change]]:
    """Group each change that takes words out with the nearest one that puts them back."""
    sides = [(_stems(old.keys[a:b]), _stems(new.keys[c:d])) for a, b, c, d in changes]
    lost, added = [before - after for before, after in sides], [after - before for before, after in sides]
    phrases = {frozenset(words): index for index, words in enumerate(added) if len(words) > 2}
    moves = [(0, out, phrases[key]) for out, words in enumerate(lost) if (key := frozenset(words)) in phrases]
    for first, change in enumerate(changes):
        for second in range(first + 1, len(changes)):
            if (distance := changes[second].a - change.b) > FARTHEST_MOVE:
                break
            for out, back in ((first, second), (second, first)):
                if not (shared := lost[out] & added[back]):
                    continue
                # Short words come and go by chance, so they count only when a change is nothing else.
                is_long = sum(map(len, shared)) > 3
                is_all = [shared == lost[index] | added[index] for index in (out, back)]
                same_sentence = _STOPS.isdisjoint(old.words[change.b : changes[second].a])
                if (is_long or any(is_all)) if same_sentence else (is_long and all(is_all)):
                    moves.append((distance, out, back))
    groups = [[index] for index in range(len(changes))]
    for _, out, back in sorted(moves):
        if moved := lost[out] & added[back]:
            lost[out] -= moved
            added[back] -= moved
            joined = sorted({*groups[out], *groups[back]})
            for index in joined:
                groups[index] = joined
    return [[changes[index] for index in group] for first, group in enumerate(groups) if group[0] == first]


def _stems(keys: list[str]) -> set[str]:
    """Words without their endings, so that one which moves and is inflected is still found."""
    return {key[:5].removesuffix("s") if len(key) > 3 else key for key in keys if key[0].isalnum()}
