"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class MorlError(Exception):
    """A problem that the user can fix. The command line prints it on one line, without a traceback."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message about a misspelt `word`, or nothing if no choice is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
