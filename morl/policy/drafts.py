"""Draft a rewrite's next tokens from its source, as prompt lookup does. Drafts change speed, never the output."""

from collections.abc import Sequence

from morl.policy.codec import Tokens

MAX_NGRAM = 3  # The longest n-gram by which the end of the output is looked up in the source.
DECAY = 0.98  # Of the moving average of the acceptance rate, at each token.
MAX_DRAFT = 64


class Drafter:
    """Follows one output along its source, and estimates how often a drafted token is accepted."""

    def __init__(self, source: Tokens) -> None:
        self._source = source
        self._places: dict[int, list[int]] = {}
        for place, token in enumerate(source):
            self._places.setdefault(token, []).append(place)
        self._next = 0
        self._hits, self._tries = 1.6, 2.0

    @property
    def acceptance_rate(self) -> float:
        return self._hits / self._tries if self._next < len(self._source) else 0.0

    def propose(self, count: int) -> Tokens:
        """Up to `count` tokens. The source's final EOS is never fed, since nothing follows it."""
        return self._source[self._next : min(self._next + count, len(self._source) - 1)]

    def follow(self, output: Sequence[int]) -> None:
        """Take note of the last token of `output`."""
        hit = self._source[self._next : self._next + 1] == (output[-1],)
        self._hits = DECAY * self._hits + hit
        self._tries = DECAY * self._tries + 1
        places = self._places.get(output[-1])
        if hit or not places:
            # A new word most often replaces one.
            self._next += 1
        else:
            self._next = 1 + max(places, key=lambda place: (self._overlap(output, place), -abs(place - self._next)))

    def _overlap(self, output: Sequence[int], place: int) -> int:
        length = 1
        while length < min(MAX_NGRAM, len(output), place + 1) and output[-1 - length] == self._source[place - length]:
            length += 1
        return length


def best_draft_length(acceptance_rates: Sequence[float], overhead: float) -> int:
    """The draft length that yields the most tokens for its cost, if a pass costs `overhead` tokens beside its own."""
    rows = len(acceptance_rates)
    kept = float(rows)
    for length in range(MAX_DRAFT):
        gain = sum(rate ** (length + 1) for rate in acceptance_rates)
        if gain / rows <= kept / (overhead + rows * (length + 1)):
            return length
        kept += gain
    return MAX_DRAFT
