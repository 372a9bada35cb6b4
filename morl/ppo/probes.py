"""Bad rewrites that a reward should not prefer, made from good ones. The wording is English."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from morl.data import Example

_NEGATION = re.compile(r" not\b|(?<=can)not\b|(?<!\bca)(?<!\bwo)n['’]t\b| never\b")
_AUXILIARY = re.compile(r"\b(is|are|was|were|can|could|will|would|should|may|must|does|do|did)\b(?!['’])")
_DIGITS = re.compile(r"(?<![^\W\d])\d+")
_END = ".!? "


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


def _inside(text: str) -> str:
    """A sentence as part of a longer one."""
    return (text[:1].lower() if text[1:2].islower() else text[:1]) + text[1:].rstrip(_END)
