"""Where words and sentences end."""

import re

# Scripts written without spaces, as ranges for a regular expression: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
_UNSPACED_LETTER = re.compile(f"[{UNSPACED}]")
# With the vowel and tone marks that Thai, Lao and kana attach to a letter, or a full-width punctuation mark.
_UNSPACED_WORD = re.compile(
    f"[{UNSPACED}][\u0e31\u0e34-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb4-\u0ebc\u0ec8-\u0ece\u3099\u309a]*"
    "|[\u3001-\u303f\uff01-\uff0f\uff1a-\uff20]"
)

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


def spaced(text: str) -> str:
    """The text with spaces around each character of a script that has none. Any other text is unchanged."""
    return _UNSPACED_WORD.sub(r" \g<0> ", text) if _UNSPACED_LETTER.search(text) else text


def words(text: str) -> list[str]:
    """Split at spaces, and in Chinese, Japanese or Thai into characters, as their usual BLEU does."""
    return spaced(text).split()


def sentence_ends(text: str, start: int, end: int) -> list[int]:
    # Not a full segmenter: one missed end only moves a cut to another sentence, and those are far slower.
    ends = (match.end() for match in _POSSIBLE_END.finditer(text, start, end))
    return [*(e for e in ends if e < end and not _ABBREVIATION.search(text, max(e - _LONGEST_ABBREVIATION, 0), e)), end]


def sentences(text: str) -> list[str]:
    ends = sentence_ends(text, 0, len(text))
    return [sentence for start, end in zip([0, *ends], ends, strict=False) if (sentence := text[start:end].strip())]
