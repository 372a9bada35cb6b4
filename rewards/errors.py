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


def unknown(kind: str, given: object, known: Iterable[str]) -> str:
    """Say that `given` is not a known `kind`, and name the nearest one or else all of them."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(given).lower(), by_lower, n=1)
    if close:
        return f"unknown {kind} {given!r}; did you mean {by_lower[close[0]]!r}?"
    return f"unknown {kind} {given!r}; known: {', '.join(by_lower.values()) or 'none'}"


def describe(error: Exception) -> str:
    """Someone else's exception, short enough to end a message with."""
    if isinstance(error, RewardError):
        return str(error)
    first_line = str(error).strip().split("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"
