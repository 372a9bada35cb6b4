"""Metrics that judge the edits made to a source against the edits that its references make."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from rewards.metric import Batch, Metric
from rewards.overlap import ngrams

Words = list[str]
Tokenize = Literal["13a", "none"]

ORDERS = (1, 2, 3, 4)


def sari(lowercase: bool = True, tokenize: Tokenize = "13a") -> Metric:
    """SARI as EASSE defines it: mean F1 of the n-grams added, kept and deleted."""
    return _edit_metric(_sari_row, _sari_score, lowercase, tokenize)


def gleu(lowercase: bool = False, tokenize: Tokenize = "none") -> Metric:
    """GLEU as JFLEG defines it: n-gram precision that also penalises faults left uncorrected."""
    return _edit_metric(_gleu_row, _gleu_score, lowercase, tokenize)


def _edit_metric(
    row: Callable[[Words, Words, list[Words]], list[float]],
    score: Callable[[Sequence[float]], float],
    lowercase: bool,
    tokenize: Tokenize,
) -> Metric:
    words = partial(_words, lowercase=lowercase, tokenizer=Tokenizer13a() if tokenize == "13a" else str)

    def measure(batch: Batch) -> list[list[float]]:
        rows = zip(batch["sources"], batch["completions"], batch["references"], strict=True)
        return [row(words(source), words(text), [words(r) for r in refs]) for source, text, refs in rows]

    def pool(statistics: np.ndarray) -> float:
        return score(statistics.sum(0)[1:].tolist())

    return Metric(measure, {"sources", "completions", "references"}, pool=pool)


def _words(text: str, lowercase: bool, tokenizer: Callable[[str], str]) -> Words:
    return tokenizer(text.lower() if lowercase else text).split()


def _sari_row(source: Words, output: Words, references: list[Words]) -> list[float]:
    """The row's score, then (agreed, made, wanted) for each order and each of add, keep and delete."""
    counts: list[float] = []
    for n in ORDERS:
        wanted = sum((ngrams(reference, n) for reference in references), Counter())
        # The references vote, so the source and the output count once for each of them.
        had, made = (
            Counter({gram: count * len(references) for gram, count in ngrams(words, n).items()})
            for words in (source, output)
        )
        added = Counter(made.keys() - had.keys()), Counter(wanted.keys() - had.keys())
        for ours, theirs in (added, (had & made, had & wanted), (had - made, had - wanted)):
            counts += [(ours & theirs).total(), ours.total(), theirs.total()]
    # By the formula a blank earns credit for its deletions. As a reward it must earn nothing.
    return [_sari_score(counts) if output else 0.0, *counts]


def _sari_score(counts: Sequence[float]) -> float:
    triples = zip(counts[::3], counts[1::3], counts[2::3], strict=True)
    f1 = [2 * agreed / (made + wanted) if agreed else 0.0 for agreed, made, wanted in triples]
    return 100 * sum(f1) / len(f1)


def _gleu_row(source: Words, output: Words, references: list[Words]) -> list[float]:
    """The row's score, then both lengths and (matched, possible) for each order.

    JFLEG's script averages 500 corpus scores, each with one reference drawn for every row. Taking
    each row's expected counts in place of draws agrees with it, and needs no seed or row order.
    """
    grams = [(ngrams(source, n), ngrams(output, n)) for n in ORDERS]
    rows = []
    for reference in references:
        counts = [len(output), len(reference)]
        for n, (had, made) in zip(ORDERS, grams, strict=True):
            wanted = ngrams(reference, n)
            uncorrected = sum(count for gram, count in (made & had).items() if gram not in wanted)
            counts += [max(0, (made & wanted).total() - uncorrected), made.total()]
        # One sentence often has no match at some order; JFLEG's sentence scores count that as one.
        rows.append([_gleu_score([max(1, count) for count in counts]) if output else 0.0, *counts])
    return np.mean(rows, axis=0).tolist()


def _gleu_score(counts: Sequence[float]) -> float:
    if not all(counts):
        return 0.0
    length, reference_length, *orders = counts
    precision = sum(math.log(hit / total) for hit, total in zip(orders[::2], orders[1::2], strict=True))
    return 100 * math.exp(min(0, 1 - reference_length / length) + precision / len(ORDERS))
