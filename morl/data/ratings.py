"""From raters' scores to labelled texts, by the rules of "Doolittle"."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import pvariance

from morl.data.columns import fold
from morl.data.example import Example
from morl.errors import MorlError

COLUMNS = ("rater", "task", "score", "seconds")


@dataclass(frozen=True)
class Rules:
    seconds: float = 500
    """A task must take longer than this."""
    variance: float = 0.1
    """Its scores must vary more than this."""
    gap: float = 6
    """Its distances from the gold scores must sum to less than this."""
    threshold: float = 2
    """The highest informal score."""


def number(row: Example, column: str) -> float:
    """A decimal comma is read as a point, except where it may separate thousands."""
    text = str(row.columns[column]).strip()
    whole, comma, part = text.partition(",")
    try:
        value = float(f"{whole}.{part}" if comma and len(part) != 3 else text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise MorlError(f"{row.origin}: '{column}' must be a plain number, but is {text[:40]!r}.")
    return value


def gold(row: Example) -> float | None:
    """A test item's true score."""
    name = next((name for name in row.columns if fold(name) == "gold"), "")
    return None if row.columns.get(name) is None or not str(row.columns[name]).strip() else number(row, name)


def faults(task: Sequence[Example], rules: Rules) -> list[str]:
    """Why one rater's work on one task is rejected, if it is."""
    if len(times := {number(row, "seconds") for row in task}) > 1:
        raise MorlError(f"{task[0].origin}: 'seconds' is the time of the whole task, and differs between its rows.")
    gap = sum(abs(number(row, "score") - true) for row in task if (true := gold(row)) is not None)
    passed = {
        "too fast": times.pop() > rules.seconds,
        "too uniform": pvariance([number(row, "score") for row in task]) > rules.variance,
        "far from gold": gap < rules.gap,
    }
    return [fault for fault, fine in passed.items() if not fine]


def label(scores: Sequence[float], threshold: float) -> str:
    if len(scores) < 2:
        return "too few ratings"
    if 0 in scores:
        return "incomplete"
    return "informal" if max(scores) <= threshold else "formal" if min(scores) > threshold else "disputed"


def kappa(pairs: Sequence[tuple[Hashable, Hashable]]) -> float:
    """Cohen's. It is not a number if there are no pairs, or only one value is ever given."""
    firsts, seconds = Counter(first for first, _ in pairs), Counter(second for _, second in pairs)
    chance, agreed = sum(count * seconds[value] for value, count in firsts.items()), sum(a == b for a, b in pairs)
    return (agreed * len(pairs) - chance) / (len(pairs) ** 2 - chance) if len(pairs) ** 2 > chance else math.nan


@dataclass
class Corpus:
    rejected: dict[tuple[str, str], list[str]]
    """The faults of each (rater, task)."""
    tasks: Counter[str]
    """How many each rater did."""
    scores: dict[str, list[float]]
    """Of each text that is not gold, from accepted tasks, in the order of the file."""

    @classmethod
    def of(cls, rows: Iterable[Example], rules: Rules) -> "Corpus":
        tasks: dict[tuple[str, str], list[Example]] = defaultdict(list)
        for row in rows:
            tasks[str(row.columns["rater"]).strip(), str(row.columns["task"]).strip()].append(row)
        rejected = {key: found for key, task in tasks.items() if (found := faults(task, rules))}
        scores: dict[str, dict[str, float]] = defaultdict(dict)
        for (rater, name), task in tasks.items():
            for row in (row for row in task if gold(row) is None):
                given = scores[row.source.strip()]
                if (rater, name) not in rejected:  # A rater who met a text twice still has one vote.
                    given.setdefault(rater, number(row, "score"))
        return cls(rejected, Counter(rater for rater, _ in tasks), {t: list(s.values()) for t, s in scores.items()})

    def blocked(self) -> list[str]:
        """Raters with over six tasks, more than half of them rejected."""
        failures = Counter(rater for rater, _ in self.rejected)
        return [rater for rater, count in self.tasks.items() if count > 6 and failures[rater] > count / 2]
