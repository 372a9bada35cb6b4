"""Put back into a rewrite whatever its model's tokenizer cannot represent.

T5's tokenizer has no `ř`, `<` or newline, and an uncased one has no capitals. Such a model is given the text as it can
read it, and its edits are then applied to the real text: a three-way merge, word by word.
"""

import re
from collections.abc import Callable
from itertools import groupby

from rapidfuzz.distance import Levenshtein

# An edit of up to this many characters, at a word that the model could not read, is its guess at that word.
RESPELLING = 2


class LossyText:
    """A text that changes in `round_trip`, which encodes a string and decodes it again."""

    def __init__(self, text: str, round_trip: Callable[[str], str]) -> None:
        self._text = text
        self._words: list[str] = []
        """The words that the model reads."""
        self._spans: list[tuple[int, int]] = []
        """Where in the text each came from."""
        self._protected: list[tuple[int, int]] = []
        """The spans of the text's words that the model cannot write."""
        for word in re.finditer(r"\S+", text):
            seen = round_trip(word[0]).split()
            self._words += seen
            self._spans += [word.span()] * len(seen)
            self._protected += [word.span()] * (seen != [word[0]])
        self.readable = " ".join(self._words)

    def restore(self, rewrite: str) -> str | None:
        """The text, with the edits that made `rewrite` of `readable`. None if they would change a protected part."""
        words, edits = rewrite.split(), []
        for equal, group in groupby(Levenshtein.opcodes(self._words, words), lambda step: step.tag == "equal"):
            if equal:
                continue
            steps = list(group)
            first, last, new = steps[0].src_start, steps[-1].src_end, words[steps[0].dest_start : steps[-1].dest_end]
            # From the end of the last unedited word to the start of the next, so the spaces on both sides count.
            start = self._spans[first - 1][1] if first else 0
            end = self._spans[last][0] if last < len(self._spans) else len(self._text)
            if self._splits(first, last) or any(left < end and start < right for left, right in self._protected):
                if Levenshtein.distance("".join(self._words[first:last]), "".join(new)) > RESPELLING:
                    return None
            elif (spaced := self._spaced(start, end, new)) is not None:
                edits.append((start, end, spaced))
            else:
                return None
        text = self._text
        for start, end, spaced in reversed(edits):
            text = text[:start] + spaced + text[end:]
        return text

    def _splits(self, *places: int) -> bool:
        """Whether any of these places among the model's words lies within one word of the text."""
        return any(0 < place < len(self._spans) and self._spans[place - 1] == self._spans[place] for place in places)

    def _spaced(self, start: int, end: int, words: list[str]) -> str | None:
        """`words` to go in place of a span, with its newlines and tabs. None if they leave too few gaps for those."""
        gaps = re.findall(r"\s+", self._text[start:end])
        parts = [""] * (start > 0) + words + [""] * (end < len(self._text))
        while len(gaps) > len(parts) - 1 and " " in gaps:
            gaps.remove(" ")
        if len(gaps) > len(parts) - 1:
            return None
        gaps = [" "] * (len(parts) - 1 - len(gaps)) + gaps
        return "".join(part + gap for part, gap in zip(parts, [*gaps, ""], strict=True))
