"""The error that users see, and the wording that its messages share."""

import difflib
from collections.abc import Iterable


class RewardError(ValueError):
    """A failure that the user can fix, in one line."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split()))


class RowError(RewardError):
    """A failure of one row. `Metric` adds its own name, the row's index and its text."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class Unreadable(RewardError):
    """A metric cannot measure texts of this kind, as when its model's tokenizer does not know their script."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message about a misspelt `word`, or nothing if no choice is close."""
    by_lower = {name.lower(): name for name in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def unknown(kind: str, given: object, known: Iterable[str]) -> str:
    """Say that `given` is not a known `kind`, and name the nearest one or else all of them."""
    names = list(known)
    return f"unknown {kind} {given!r}." + (suggest(str(given), names) or f" Known: {', '.join(names) or 'none'}")


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def describe(error: Exception) -> str:
    """Someone else's exception, short enough to end a message with."""
    return str(error) if isinstance(error, RewardError) else f"{type(error).__name__}: {first_line(error)[:300]}"
