"""The probability that a rewrite keeps its source's meaning."""

import functools
import logging
import math
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from rewards.checkpoint import Checkpoint
from rewards.errors import RewardError, Unreadable
from rewards.metric import Metric, Pair, best_match
from rewards.metrics.style import class_names, label_index
from rewards.passages import passages
from rewards.words import is_foreign, word_changes

DEFAULT_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
REMEMBERED = 50_000  # Sentence pairs. PPO and checking meet the same ones again and again.

log = logging.getLogger(__name__)


class Weights(NamedTuple):
    """How the model's log-odds of entailment and the words make one score. A scorer has its own, in its config."""

    bias: float = 1.5  # So that a little over 95% of the bundled sample's references score over 0.5.
    backward: float = 0.5  # The share for the rewrite's entailing its source, which sees what was lost.
    lost: float = 1.5  # Times the log of 1 + the content words lost.
    added: float = 1.5
    critical: float = 2.0  # For each negation, hedge or number that came or went.
    dropped: float = 1.0  # If a content word went with nothing in its place.

    def directions(self, source: str, rewrite: str) -> list[tuple[Pair, float]]:
        """Each (premise, hypothesis) for the model, and its share of the log-odds."""
        both = [((source, rewrite), 1 - self.backward), ((rewrite, source), self.backward)]
        return [(pair, share) for pair, share in both if share]

    def offset(self, source: str, rewrite: str) -> float:
        """What is added to the model's log-odds."""
        lost, added, critical, dropped = word_changes(source, rewrite)
        reworded = self.lost * math.log1p(lost) + self.added * math.log1p(added)
        return self.bias - reworded - self.critical * critical - self.dropped * dropped


# Without word lists, only numbers can be compared.
ANY_LANGUAGE = Weights(bias=0, lost=0, added=0, dropped=0)


def faithfulness(
    model: str = DEFAULT_MODEL,
    label: str | int = "entailment",
    language: Literal["english", "any"] = "english",
    **runtime: Any,
) -> Metric:
    """Probability that the completion keeps the source's meaning, in the sentence where it does so least."""
    checkpoint = Checkpoint(model, **runtime)
    memo: OrderedDict[Pair, float] = OrderedDict()

    def entailed() -> int:
        return entailment_index(class_names(checkpoint), label, model)

    @functools.cache
    def warn_once() -> None:
        log.warning("faithfulness reads English. Sentences in another language score 0 if they are changed.")

    def probabilities(pairs: list[Pair]) -> list[float]:
        own = getattr(checkpoint.config, "faithfulness", {})
        weights = Weights(**own) if language == "english" else ANY_LANGUAGE._replace(**own)
        total = entailment(checkpoint, entailed(), weights, pairs) + [weights.offset(*pair) for pair in pairs]
        values = np.exp(-np.logaddexp(0, -total))
        if language == "english" and any(foreign := [is_foreign(old) for old, _ in pairs]):
            warn_once()
            values[foreign] = 0
        return values.tolist()

    def score(pairs: list[Pair]) -> list[float]:
        if language == "english":
            require_english(source for source, _ in pairs)
        rows = [changed_sentences(*pair) for pair in pairs]
        needed = dict.fromkeys(pair for row in rows for pair in row)
        known = {pair: memo.pop(pair) for pair in needed if pair in memo}
        if new := [pair for pair in needed if pair not in known]:
            known |= zip(new, probabilities(new), strict=True)
        memo.update(known)
        while len(memo) > REMEMBERED:
            memo.popitem(last=False)
        return [min((known[pair] for pair in row), default=1.0) for row in rows]

    return best_match("sources", score, aspect="meaning", bounds=(0, 1), model=model, verify=entailed)


def require_english(sources: Iterable[str]) -> None:
    if is_foreign(" ".join(dict.fromkeys(sources))):
        raise Unreadable(
            "the sources do not look like English, which the default model and the word lists are for. "
            "Give the metric a multilingual entailment model, and language: any"
        )


def changed_sentences(source: str, rewrite: str) -> list[Pair]:
    """The aligned sentences that differ in more than their spacing."""
    pairs = ((" ".join(old.split()), " ".join(new.split())) for old, new in passages(source, rewrite))
    return [(old, new) for old, new in pairs if old != new]


def entailment_index(names: Sequence[str], label: str | int, model: str) -> int:
    if len(names) < 2:
        raise RewardError(f"{model} has one output, and is not an entailment model such as {DEFAULT_MODEL}")
    return label_index(label, names)


def entailment(checkpoint: Checkpoint, entailed: int, weights: Weights, pairs: list[Pair]) -> np.ndarray:
    """The model's log-odds for each (source, rewrite), over the directions that the weights ask for."""
    from rewards.neural.heads import class_logits

    asked = [part for pair in pairs for part in weights.directions(*pair)]
    logits = class_logits(checkpoint, [pair for pair, _ in asked])
    log_odds = logits[:, entailed] - np.logaddexp.reduce(np.delete(logits, entailed, axis=1), axis=1)
    return (log_odds * [share for _, share in asked]).reshape(len(pairs), -1).sum(1)
