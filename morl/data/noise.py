"""Random changes to a text's words. The rules are for English."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from random import Random

from morl.errors import MorlError

Words = list[str]
Change = Callable[[Words, int, Random], Words | None]
"""What takes the place of the word at an index, or None if the change does not apply there."""

_PARTS = re.compile(r"(\W*)(.*?)(\W*)", re.DOTALL)
_ARTICLES = ("a", "an", "the")
_PREPOSITIONS = ("in", "on", "at", "of", "for", "to", "with", "by", "from", "about")
_COUNTERS = {"these", "those", "many", "several", "two", "three", "some", "all", "each", "every", "this", *_ARTICLES}
_SUBJECTS = {"it", "he", "she", "we", "they", "i", "you", "which", "who"}
_VERBS = {"is": "are", "was": "were", "has": "have", "does": "do"}
_VERBS |= {plural: singular for singular, plural in _VERBS.items()}
_CLOSED = {*_PREPOSITIONS, *_COUNTERS, *_SUBJECTS, *_VERBS, "and", "but", "not", "that", "can", "will", "had", "also"}


def count_for(words: Sequence[str], rate: float) -> int:
    return max(1, round(rate * len(words)))


def changed(text: str, change: Change, rate: float, random: Random) -> str:
    """Apply `change` at `rate` of the words, or at as many as allow it."""
    words = text.split()
    parts, left = [[word] for word in words], count_for(words, rate)
    for index in random.sample(range(len(words)), len(words)):
        if left and (new := change(words, index, random)) is not None:
            parts[index], left = new, left - 1
    return " ".join(word for part in parts for word in part) or text


def swapped(text: str, rate: float, random: Random) -> str:
    words = text.split()
    for index in random.sample(range(1, len(words)), min(count_for(words, rate), max(len(words) - 1, 0))):
        words[index - 1], words[index] = words[index], words[index - 1]
    return " ".join(words)


def bare(word: str) -> str:
    """Without its punctuation, in lower case."""
    match = _PARTS.fullmatch(word)
    return match[2].lower() if match else word


def instead(word: str, new: str) -> Words:
    """`new` with the punctuation and the capital of `word`."""
    match = _PARTS.fullmatch(word)
    assert match
    return (match[1] + (new[:1].upper() + new[1:] if match[2][:1].isupper() else new) + match[3]).split()


def delete(words: Words, index: int, _: Random) -> Words | None:
    return [] if words[index].isalpha() else None


def split(words: Words, index: int, random: Random) -> Words | None:
    if len(word := words[index]) < 4 or not word.isalpha():
        return None
    cut = random.randrange(2, len(word) - 1)
    return [word[:cut], word[cut:]]


def spelling(words: Words, index: int, random: Random) -> Words | None:
    if len(word := bare(words[index])) < 4 or not word.isalpha():
        return None
    at = random.randrange(1, len(word) - 1)
    before, letter, following, after = word[:at], word[at], word[at + 1], word[at + 2 :]
    slips = {following, letter * 2 + following, following + letter}
    slips |= {vowel + following for vowel in "aeiou" if letter in "aeiou"}
    return instead(words[index], before + random.choice(sorted(slips - {letter + following})) + after)


def learner(words: Words, index: int, random: Random) -> Words | None:
    """A fault of articles, prepositions, agreement or number."""
    word, previous = bare(words[index]), bare(words[index - 1]) if index else ""
    for kind in (_ARTICLES, _PREPOSITIONS):
        if word in kind:
            dropped = words[index].islower() and words[index].isalpha() and random.random() < 0.5
            return [] if dropped else instead(words[index], random.choice([other for other in kind if other != word]))
    if word in _VERBS:
        return instead(words[index], _VERBS[word])
    if word in _CLOSED or len(word) < 4 or not word.isalpha() or word.endswith(("ed", "ing", "ly", "ss", "us", "is")):
        return None
    if previous in _COUNTERS | _SUBJECTS:
        other = re.sub("ies$", "y", word).removesuffix("s") if word.endswith("s") else f"{word}s"
        return instead(words[index], other)
    return ["the", words[index]] if previous in _PREPOSITIONS else None


def synonym(synonyms: Mapping[str, Sequence[str]], words: Words, index: int, random: Random) -> Words | None:
    word = bare(words[index])
    others = synonyms.get(word) if len(word) > 2 and word not in _CLOSED else None
    return instead(words[index], random.choice(others)) if others else None


def wordnet_files(folder: str) -> list[Path]:
    files = [Path(folder).expanduser() / f"data.{kind}" for kind in ("noun", "verb", "adj", "adv")]
    if missing := [file for file in files if not file.is_file()]:
        raise MorlError(
            f"synonym needs WordNet, and there is no {missing[0]}. Install it (Debian: apt install wordnet-base), "
            "or set sft.augment.wordnet to its dict folder"
        )
    return files


def read_wordnet(folder: str) -> dict[str, list[str]]:
    """Each word's synonyms. A line of WordNet has an offset, two codes, a count, then word and id by turns."""
    found: dict[str, set[str]] = defaultdict(set)
    for file in wordnet_files(folder):
        for fields in (line.split() for line in file.read_text(encoding="utf-8").splitlines() if line[:1].isdigit()):
            sense = {word.partition("(")[0].replace("_", " ") for word in fields[4 : 4 + 2 * int(fields[3], 16) : 2]}
            for word in filter(str.islower, sense):
                found[word] |= set(filter(str.islower, sense - {word}))
    return {word: sorted(others) for word, others in found.items()}
