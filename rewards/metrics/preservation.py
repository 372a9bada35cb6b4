"""Whether the details that a rewrite must not touch are still there."""

import re
from collections import Counter
from typing import Annotated, Literal

from pydantic import Field

from rewards.metric import Against, Metric, best_match

Kind = Literal["numbers", "citations", "formulas"]

_SURNAME = r"[^\W\d_a-z][\w'’-]{1,40}"
_YEAR = r"(?:1[6-9]|20)\d\d[a-z]?\b"

# In order of precedence: the digits of a citation or formula are not also numbers.
_DETAIL = re.compile(
    rf"""
    (?P<formulas>
        \$\$[^$]+\$\$
      | \$(?!\s)[^$\n]+(?<!\s)\$(?!\d)                      # but not "$5 and $6"
      | \\\(.{{1,500}}?\\\) | \\\[.{{1,500}}?\\\]
      | \b\w{{1,30}}(?:\s?[=<>≤≥≈≠]\s?[-−]?\.?\w+(?:[.^*/+-]\w+)*)+    # p < 0.05
    )
  | (?P<citations>
        \\cite\w*\*?(?:\[[^\]]{{0,100}}\])*\{{[^}}]+\}}
      | \[\d+(?:\s?[,;–-]\s?\d+)*\]
      | \b(?P<author>{_SURNAME})\s(?:et\sal\.?|(?:and|&)\s{_SURNAME}),?\s\(?(?P<year>{_YEAR})
      | \b(?P<sole_author>{_SURNAME})(?:\s\((?={_YEAR}[);,:])|,\s(?={_YEAR}[);]))(?P<sole_year>{_YEAR})
    )
  | (?P<numbers>
        (?:(?<![\w)%-])[-−])?(?:\d+(?:,\d{{3}}(?!\d))*(?:\.\d+)*|(?<![\w.)\]])\.\d+)(?:\s?(?:%|per\s?cent\b))?
    )
    """,
    re.VERBOSE,
)


def preservation(
    against: Against = "sources",
    kinds: Annotated[tuple[Kind, ...], Field(min_length=1)] = ("numbers", "citations", "formulas"),
) -> Metric:
    """Share of the source's numbers, citations and formulas that survive; 1 if it has none."""

    def share(original: str, completion: str) -> float:
        had = Counter(detail for detail in details(original) if detail[0] in kinds)
        return (had & Counter(details(completion))).total() / had.total() if had else 1.0

    return best_match(against, lambda pairs: [share(*pair) for pair in pairs], bounds=(0, 1), aspect="meaning")


def keeps_details(source: str, text: str) -> bool:
    """Whether `text` keeps every number, citation and formula of `source`."""
    return not Counter(details(source)) - Counter(details(text))


def details(text: str) -> list[tuple[str, str]]:
    """(kind, spelling) of each detail, spelled so that a change of format alone is no change."""
    found = []
    for match in _DETAIL.finditer(text):
        spelling = "".join(match[0].split()).replace("−", "-").replace("–", "-")
        if author := match["author"] or match["sole_author"]:
            spelling = f"{author} {match['year'] or match['sole_year']}"
        elif match["numbers"]:
            spelling = re.sub(r"^(-?)\.", r"\g<1>0.", spelling.replace(",", "").replace("percent", "%"))
        found.append((str(match.lastgroup), spelling))
    return found
