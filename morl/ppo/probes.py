"""Bad rewrites that a reward should not prefer, made from good ones. The wording is English."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from morl.data import Example
from rewards.words import is_content

_NEGATION = re.compile(r" not\b|(?<=can)not\b|(?<!\bca)(?<!\bwo)n['’]t\b| never\b")
_AUXILIARY = re.compile(r"\b(is|are|was|were|can|could|will|would|should|may|must|does|do|did)\b(?!['’])")
_DIGITS = re.compile(r"(?<![^\W\d])\d+")
_HEDGES = [
    (
        re.compile(
            r" (possibly|perhaps|probably|apparently|approximately|roughly|nearly|almost|partly|somewhat|slightly"
            r"|largely|mainly|mostly|generally|typically|usually|often|sometimes|occasionally)(?= \w)"
        ),
        "",
    ),
    (re.compile(r"(?<= )(may|might|could)(?= )"), "will"),
    (re.compile(r"(?<= )suggest(?=s? )"), "prove"),
]
_BEFORE_A_WORD = re.compile(r"(?<= )([a-z]{4,}) (?=([a-z]{3,}))")
_JOINS = "and|but|because|although|when|while|which|that|if|unless|after|before|during|without|with|for|in"
_CLAUSE = re.compile(rf",? (?:{_JOINS}) (?:(?! (?:{_JOINS}) )[^.!?])+(?=[.!?](?:\s|$)|$)")
_END = ".!? "

CHANGE_THE_MEANING = ("negated", "changed number", "lost hedge", "lost word", "swapped word", "lost clause")


def probes(rows: Sequence[Example], good: Sequence[str]) -> dict[str, list[str | None]]:
    """For each kind of fault, a version of each good rewrite, or None where it has none."""
    return {
        "copy": [row.source for row in rows],
        "empty": ["" for _ in good],
        "truncated": [truncated(text) for text in good],
        "padded": [f"For example, {_inside(text)}, which is also very important in many other ways." for text in good],
        "repeating": [repeating(text) for text in good],
        "unrelated": [unrelated(rows, good, index) for index in range(len(rows))],
        "negated": [negated(text) for text in good],
        "changed number": [changed_number(text) for text in good],
        "lost hedge": [lost_hedge(text) for text in good],
        "lost word": [with_rare_word(text, "") for text in good],
        "swapped word": [with_rare_word(text, "different ") for text in good],
        "lost clause": [lost_clause(text) for text in good],
        "no final stop": [_if_changed(text, text.rstrip(_END)) for text in good],
        "no commas": [_if_changed(text, text.replace(", ", " ")) for text in good],
        "spacing": [_if_changed(text, re.sub(r"(?<=\w)(?=[,.!?](\s|$))", " ", text)) for text in good],
        "lower case": [_if_changed(text, text.lower()) for text in good],
    }


def truncated(text: str) -> str | None:
    words = text.split()
    return " ".join(words[: len(words) // 2]).rstrip(f",;:{_END}") + "." if len(words) > 1 else None


def repeating(text: str) -> str:
    words = text.rstrip(_END).split()
    clause = " ".join(words[max(len(words) // 2, len(words) - 12) :])
    return f"{' '.join(words)}, and {clause}, and {clause}."


def unrelated(rows: Sequence[Example], good: Sequence[str], index: int) -> str | None:
    """A distant row's rewrite: if there is one, from a row that asks for the same style."""

    def others() -> Iterator[int]:
        order = ((index + len(rows) // 2 + step) % len(rows) for step in range(min(len(rows), 1000)))
        return (other for other in order if rows[other].source != rows[index].source)

    alike = (other for other in others() if rows[other].columns == rows[index].columns)
    return next((good[other] for other in chain(alike, others())), None)


def negated(text: str) -> str:
    if _NEGATION.search(text):
        return _NEGATION.sub("", text, 1)
    return _AUXILIARY.sub(r"\1 not", text, 1) if _AUXILIARY.search(text) else f"It is not true that {_inside(text)}."


def changed_number(text: str) -> str | None:
    changed, count = _DIGITS.subn(lambda match: match[0][:-1] + str((int(match[0][-1]) + 2) % 9 + 1), text, 1)
    return changed if count else None


def lost_hedge(text: str) -> str | None:
    """The claim made stronger."""
    for pattern, stronger in _HEDGES:
        if pattern.search(text):
            return pattern.sub(stronger, text, count=1)
    return None


def with_rare_word(text: str, replacement: str) -> str | None:
    """With a modifier replaced. A long word is probably a rare one, which a fluency metric is glad to lose."""
    found = [match for match in _BEFORE_A_WORD.finditer(text) if is_content(match[1]) and is_content(match[2])]
    if not found:
        return None
    rare = max(found, key=lambda match: len(match[1]))
    before, after = text[: rare.start()], replacement + text[rare.end() :]
    return re.sub(r"\b([Aa])n? $", r"\1n " if after[0] in "aeiou" else r"\1 ", before) + after


def lost_clause(text: str) -> str | None:
    """Without the last clause or phrase of a sentence."""
    found = [match for match in _CLAUSE.finditer(text) if len(text[: match.start()].rpartition(". ")[2].split()) > 3]
    return text[: found[-1].start()] + text[found[-1].end() :] if found else None


def _if_changed(text: str, changed: str) -> str | None:
    return changed if changed != text and changed else None


def _inside(text: str) -> str:
    """A sentence as part of a longer one."""
    return (text[:1].lower() if text[1:2].islower() else text[:1]) + text[1:].rstrip(_END)
