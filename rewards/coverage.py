"""How much of a text a model's tokenizer can read. To a model, all unknown tokens look alike."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rewards.checkpoint import Checkpoint
from rewards.errors import RewardError, Unreadable

MOST_UNKNOWN_IN_DATA = 0.25  # Of its letters. An English tokenizer knows about a third of those in Chinese text.
MOST_UNKNOWN_IN_ROW = 0.5  # Of its characters.


class Coverage:
    """Finds the characters that a model's tokenizer turns into its unknown token."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint

    def screen(self, batch: dict[str, Any], against: str | None) -> tuple[list[str], np.ndarray]:
        """Refuse data that the model cannot read, without letting one garbled sample end a run.

        Returns the completions with unreadable ones blank, and for each the share that differs unseen from `against`.
        """
        unknown, completions = functools.cache(self._unknown), batch["completions"]
        sources = [text for text in batch.get("sources", ()) if isinstance(text, str)]
        others = batch[against] if against == "references" else [[text] for text in sources] if against else []
        # Completions alone may be garbled by the policy, which is no fault of the data or the model.
        for groups in ([[text for row in others for text in row]], [completions, sources or completions]):
            if min(shares := [_share(texts, unknown, str.isalpha) for texts in groups]) > MOST_UNKNOWN_IN_DATA:
                raise Unreadable(
                    f"{self.checkpoint.name} cannot read this text: {shares[0]:.0%} of its letters are unknown to the "
                    "tokenizer. Choose a model for this language"
                )
        texts, unseen = [], np.zeros(len(completions))
        for row, text in enumerate(completions):
            compared = others[row] if others else []
            is_garbled = _share([text], unknown, str.strip) > MOST_UNKNOWN_IN_ROW and text not in compared
            texts.append("" if is_garbled else text)
            unseen[row] = min((_unseen(text, other, unknown) for other in compared), default=0)
        return texts, unseen

    def _unknown(self, text: str) -> str:
        if text.isascii() or (tokenizer := self._tokenizer) is None or tokenizer.unk_token_id is None:
            return ""
        if not tokenizer.is_fast:  # It gives no offsets.
            lost = {char for char in set(text) if tokenizer.unk_token_id in tokenizer.encode(char)}
            return "".join(char for char in text if char in lost)
        encoded = self.checkpoint.encode([text], add_special_tokens=False, return_offsets_mapping=True)
        tokens = zip(encoded["input_ids"][0], encoded["offset_mapping"][0], strict=True)
        return "".join(text[start:end] for token, (start, end) in tokens if token == tokenizer.unk_token_id)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        try:
            return self.checkpoint.tokenizer
        except RewardError:  # The metric reports this itself, or finds its tokenizer elsewhere.
            return None


def _share(texts: Sequence[str], unknown: Callable[[str], str], counts: Callable[[str], object]) -> float:
    lost = sum(bool(counts(char)) for text in texts for char in unknown(text))
    return lost and lost / sum(bool(counts(char)) for text in texts for char in text)


def _unseen(text: str, other: str, unknown: Callable[[str], str]) -> float:
    """The share of two texts in which one unknown character stands for another."""
    ours, theirs = Counter(unknown(text)), Counter(unknown(other))
    swapped = min((ours - theirs).total(), (theirs - ours).total())
    return swapped and 2 * swapped / len("".join((text + other).split()))
