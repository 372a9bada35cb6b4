"""Metrics that count shared words and characters, and need no model."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import BLEU, CHRF

from rewards.metric import Against, Batch, Metric, Pair, best_match, comparands, refuse_longer
from rewards.sentences import spaced, words

LONGEST_EDITED = 100_000  # Words or characters. Edit distance takes quadratic time.


def bleu(
    against: Against = "sources",
    lowercase: bool = False,
    tokenize: Literal["13a", "intl", "char", "zh", "none"] = "13a",
) -> Metric:
    """BLEU, by sacreBLEU."""
    settings: dict[str, Any] = {"lowercase": lowercase, "tokenize": tokenize, "force": True}
    # sacreBLEU's own defaults: a short sentence is scored on the n-gram orders that it has.
    return _sacrebleu(
        against, BLEU(**settings, effective_order=True), BLEU(**settings), str if tokenize == "none" else spaced
    )


def chrf(
    against: Against = "sources", word_order: Annotated[int, Field(ge=0, le=10)] = 2, lowercase: bool = False
) -> Metric:
    """Character n-gram F-score, by sacreBLEU: chrF++, or plain chrF with word_order 0."""
    scorer = CHRF(word_order=word_order, lowercase=lowercase)
    return _sacrebleu(against, scorer, scorer, spaced)


def exact_match(against: Against = "sources") -> Metric:
    """1 if the texts are equal apart from spacing. Against the sources, this is the copy rate."""

    def score(pairs: list[Pair]) -> list[bool]:
        return [words(a) == words(b) for a, b in pairs]

    return best_match(against, score, bounds=(0, 1), binary=True, aspect="edits", neutral=against == "sources")


def edit_distance(against: Against = "sources", unit: Literal["words", "characters"] = "words") -> Metric:
    """Levenshtein distance, as a share of the longer text."""
    units = words if unit == "words" else str.strip

    def score(pairs: list[Pair]) -> list[float]:
        split = [(units(a), units(b)) for a, b in pairs]
        refuse_longer(LONGEST_EDITED, unit, split)
        return [Levenshtein.normalized_distance(a, b) for a, b in split]

    return best_match(against, score, False, bounds=(0, 1), aspect="edits", neutral=against == "sources")


def length_ratio(against: Against = "sources") -> Metric:
    """Words in the completion over words in the source. Meant for a limit, not a weight."""

    def measure(batch: Batch) -> list[float]:
        return [
            len(words(text)) / max(1, sum(len(words(other)) for other in others) / len(others))
            for text, others in zip(batch["completions"], comparands(batch, against), strict=True)
        ]

    return Metric(measure, {"completions", against}, bounds=(0, math.inf), aspect="length", neutral=True)


def repetition(n: Annotated[int, Field(gt=0, le=100)] = 2) -> Metric:
    """Share of the completion's word n-grams that are repeats beyond those in the source."""

    def share(source: str, completion: str) -> float:
        allowed, found = ngrams(_bare_words(source), n), ngrams(_bare_words(completion), n)
        repeats = sum(max(0, count - max(1, allowed[gram])) for gram, count in found.items())
        return repeats / max(1, found.total())

    return best_match("sources", lambda pairs: [share(*p) for p in pairs], higher_is_better=False, bounds=(0, 1))


def ngrams(words: Sequence[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[start:] for start in range(n)), strict=False))


def _bare_words(text: str) -> list[str]:
    """Case and adjoining punctuation must not hide a repeat. Lone marks can repeat too."""
    return [word.strip(".,;:!?\"'()") or word for word in words(text.lower())]


def _sacrebleu(against: Against, sentence: Any, corpus: Any, prepare: Callable[[str], str]) -> Metric:
    # The only use of sacreBLEU's private methods: it has no public access to segment statistics, and its own bootstrap
    # calls these. A test compares the results with its public scores.
    def measure(batch: Batch) -> list[list[float]]:
        rows = [tuple(others) for others in comparands(batch, against)]
        by_others: dict[tuple[str, ...], dict[str, list[float]]] = {others: {} for others in rows}
        for text, others in zip(batch["completions"], rows, strict=True):
            by_others[others][text] = []
        for others, scored in by_others.items():
            (prepared,) = corpus._cache_references([[prepare(other)] for other in others])
            for text in scored:
                counts = corpus._compute_segment_statistics(corpus._preprocess_segment(prepare(text)), prepared)
                scored[text] = [min(100, sentence._compute_score_from_stats(counts).score), *counts]
        return [by_others[o][text] for text, o in zip(batch["completions"], rows, strict=True)]

    def pool(statistics: np.ndarray) -> float:
        return min(100.0, corpus._compute_score_from_stats(statistics.sum(0)[1:].tolist()).score)

    return Metric(measure, {"completions", against}, pool=pool, aspect="meaning")
