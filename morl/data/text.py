"""Opening files, and reading them as lines of text."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from morl.data.example import Row
from morl.errors import MorlError
from rewards.errors import suggest

MAX_ROW_CHARACTERS = 10_000_000
_ENCODING_ADVICE = "Save the file as UTF-8, or set its `encoding` (such as cp1252 or utf-16)."


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, with the system's errors put in our words."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        nearby = [str(other) for other in path.parent.glob("*")]
        raise MorlError(f"{path}: no such file.{suggest(str(path), nearby)}") from None
    except OSError as error:
        raise MorlError(f"{path}: cannot be opened: {error.strerror}.") from None
    with file:
        yield file


def lines(path: Path, encoding: str, longest: int = MAX_ROW_CHARACTERS, keep_mark: bool = False) -> Iterator[str]:
    """Each line with its ending. Unlike `str.splitlines`, only LF, CRLF and CR end a line."""
    encoding = encoding.removesuffix("-sig")
    with opened(path) as file, io.TextIOWrapper(file, encoding=encoding, newline="") as text:
        number = 1
        try:
            while line := text.readline(longest + 1):
                if len(line) > longest:
                    raise MorlError(f"{path}, line {number}: is over {longest:,} characters long.")
                if "\0" in line:
                    raise MorlError(f"{path}, line {number}: has a NUL byte. {_ENCODING_ADVICE}")
                # A byte order mark can start any line of files that were joined by `cat`.
                yield line if keep_mark else line.removeprefix("\ufeff")
                number += 1
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # Decoding runs a block ahead of reading.
                number += error.object[: error.start].count(b"\n")
            raise MorlError(f"{path}, line {number}: is not {encoding}. {_ENCODING_ADVICE}") from None


class Line(dict[str, Any]):
    """A plain file's row, which remembers what stood around its text."""

    def __init__(self, column: str, written: str) -> None:
        self.mark = "\ufeff" if written.startswith("\ufeff") else ""
        self[column] = text = written.removeprefix(self.mark).rstrip("\r\n")
        self.ending = written[len(self.mark) + len(text) :]


def line_rows(path: Path, encoding: str, column: str, keep_blank: bool) -> Iterator[Row]:
    """One row a line, with the line as its only column."""
    for number, written in enumerate(lines(path, encoding, keep_mark=True), 1):
        if (line := Line(column, written))[column].strip() or keep_blank:
            yield f"{path}, line {number}", line


def parallel_rows(paths: Sequence[Path], encoding: str) -> Iterator[Row]:
    """Line n of the first file as a source, and line n of the others as its references."""
    # Counted first, so that neither a limit nor a lazy reader can hide a slipped line.
    totals, filled = zip(*(_count_lines(path, encoding) for path in paths), strict=True)
    if len(set(totals)) > 1 and len(set(filled)) > 1:
        counts = ", ".join(f"{path} has {n:,}" for path, n in zip(paths, filled, strict=True))
        raise MorlError(f"Parallel files must have the same number of lines, but {counts}.")
    for number, group in enumerate(zip(*(lines(p, encoding) for p in paths), strict=False), 1):
        if any(map(str.strip, group)):
            source, *references = (line.rstrip("\r\n") for line in group)
            yield f"{paths[0]}, line {number}", {"source": source, "references": references}


def _count_lines(path: Path, encoding: str) -> tuple[int, int]:
    """The number of lines, with and without the blank ones at the end."""
    total = filled = 0
    for total, line in enumerate(lines(path, encoding), 1):
        if line.strip():
            filled = total
    return total, filled


def detokenized(text: str) -> str:
    """The clean-up of "Prompt-and-Rerank"."""
    text = re.sub(r" (?=[.,!?;:%)]|n't\b|'(?:s|m|re|ve|ll|d)\b)", "", " ".join(text.split()))
    return re.sub(r"(?<=[($]) ", "", text)
