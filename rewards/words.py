"""What the words alone say about a change of meaning. The lists are English: any other word is a content word."""

import re
from collections import Counter
from typing import NamedTuple

from rewards.edits import align, is_respelling, tokens


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


NEGATIONS = _words("not no never none nothing nobody nowhere neither nor without")
HEDGES = _words(
    """may might could can possibly possible perhaps maybe probably probable likely unlikely apparently seemingly
    presumably arguably potentially seem seems seemed appear appears appeared suggest suggests suggested tend tends
    tended approximately roughly nearly almost partly partially somewhat slightly largely mainly mostly generally
    typically usually primarily chiefly often sometimes occasionally rarely seldom"""
)
INTENSIFIERS = _words(
    """very really quite pretty rather fairly relatively super extremely highly totally completely entirely way much far
    lot lots bit just actually basically simply literally definitely kind sort"""
)
FUNCTION_WORDS = _words(
    """a an the this that these those it its they them their we us our i me my you your he him his she her one ones
    there here who whom whose which what where when how why whether is are was were be been being am do does did done
    has have had having will would shall get gets got of to in on at by for from with as into onto about up out off
    over upon than then and or but so thus therefore hence however also too well although though even yet while
    because since if such like"""
)
NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
# The commonest words of other languages in the Latin script, less any that English text has.
_FOREIGN = _words(
    """der das und ist nicht ein eine einen zu mit sich auf für von dem des sind wir ich wird auch sehr im
    le les une est du dans que qui pas pour sur avec sont nous je ce cette elle il au aux très
    el los las una es en por con para se su muy pero lo la di che è gli della sono più não uma são os muito
    het een niet zijn ik dat voor och är att inte det som på og ikke jest nie się że ve bir bu için yang tidak ja ei"""
)

# Words that can do a negation's or a hedge's work, as when "not able" becomes "unable", or "about" "roughly".
_LIKE_NEGATION = re.compile(r"(un|non|dis|i[nmlr]|lack|fail|absen)\w*|\w+less|few|little|rarely|seldom|hardly")
_LIKE_HEDGE = re.compile(
    r"about|around|like|bit|little|pretty|kind|sort|lot|hardly|chance|(un)?able|impossible"
    r"|(look|show|hint|indicat|frequent|common)\w*"
)
_CONTRACTIONS = {"can't": "can not", "cannot": "can not", "won't": "will not", "shan't": "shall not"}
_DIGITS = {word: str(number) for number, word in enumerate(NUMBERS) if word != "one"}


class WordChanges(NamedTuple):
    """How a rewrite's words differ from its source's. Word order, spelling and inflection do not count."""

    lost: int  # Content words that are gone, replaced or not.
    added: int
    critical: int  # Negations, hedges and numbers that came or went.
    dropped: bool  # Whether an edit takes out a content word and puts nothing in its place.


def word_changes(source: str, rewrite: str) -> WordChanges:
    old, new = Counter(words(source)), Counter(words(rewrite))
    gone, come = list((old - new).elements()), list((new - old).elements())
    critical = sum(
        _unanswered(these, others, kind, like)
        for these, others in ((gone, come), (come, gone))
        for kind, like in ((NEGATIONS, _LIKE_NEGATION), (HEDGES, _LIKE_HEDGE))
    )
    lost, added = _unmatched(set(old) - set(new), come), _unmatched(set(new) - set(old), gone)
    critical += max(sum(word[0].isdigit() for word in side) for side in (lost, added))
    replacements = {*added, *(INTENSIFIERS | NEGATIONS).intersection(come)}
    dropped = bool(lost) and any(
        any(set(words(source[start:end])).intersection(lost) for start, end, _ in edit.spans)
        and all(replacements.isdisjoint(words(text)) for _, _, text in edit.spans)
        for edit in align(source, rewrite)
    )
    return WordChanges(len(lost), len(added), critical, dropped)


def is_foreign(text: str) -> bool:
    """Whether a text is plainly not English. One that is too short to tell is taken to be English."""
    letters = [char for char in text if char.isalpha()]
    found = [word for word in re.findall(r"\w+", text.lower()) if word.isalpha()]
    english = sum(word in FUNCTION_WORDS or word in NEGATIONS for word in found)
    # Latin letters end at U+024F. Fewer than a few others may be the symbols of a formula.
    if sum(char > "\u024f" for char in letters) > max(3, len(letters) / 2):
        return True
    # About four words in ten of English prose are function words.
    return sum(word in _FOREIGN for word in found) > max(1, english) or len(set(found)) > 12 * (english + 2)


def words(text: str) -> list[str]:
    """Lower-case words, with contractions spelt out and small numbers in digits."""
    found = []
    for token in tokens(text.lower().replace("’", "'")):
        token = re.sub(r"'(s|re|ve|ll|d|m)$|,", "", _CONTRACTIONS.get(token, token)).replace("n't", " not")
        found += [_DIGITS.get(word, word) for word in token.split() if word[0].isalnum()]
    return found


def is_content(word: str) -> bool:
    return word not in FUNCTION_WORDS and word not in INTENSIFIERS and word not in NEGATIONS


def _unanswered(these: list[str], others: list[str], kind: frozenset[str], like: re.Pattern[str]) -> int:
    """How many more words of this kind one side has than the other side has words that could do their work."""
    count = sum(word in kind and not any(is_respelling(word, o) for o in others if len(o) > 3) for word in these)
    return count and max(0, count - sum(word in kind or bool(like.fullmatch(word)) for word in others))


def _unmatched(these: set[str], others: list[str]) -> list[str]:
    """The content words that are not a respelling or a part of any of the others."""

    def matches(word: str, other: str) -> bool:
        if word[0].isdigit():
            return False
        return is_respelling(word, other) or (min(len(word), len(other)) > 3 and (word in other or other in word))

    return [word for word in these if is_content(word) and not any(matches(word, other) for other in others)]
