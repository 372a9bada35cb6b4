"""Tables that are about the metrics and the styles, not about the systems."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations

import numpy as np
from scipy.stats import pearsonr, rankdata

from morl.evaluate.results import Cell, Exhibit
from morl.evaluate.statistics import Measurement, Statistics, interval
from rewards.metrics.overlap import ngrams

# Two texts are of like length if their word counts differ by at most this share of the larger.
ALIKE = 0.05


def _cell(rows: Statistics, aggregate: Callable[[Statistics], float], resamples: int, seed: int) -> Cell:
    measured = Measurement([rows], aggregate)
    return Cell(measured.value(), *(interval(measured, resamples, seed) or (None, None)))


def _correlation(rows: Statistics, ranks: bool) -> float:
    """0 if either column is constant."""
    columns = rankdata(rows, axis=0) if ranks else rows
    return float(pearsonr(*columns.T).statistic) if np.ptp(columns, axis=0).all() else 0.0


def correlations(values: Mapping[str, Sequence[float]], ratings: Sequence[float], resamples: int, seed: int) -> Exhibit:
    rows = {
        name: [
            _cell(np.column_stack([column, ratings]), partial(_correlation, ranks=ranks), resamples, seed)
            for ranks in (True, False)
        ]
        for name, column in values.items()
    }
    return Exhibit(f"Correlation with {len(ratings):,} ratings", ["Spearman", "Pearson"], rows)


def orderings(
    values: Mapping[str, Sequence[float]], lists: Sequence[Sequence[str]], resamples: int, seed: int
) -> Exhibit:
    """How often a metric is higher for a list's earlier text. `values` run through all the lists. A tie is half."""
    words = [len(text.split()) for texts in lists for text in texts]
    ends = np.cumsum([len(texts) for texts in lists])
    pairs = [list(combinations(range(end - len(texts), end), 2)) for texts, end in zip(lists, ends, strict=True)]
    alike = [[(a, b) for a, b in some if abs(words[a] - words[b]) <= ALIKE * max(words[a], words[b])] for some in pairs]

    def share(column: Sequence[float], by_list: list[list[tuple[int, int]]]) -> Cell:
        counts = [(sum(np.sign(column[a] - column[b]) + 1 for a, b in some) / 2, len(some)) for some in by_list if some]
        return (
            _cell(np.array(counts), lambda rows: rows[:, 0].sum() / rows[:, 1].sum(), resamples, seed)
            if counts
            else Cell()
        )

    rows = {
        name: [share(column, pairs), share(column, alike)] for name, column in {**values, "word count": words}.items()
    }
    headings = [f"{sum(map(len, pairs)):,} pairs", f"{sum(map(len, alike)):,} of like length"]
    return Exhibit("Share of ranked pairs that a metric puts in order", headings, rows)


def overlap(texts: Mapping[str, Sequence[str]], n: int) -> Exhibit:
    grams = {
        style: {gram for text in some for gram in ngrams(text.lower().split(), n)} for style, some in texts.items()
    }
    rows = {
        style: [Cell(len(mine & theirs) / max(len(mine | theirs), 1)) for theirs in grams.values()]
        for style, mine in grams.items()
    }
    return Exhibit(f"Share of their {'words' if n == 1 else 'word pairs'} that two styles both use", list(texts), rows)
