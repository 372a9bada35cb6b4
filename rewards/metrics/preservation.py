"""Whether the details that a rewrite must not touch are still there, and still in their places."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, get_args

from pydantic import Field

from rewards.metric import Against, Metric, best_match
from rewards.sentences import UNSPACED, spaced

Kind = Literal["numbers", "citations", "formulas"]
Detail = tuple[str, str]

_SURNAME = r"[^\W\d_a-z][\w'’-]{1,40}"
_YEAR = r"(?:1[6-9]|20)\d\d[a-z]?\b"

# Each unit's name, then its other spellings. A name may be plural, and a metric one may take a prefix.
_METRIC = """
    gram g gramme, metre m meter, litre l L liter, second s sec secs, mole mol, molar M, watt W,
    volt V, hertz Hz, joule J, byte B, bit b, pascal Pa, ampere A, newton N, calorie cal,
    electronvolt eV, watt-hour Wh
"""
_OTHER = """
    minute min mins, hour h hr hrs, day, week wk, month, year yr yrs, decade, mile mi, foot ft
    feet, inch inches, yard yd, pound lb lbs £, ounce oz, ton tonne, gallon gal, celsius °C ℃,
    fahrenheit °F ℉, degree °, K, mmHg, IU, ppm, ppb, dB, mph, rpm, dollar $ USD, euro € EUR,
    yen ¥, cent, hundred, thousand, million, billion bn, trillion, 万, 亿, 元, 克, 毫克, 千克 公斤, 米, 厘米,
    毫米, 千米 公里, 升, 毫升, 秒, 分钟, 小时, 天, 年
"""
_PREFIXES = {"": [""], "pico": "p", "nano": "n", "micro": "µμu", "milli": "m", "centi": "c", "deci": "d"}
_PREFIXES |= {"kilo": "kK", "mega": "M", "giga": "G", "tera": "T"}


def _spellings() -> Iterator[tuple[str, str]]:
    for units, prefixes in ((_METRIC, _PREFIXES), (_OTHER, {"": [""]})):
        for names in map(str.split, units.split(",")):
            for prefix, symbols in prefixes.items():
                for name in names:
                    forms = [prefix + name, f"{prefix}{name}s"] if len(name) > 3 or name == names[0] else []
                    yield from ((form, prefix + names[0]) for form in forms or [one + name for one in symbols])


_UNITS = dict(_spellings())
_UNIT_WORD = rf"(?:[^\W\d{UNSPACED}]|[°℃℉$€£¥]){{1,16}}"
_UNIT = re.compile(
    rf"(?:\\[, ]|[\s~-])?(?:degrees\s(?=[CcFf][ea][lh]))?({_UNIT_WORD}|[{UNSPACED}]{{1,2}})([23²³]?(?:/{_UNIT_WORD})*)"
)

# In order of precedence: the digits of a citation or formula are not also numbers.
_DETAIL = re.compile(
    rf"""
    (?P<formulas>
        \$\$[^$]+\$\$
      | \$(?!\s)[^$\n]+(?<!\s)\$(?!\d)                      # but not "$5 and $6"
      | \\\(.{{1,500}}?\\\) | \\\[.{{1,500}}?\\\]
      | \\begin\{{(?:equation|align|gather)\*?\}}[\s\S]{{1,2000}}?\\end\{{(?:equation|align|gather)\*?\}}
      | (?<!{{word}}){{word}}{{1,30}}(?:\s?[=<>≤≥≈≠]\s?[-−]?\.?{{word}}+(?:[.^*/+-]{{word}}+)*)+    # p < 0.05
    )
  | (?P<citations>
        \\(?:[a-zA-Z]{{0,9}}(?:[cC]ite[a-zA-Z]{{0,9}}|ref)|label|url)\*?(?:\[[^\]]{{0,100}}\]){{0,2}}\{{[^{{}}]+\}}
      | \[\d+(?:\s?[,;–-]\s?\d+)*\] | \[[@^][^\[\]]+\]      # also Markdown's citations and footnotes
      | https?://[!#-'*-;=?-Z_a-z~]*[a-zA-Z0-9/]
      | \b(?P<author>{_SURNAME})\s(?:et\sal\.?|(?:and|&)\s{_SURNAME}),?\s\(?(?P<year>{_YEAR})
      | \b(?P<sole_author>{_SURNAME})(?:\s\((?={_YEAR}[);,:])|,\s(?={_YEAR}[);]))(?P<sole_year>{_YEAR})
    )
  | (?P<numbers>
        (?:(?<![\w)%-])[-−])?(?:\d+(?:,\d{{3}}(?!\d))*(?:\.\d+)*|(?<![\w.)\]])\.\d+)(?:\s?(?:%|per\s?cent\b))?
    )
    """.replace("{word}", rf"[^\W{UNSPACED}]"),
    re.VERBOSE,
)
_CLAUSE_ENDS = {*",;.!?，；。、和", "and", "or", "but", "while", "whereas"}
_NEARBY = 8  # A detail is compared with this many later ones, which keeps the search for swaps linear.


def preservation(
    against: Against = "sources",
    kinds: Annotated[tuple[Kind, ...], Field(min_length=1)] = ("numbers", "citations", "formulas"),
) -> Metric:
    """Share of the source's numbers, citations and formulas that survive; 1 if it has none."""
    return best_match(against, lambda pairs: [_share(*pair, kinds) for pair in pairs], bounds=(0, 1), aspect="meaning")


def keeps_details(source: str, text: str) -> bool:
    """Whether `text` has the numbers, citations and formulas of `source`, with none lost, added or swapped."""
    return sorted(details(source)) == sorted(details(text)) and _share(source, text, get_args(Kind)) == 1


def details(text: str) -> list[Detail]:
    """(kind, spelling) of each detail, spelled so that a change of format alone is no change.

    A number with a unit is two details: the number, and the number with its unit.
    """
    found = []
    for match in _DETAIL.finditer(text):
        found.append(detail := _spelled(match))
        if match["numbers"]:
            found += [("numbers", f"{detail[1]} {unit}") for unit in _units(text, *match.span())]
    return found


def _share(source: str, text: str, kinds: Sequence[str]) -> float:
    had = Counter(detail for detail in details(source) if detail[0] in kinds)
    return ((had & Counter(details(text))) - Counter(_swapped(source, text))).total() / had.total() if had else 1.0


def _spelled(match: re.Match[str]) -> Detail:
    spelling = "".join(match[0].split()).replace("−", "-").replace("–", "-")
    if author := match["author"] or match["sole_author"]:
        spelling = f"{author} {match['year'] or match['sole_year']}"
    elif match["numbers"]:
        spelling = re.sub(r"^(-?)\.", r"\g<1>0.", spelling.replace(",", "").replace("percent", "%"))
    return str(match.lastgroup), spelling


def _units(text: str, start: int, end: int) -> Iterator[str]:
    if start and text[start - 1] in "$€£¥":
        yield _UNITS[text[start - 1]]
    if match := _UNIT.match(text, end):
        word = match[1]
        is_decade = word == "s" and re.fullmatch(r"\d{3}0s", text[start : match.end()])
        unit = _UNITS.get(word.lower() if len(word) > 4 else word) or (
            _UNITS.get(word[0]) if word[0] > "\u3000" else None
        )
        if unit and not is_decade:
            yield unit + "/".join(_UNITS.get(part, part) for part in match[2].split("/"))


def _swapped(source: str, text: str) -> set[Detail]:
    """Details that stand among each other's words. Those that moved together with their own words are fine."""
    before, after = _contexts(source), _contexts(text)
    kept, order, swapped = (
        [detail for detail in before if detail in after],
        dict(zip(after, range(len(after)), strict=True)),
        set(),
    )

    def gain(detail: Detail, other: Detail) -> float:
        return sum(
            weight * ((word in before[other]) - (word in before[detail])) for word, weight in after[detail].items()
        )

    for index, first in enumerate(kept):
        for second in kept[index + 1 : index + 1 + _NEARBY]:
            gains = gain(first, second), gain(second, first)
            if first[0] == second[0] and (sum(gains) if order[first] > order[second] else min(gains)) > 0:
                swapped |= {first, second}
    return swapped


def _contexts(text: str) -> dict[Detail, dict[str, float]]:
    """The words beside each detail in its clause, weighted by nearness. What follows a number says most about it."""
    matches = list(_DETAIL.finditer(text))
    edges = [0, *(edge for match in matches for edge in match.span()), len(text)]
    gaps = [re.findall(r"\w+|\S", spaced(text[a:b].lower())) for a, b in zip(edges[::2], edges[1::2], strict=True)]
    contexts: dict[Detail, dict[str, float]] = defaultdict(dict)
    for match, left, right in zip(matches, gaps, gaps[1:], strict=False):
        context = contexts[_spelled(match)]
        for side, words, weight in (("<", left[:-5:-1], 1), (">", right[:3], 2)):
            for distance, word in enumerate(words, 1):
                context[side + word] = (0.1 if word in _CLAUSE_ENDS else weight) / distance
                if word in _CLAUSE_ENDS:
                    break
    return contexts
