"""Guess a rewrite's next tokens from its source. Guesses decide speed alone, never what is written."""

from collections.abc import Sequence

from morl.policy.codec import Tokens

ANCHOR = 3  # The longest run of tokens by which the output is located in the source.
MEMORY = 0.98  # How much of its record of hits a row keeps at each token.
LONGEST = 64


class Drafter:
    """Follows one output along its source, and keeps count of how often the source is right."""

    def __init__(self, source: Tokens) -> None:
        self._source = source
        self._places: dict[int, list[int]] = {}
        for place, token in enumerate(source):
            self._places.setdefault(token, []).append(place)
        self._next = 0
        self._hits, self._tries = 1.6, 2.0

    @property
    def hit_rate(self) -> float:
        return self._hits / self._tries if self._next < len(self._source) else 0.0

    def propose(self, count: int) -> Tokens:
        """Up to `count` tokens. The source's final EOS is never fed, since nothing follows it."""
        return self._source[self._next : min(self._next + count, len(self._source) - 1)]

    def follow(self, output: Sequence[int]) -> None:
        """Take note of the last token of `output`."""
        hit = self._source[self._next : self._next + 1] == (output[-1],)
        self._hits = MEMORY * self._hits + hit
        self._tries = MEMORY * self._tries + 1
        places = self._places.get(output[-1])
        if hit or not places:
            # A new word most often replaces one.
            self._next += 1
        else:
            self._next = 1 + max(places, key=lambda place: (self._overlap(output, place), -abs(place - self._next)))

    def _overlap(self, output: Sequence[int], place: int) -> int:
        length = 1
        while length < min(ANCHOR, len(output), place + 1) and output[-1 - length] == self._source[place - length]:
            length += 1
        return length


def best_width(hit_rates: Sequence[float], overhead: float) -> int:
    """The draft length that yields the most tokens for its cost, if a pass costs `overhead` tokens beside its own."""
    rows = len(hit_rates)
    kept = float(rows)
    for width in range(LONGEST):
        gain = sum(rate ** (width + 1) for rate in hit_rates)
        if gain / rows <= kept / (overhead + rows * (width + 1)):
            return width
        kept += gain
    return LONGEST
