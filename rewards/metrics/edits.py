"""Metrics that judge the edits made to a source against the edits that its references make."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from rewards.metric import Batch, Metric
from rewards.metrics.overlap import ngrams
from rewards.sentences import spaced

Words = list[str]
Tokenize = Literal["13a", "none"]

ORDERS = (1, 2, 3, 4)


def sari(lowercase: bool = True, tokenize: Tokenize = "13a") -> Metric:
    """SARI as EASSE defines it: mean F1 of the n-grams added, kept and deleted."""

    def measure(batch: Batch) -> list[list[float]]:
        return [_sari_row(*row) for row in _tokenised(batch, lowercase, tokenize)]

    return _corpus_metric(measure, _sari_score)


def gleu(
    lowercase: bool = False, tokenize: Tokenize = "none", draws: Literal["expected", "seeded"] = "expected"
) -> Metric:
    """GLEU as JFLEG defines it: n-gram precision that also penalises faults left uncorrected.

    JFLEG's script averages 500 corpus scores, each with one reference drawn for every row. `expected`
    weighs a row's references equally, which is what the draws estimate. `seeded` weighs them as the
    script's seeds happen to, so it repeats published figures but depends on the order of the rows.
    """

    def measure(batch: Batch) -> list[list[float]]:
        generators = [random.Random(101 * draw) for draw in range(500 if draws == "seeded" else 0)]
        rows = []
        for source, output, references in _tokenised(batch, lowercase, tokenize):
            counts = [_gleu_counts(source, output, reference) for reference in references]
            # One sentence often has no match at some order; JFLEG's sentence scores count that as one.
            own = sum(_gleu_score([max(1, count) for count in row]) for row in counts) / len(counts)
            drawn = [counts[int(generator.random() * len(counts))] for generator in generators]
            rows.append([own if output else 0.0, *np.mean(drawn or counts, axis=0)])
        return rows

    return replace(_corpus_metric(measure, _gleu_score), whole_batch=draws == "seeded")


def _corpus_metric(measure: Callable[[Batch], list[list[float]]], score: Callable[[list[float]], float]) -> Metric:
    needs = {"sources", "completions", "references"}
    return Metric(measure, needs, aspect="edits", pool=lambda statistics: score(statistics.sum(0)[1:].tolist()))


def _tokenised(batch: Batch, lowercase: bool, tokenize: Tokenize) -> Iterator[tuple[Words, Words, list[Words]]]:
    tokenizer = Tokenizer13a() if tokenize == "13a" else str

    def words(text: str) -> Words:
        return tokenizer(spaced(text.lower() if lowercase else text)).split()

    for source, output, references in zip(batch["sources"], batch["completions"], batch["references"], strict=True):
        yield words(source), words(output), [words(reference) for reference in references]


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


def _gleu_counts(source: Words, output: Words, reference: Words) -> list[int]:
    """Both lengths, then (matched, possible) for each order."""
    counts = [len(output), len(reference)]
    for n in ORDERS:
        had, made, wanted = (ngrams(words, n) for words in (source, output, reference))
        uncorrected = sum(count for gram, count in (made & had).items() if gram not in wanted)
        counts += [max(0, (made & wanted).total() - uncorrected), made.total()]
    return counts


def _gleu_score(counts: Sequence[float]) -> float:
    if not all(counts):
        return 0.0
    length, reference_length, *orders = counts
    precision = sum(math.log(hit / total) for hit, total in zip(orders[::2], orders[1::2], strict=True))
    return 100 * math.exp(min(0, 1 - reference_length / length) + precision / len(ORDERS))
