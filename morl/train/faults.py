"""Examples of kept and changed meaning, made from pairs with no labels.

A reference's own edits keep the meaning, by the task's standard. The same text with one made fault does not.
"""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

from rewards.edits import align, apply, is_respelling
from rewards.metric import Pair
from rewards.metrics.faithfulness import changed_sentences
from rewards.words import HEDGES, NEGATIONS, NUMBERS, is_content, word_changes

ROUNDS = 4  # The most times that one sentence is used.

_WORD = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+(?:['’-][^\W\d_]+)*")
_AUXILIARY = re.compile(r"\b(is|are|was|were|did|has|have|had|could|may|might|will|would|should|must)\b(?! not)")
_CLAUSE = re.compile(r"(?:,| (?:and|but|because|while|when|if|which|in|at|with|for|during|after|before|by)) [^,.;!?]+")
_QUALIFIER = re.compile(r"\w{3,}ly|all|most|some|many|few|several|every|each|still|already|even|long|first|more|less")
# Any word of a row changes the meaning when it takes another's place.
_CONTRASTS = [
    row.split()
    for row in (
        "all some most few",
        "always often sometimes rarely never",
        "may must will",
        "could should would",
        "more less",
        "before after during",
        "because although if unless",
        "with without",
        "above below",
        "higher lower",
        "larger smaller",
        "earlier later",
        "first last",
        "suggest prove",
        "suggests proves",
    )
]

Fill = Callable[[str, str], list[str]]
"""From the text before and after a gap to words that fit there."""


class LabelledPair(NamedTuple):
    source: str
    rewrite: str
    kept: bool


def edited_sentences(pairs: Iterable[Pair]) -> list[Pair]:
    """The distinct sentences that these (source, reference) pairs change, each beside its rewrite."""
    return list(dict.fromkeys(pair for row in pairs for pair in changed_sentences(*row) if all(pair)))


def drops_detail(sentences: Sequence[Pair]) -> bool:
    """Whether leaving things out is part of the task, as in simplifying: sentences lose words far more than gain."""
    growth = [changes.added - changes.lost for changes in starmap(word_changes, sentences)]
    return sum(words < -1 for words in growth) - sum(words > 1 for words in growth) > len(growth) / 5


def labelled_pairs(sentences: Sequence[Pair], faults: "Faults", most: int) -> list[LabelledPair]:
    """Up to `most` rewrites of the sentences. Each that keeps the meaning is followed by itself with one fault."""
    rng, made = faults.rng, list[LabelledPair]()
    for source, reference in (pair for _ in range(ROUNDS) for pair in rng.sample(sentences, len(sentences))):
        if len(made) >= most:
            break
        # A policy often makes only some of the edits, and checking leaves only some.
        edits = align(source, reference)
        some = rng.sample(edits, rng.randint(1, len(edits))) if rng.random() < 0.5 else edits
        rewrite = apply(source, some).strip() or reference
        made.append(LabelledPair(source, rewrite, True))
        if (faulty := faults.make(source, rewrite)) and faulty not in (source, reference):
            made.append(LabelledPair(source, faulty, False))
    return made[:most]


class Faults:
    """Ways to change a sentence's meaning by one small edit. New words come from the references, so that they fit."""

    def __init__(
        self, sentences: Sequence[Pair], rng: random.Random, may_drop: bool = False, fill: Fill | None = None
    ) -> None:
        self.rng, self.fill = rng, fill
        self.after: dict[str, list[str]] = defaultdict(list)  # The content words that follow each word.
        self.new_words: dict[str, list[str]] = defaultdict(list)  # Those that edits bring in, by their ending.
        for source, reference in sentences:
            found = _WORD.findall(reference)
            for before, word in pairwise(found):
                if is_content(word.lower()):
                    self.after[before.lower()].append(word)
                    if word.islower() and not _is_in(word, source):
                        self.new_words[_ending(word)].append(word)
        self.kinds: dict[Callable[[str, str], list[str]], float] = {
            self.negation: 1,
            self.added_qualifier: 0.5,
            self.added_word: 1,
            self.swapped_word: 2,
            self.wrong_rewording: 1,
            self.contrast: 1,
            self.number: 1,
            self.exchanged_words: 0.3,
        }
        if not may_drop:
            self.kinds |= {self.lost_qualifier: 1.5, self.lost_word: 1.5, self.lost_clause: 1}

    def make(self, source: str, rewrite: str) -> str | None:
        """The rewrite with one fault, of a kind drawn from those that the sentence allows."""
        if self.rng.random() < 0.5 and (text := self.plausible_word(source, rewrite)):
            return text
        options = {kind: texts for kind in self.kinds if (texts := [t for t in kind(source, rewrite) if t != rewrite])}
        if not options:
            return None
        (kind,) = self.rng.choices(list(options), [self.kinds[kind] for kind in options])
        text = re.sub(r"^[ ,]+| (?=[ ,.;])", "", self.rng.choice(options[kind]))
        return (text[:1].upper() + text[1:] if rewrite[0].isupper() else text) or None

    def plausible_word(self, source: str, text: str) -> str | None:
        """A word swapped for one that reads as well. These are the hardest faults to see, and a policy's commonest."""
        if not self.fill or not (words := [word for word in _content(source, text) if word[0].islower()]):
            return None
        word = self.rng.choice(words)
        fitting = self.fill(text[: word.start()], text[word.end() :])
        new = [
            other
            for other in fitting
            if other.islower() and is_content(other) and not _is_in(other, f"{source} {text}")
        ]
        return _put(text, word, self.rng.choice(new)) if new else None

    def negation(self, source: str, text: str) -> list[str]:
        found = [_put(text, word, "") for word in _shared(source, text) if word[0].lower() in NEGATIONS]
        return found or [_put(text, verb, f"{verb[0]} not") for verb in _AUXILIARY.finditer(text)]

    def lost_qualifier(self, source: str, text: str) -> list[str]:
        words = [word for word in _shared(source, text) if word[0] in HEDGES or _QUALIFIER.fullmatch(word[0])]
        return [_put(text, word, "") for word in words if is_content(word[0])]

    def added_qualifier(self, source: str, text: str) -> list[str]:
        extra = self.rng.choice(["always", "only", "probably", "rarely", "significantly", "sometimes", "partly"])
        return [_put(text, verb, f"{verb[0]} {extra}") for verb in _AUXILIARY.finditer(text)]

    def lost_word(self, source: str, text: str) -> list[str]:
        """One of two content words in a row, which mostly leaves a sentence."""
        return [_put(text, word, "") for word in _content(source, text) if _precedes_content(text, word)]

    def lost_clause(self, source: str, text: str) -> list[str]:
        return [_put(text, clause, "") for clause in _CLAUSE.finditer(text) if _content(source, clause[0])]

    def added_word(self, source: str, text: str) -> list[str]:
        words = _content(source, text)
        return [_put(text, w, f"{new} {w[0]}") for w in words if (new := self._fitting(source, text, w))]

    def swapped_word(self, source: str, text: str) -> list[str]:
        return [_put(text, w, new) for w in _content(source, text) if (new := self._fitting(source, text, w))]

    def wrong_rewording(self, source: str, text: str) -> list[str]:
        """Where the reference chose a new word, one that it chose elsewhere."""
        words = [word for word in _WORD.finditer(text) if is_content(word[0].lower()) and not _is_in(word[0], source)]
        drawn = [(word, self._draw(self.new_words[_ending(word[0])], source, text)) for word in words]
        return [_put(text, word, new) for word, new in drawn if new]

    def contrast(self, source: str, text: str) -> list[str]:
        words = _shared(source, text)
        return [_put(text, w, self.rng.choice(row)) for w in words for row in _CONTRASTS if w[0].lower() in row]

    def number(self, source: str, text: str) -> list[str]:
        words = _shared(source, text)
        spelt = [_put(text, word, self.rng.choice(NUMBERS[2:])) for word in words if word[0].lower() in NUMBERS[2:]]
        return spelt + [_put(text, word, str(self.rng.randrange(2, 100))) for word in words if word[0][0].isdigit()]

    def exchanged_words(self, source: str, text: str) -> list[str]:
        """Who did what to whom: the words are all there, in other places."""
        words = _content(source, text)
        return [
            _put(_put(text, second, first[0]), first, second[0])
            for first, second in zip(words, words[2:], strict=False)
            if _ending(first[0]) == _ending(second[0])
        ]

    def _fitting(self, source: str, text: str, word: re.Match[str]) -> str | None:
        before = _WORD.findall(text[: word.start()])[-1:]
        options = self.after[before[0].lower()] if before else []
        return self._draw([new for new in options if _ending(new) == _ending(word[0])], source, text)

    def _draw(self, words: list[str], source: str, text: str) -> str | None:
        drawn = self.rng.sample(words, min(3, len(words)))
        return next((word for word in drawn if not _is_in(word, f"{source} {text}")), None)


def _put(text: str, match: re.Match[str], new: str) -> str:
    return text[: match.start()] + new + text[match.end() :]


def _is_in(word: str, text: str) -> bool:
    return any(is_respelling(word.lower(), other) for other in _WORD.findall(text.lower()))


def _shared(source: str, text: str) -> list[re.Match[str]]:
    """The text's words that the source has too. Harming one of these is surely a change from the source."""
    had = set(_WORD.findall(source.lower()))
    return [word for word in _WORD.finditer(text) if word[0].lower() in had]


def _content(source: str, text: str) -> list[re.Match[str]]:
    return [word for word in _shared(source, text) if is_content(word[0].lower())]


def _precedes_content(text: str, word: re.Match[str]) -> bool:
    following = _WORD.match(text, word.end() + 1)
    return bool(following and text[word.end()] == " " and is_content(following[0].lower()))


def _ending(word: str) -> str:
    """A rough part of speech."""
    return next((ending for ending in ("ed", "ing", "ly", "s") if word.endswith(ending)), "")
