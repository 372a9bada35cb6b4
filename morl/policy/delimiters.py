"""Where an untrained model's rewrite ends. It has learnt no EOS, and goes on past the closing delimiter."""

import re
from typing import NamedTuple


class Delimiters(NamedTuple):
    opening: str
    closing: str

    def inside(self, text: str, source: str) -> str | None:
        """What comes before the delimiter that closes `text`, or None if none does yet.

        One that matches an opening one in the text, or that the source has too, belongs to the rewrite. One at the end
        of a line closes it regardless, since a rewrite may drop the source's.
        """
        nests = bool(self.opening) and not self.opening.endswith(self.closing)
        spare = source.count(self.closing) - (source.count(self.opening) if nests else 0)
        for count, match in enumerate(re.finditer(re.escape(self.closing), text)):
            before = text[: match.start()]
            ends_line = text[match.end() :].startswith("\n") and f"{self.closing}\n" not in source
            if before.strip() and (ends_line or count >= max(spare, 0) + (before.count(self.opening) if nests else 0)):
                return before
        return None


PAIRS = {
    "curly": Delimiters("{", "}"),
    "square": Delimiters("[", "]"),
    "angle": Delimiters("<", ">"),
    "round": Delimiters("(", ")"),
    "quotes": Delimiters('"', '"'),
    "dashes": Delimiters("--", "--"),
    "triple-angle": Delimiters("<<<", ">>>"),
    "blockquote": Delimiters('> "', '"'),
    "bullet": Delimiters('* "', '"'),
    "double-curly": Delimiters("{{", "}}"),
}
LINE = Delimiters("", "\n")
