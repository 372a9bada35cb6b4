"""Where sentences end."""

import re

_CLOSERS = "\"'”’»)]"
# A sentence can end at a stop before a space, at a CJK stop, or before a blank line.
_POSSIBLE_END = re.compile(
    rf"[.!?…؟।][{re.escape(_CLOSERS)}]{{0,3}}(?=\s)|[。！？]++[」』）”]*+|\S(?=[^\S\n]*+\n[^\S\n]*+\n)"
)
_ABBREVIATION = re.compile(
    r"(?<![\w'’])(?:[A-Z]|[a-z]\.[a-z]|Mrs?|Ms|Dr|Prof|St|Jr|Sr|Mt|Nos?|al|cf|vs|pp?|approx|resp"
    r"|(?i:figs?|eqn?s?|sec|tab|vol|ch))\.$"
)
_LONGEST_ABBREVIATION = 8


def sentence_ends(text: str, start: int, end: int) -> list[int]:
    # Not a full segmenter: one missed end only moves a cut to another sentence, and those are far slower.
    ends = (match.end() for match in _POSSIBLE_END.finditer(text, start, end))
    return [*(e for e in ends if e < end and not _ABBREVIATION.search(text, max(e - _LONGEST_ABBREVIATION, 0), e)), end]


def sentences(text: str) -> list[str]:
    ends = sentence_ends(text, 0, len(text))
    return [sentence for start, end in zip([0, *ends], ends, strict=False) if (sentence := text[start:end].strip())]
