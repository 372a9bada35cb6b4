"""Whether a rewrite still has the words that carry the source's content."""

import re
from typing import Literal

from rapidfuzz import process
from rapidfuzz.distance import JaroWinkler

from rewards.metric import Against, Metric, best_match

# English words that an editor may add or drop freely. Negations are not among them.
FUNCTION_WORDS = """
    a an the this that these those each every some any such other another both either
    i me my we us our you your he him his she her it its they them their one there here s
    who whom whose which what when where why how whether
    am is are was were be been being do does did done have has had having
    can could may might must shall should will would
    of in on at to for from by with about as into onto among between through during within upon per via
    than then and or but so if because since while although though however therefore thus also very too just
"""
# Reached by "model" and "models", or "graf" and "graph".
ALIKE = 0.84
# These match only themselves, or "note" would stand for "not".
NEGATIONS = {"no", "not", "nor", "none", "never", "neither", "without"}
_WORD = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)*\b|[^\W_]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_NEGATION = re.compile(r"(?:\b(?:ca|wo))?n['’]t\b|\bcannot\b")


def content_words(
    against: Against = "sources",
    output: Literal["recall", "precision", "f1"] = "f1",
    ignore: tuple[str, ...] | None = None,
) -> Metric:
    """Overlap of content words, whatever their order, inflection or small slips of spelling."""
    skipped = set(FUNCTION_WORDS.split()) if ignore is None else {word.casefold() for word in ignore}

    def score(*texts: str) -> float:
        had, has = (_words(text) - skipped for text in texts)
        recall, precision = _share_found(had, has), _share_found(has, had)
        f1 = 2 * recall * precision / (recall + precision or 1)
        return {"recall": recall, "precision": precision, "f1": f1}[output]

    return best_match(against, lambda pairs: [score(*pair) for pair in pairs], bounds=(0, 1))


def _words(text: str) -> set[str]:
    return set(_WORD.findall(_NEGATION.sub(" not", _THOUSANDS.sub("", text.casefold()))))


def _share_found(words: set[str], among: set[str]) -> float:
    # Only with the same first letter, or "possible" would stand for "impossible".
    by_initial: dict[str, list[str]] = {}
    for word in filter(str.isalpha, among - NEGATIONS):
        by_initial.setdefault(word[0], []).append(word)

    def respelt(word: str) -> bool:
        near = process.extractOne(word, by_initial.get(word[0], []), scorer=JaroWinkler.similarity, score_cutoff=ALIKE)
        return word.isalpha() and word not in NEGATIONS and near is not None

    return 1 - sum(not respelt(word) for word in words - among) / max(len(words), 1)
