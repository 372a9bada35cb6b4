"""Keep a rewrite's good edits, and undo those that break a limit on meaning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rewards.edits import Edit, align, apply, is_respelling, tokens
from rewards.errors import RewardError, Unreadable
from rewards.metric import Metric, Pair
from rewards.passages import passages

MARGIN = 0.9  # How far from the limit to the best score a mended sentence must get: 0.95, for a limit of 0.5.


class Checked(NamedTuple):
    """A checked rewrite. Applying `kept` to the source gives `text`, and applying both gives the plain rewrite."""

    text: str
    kept: list[Edit]
    undone: list[Edit]


@dataclass
class _Passage:
    source: str
    start: int  # In the whole source.
    kept: list[list[Edit]]  # In bundles that stand or fall together.
    undone: list[Edit]

    def text(self, without: int | None = None) -> str:
        return apply(self.source, (edit for i, bundle in enumerate(self.kept) if i != without for edit in bundle))

    def undo(self, indices: Sequence[int]) -> None:
        for index in sorted(indices, reverse=True):
            self.undone += self.kept.pop(index)


def keep_faithful(metric: Metric, limit: float, sources: Sequence[str], rewrites: Sequence[str]) -> list[Checked]:
    """Undo edits until each rewrite scores at least `limit` against its source, or is its source again.

    Only sentences that fail are examined. Each loses the edit whose undoing helps most, until it passes by a
    margin. An edit is judged among the others, so one that only works with another is not undone for failing alone.
    """
    if len(sources) != len(rewrites):
        raise RewardError(f"there are {len(sources)} sources and {len(rewrites)} rewrites")
    if not metric.higher_is_better:
        raise RewardError(f"checking needs a metric of kept meaning, and for {metric.name} lower is better")

    def scores(pairs: list[Pair]) -> np.ndarray:
        """A text that is its source always passes."""
        values = np.full(len(pairs), np.inf)
        rows = [row for row, (old, new) in enumerate(pairs) if old != new]
        values[rows] = metric(sources=[pairs[row][0] for row in rows], completions=[pairs[row][1] for row in rows])
        return values

    def scores_of_parts(pairs: list[Pair]) -> np.ndarray:
        """The metric could read the texts, so what it refuses now is a quotation in another language, which fails."""
        try:
            return scores(pairs)
        except Unreadable:
            return np.concatenate([scores_of_parts([pair]) for pair in pairs]) if pairs[1:] else np.array([-np.inf])

    # A sentence with one bad edit often has another, so what is left of it must pass with room to spare.
    goal = limit + MARGIN * (metric.bounds[1] - limit) if metric.bounds else limit
    plain = scores(list(zip(sources, rewrites, strict=True)))
    rows = [_split(source, rewrite) for source, rewrite in zip(sources, rewrites, strict=True)]
    failing = [passage for row, value in zip(rows, plain, strict=True) if value < limit for passage in row]
    bar = limit
    while failing:
        values = scores_of_parts([(passage.source, passage.text()) for passage in failing])
        failing, bar = [passage for passage, value in zip(failing, values, strict=True) if value < bar], goal
        trials = iter(scores_of_parts([(p.source, p.text(without=i)) for p in failing for i in range(len(p.kept))]))
        for passage in failing:
            tried = np.array([next(trials) for _ in passage.kept])
            # Undoing several at a time bounds the cost of a sentence that was written anew.
            count = 1 if tried.max() >= limit else max(1, len(tried) // 3)
            passage.undo(np.argsort(-tried, kind="stable")[:count].tolist())

    checked = [_joined(row) for row in rows]
    # The whole may align differently from its parts, and another metric may not go by its worst sentence.
    values = scores_of_parts(
        [(old, row.text if value < limit else old) for old, row, value in zip(sources, checked, plain, strict=True)]
    )
    return [
        row if value >= limit else Checked(source, [], sorted(row.kept + row.undone))
        for source, row, value in zip(sources, checked, values, strict=True)
    ]


def _split(source: str, rewrite: str) -> list[_Passage]:
    found, start = [], 0
    for old, new in passages(source, rewrite):
        found.append(_Passage(old, start, _bundles(old, align(old, new)), []))
        start += len(old)
    return found


def _bundles(source: str, edits: list[Edit]) -> list[list[Edit]]:
    """Join rewordings that are a word apart or less: half of a new phrase is seldom a sentence."""
    bundles: list[list[Edit]] = []
    phrase: list[Edit] = []
    for edit in edits:
        if all(is_respelling(_letters(source[start:end]), _letters(text)) for start, end, text in edit.spans):
            bundles.append([edit])
        elif phrase and len(tokens(source[phrase[-1].end : edit.start])) <= 1:
            phrase.append(edit)
        else:
            bundles.append(phrase := [edit])
    return bundles


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def _joined(row: list[_Passage]) -> Checked:
    kept = [edit.shifted(passage.start) for passage in row for bundle in passage.kept for edit in bundle]
    undone = [edit.shifted(passage.start) for passage in row for edit in passage.undone]
    return Checked("".join(passage.text() for passage in row), sorted(kept), sorted(undone))
