"""JSON and JSON Lines. People give either the other's extension, so the content decides."""

import json
import re
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from morl.data.example import Row
from morl.data.text import lines
from morl.errors import MorlError

_SPACE = re.compile(r"\s*")
_FAULTS = (ValueError, RecursionError)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        last = {key: index for index, (key, _) in enumerate(pairs)}
        repeated = next(key for index, (key, _) in enumerate(pairs) if last[key] != index)
        raise ValueError(f"the key '{repeated}' appears twice")
    return values


# Not strict: a raw tab inside a string has only one possible meaning.
_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def json_lines_rows(path: Path, encoding: str) -> Iterator[Row]:
    """One object a line, in constant memory."""
    filled = ((n, line) for n, line in enumerate(lines(path, encoding), 1) if line.strip())
    first = next(filled, None)
    if first is None:
        return
    if first[1].strip() == "{" or first[1].lstrip().startswith("["):
        yield from json_rows(path, encoding)
        return
    name = str(path)
    for number, line in chain([first], filled):
        try:
            value = _DECODER.decode(line.rstrip("\r\n"))
        except _FAULTS as error:
            raise _invalid(path, number, error) from None
        yield _row(f"{name}, line {number}", value)


def json_rows(path: Path, encoding: str) -> Iterator[Row]:
    """A list of objects, such a list under one key, or objects one after another."""
    text = "".join(lines(path, encoding, longest=sys.maxsize - 1))
    position = _skip_space(text, 0)
    start, line, count = 0, 1, 0
    while position < len(text):
        line += text.count("\n", start, position)
        start = position
        try:
            value, end = _DECODER.raw_decode(text, start)
        except _FAULTS as error:
            raise _invalid(path, getattr(error, "lineno", line), error) from None
        position = _skip_space(text, end)
        if isinstance(value, dict) and count == 0 and position == len(text):
            value = _unwrapped(value)
        if isinstance(value, list):
            for number, item in enumerate(value, count + 1):
                yield _row(f"{path}, row {number}", item)
            count += len(value)
        else:
            yield _row(f"{path}, line {line}", value)
            count += 1


def _unwrapped(document: dict[str, Any]) -> Any:
    """The rows of `{"version": 1, "data": [rows]}`, or the object itself if it is a row."""
    tables = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    is_row = any(isinstance(document.get(key), str) for key in ("source", "text", "output"))
    return tables[0] if len(tables) == 1 and not is_row else document


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _row(origin: str, value: Any) -> Row:
    if not isinstance(value, dict):
        raise MorlError(f'{origin}: a row must be a JSON object, such as {{"source": "..."}}.')
    return origin, value


def _invalid(path: Path, line: int, error: Exception) -> MorlError:
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at character {error.colno}"
    return MorlError(f"{path}, line {line}: is not valid JSON: {cause}.")
