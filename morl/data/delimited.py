"""CSV and TSV, as spreadsheets, scripts and people save them. Every cell stays text."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from morl.data.columns import Columns
from morl.data.example import Row
from morl.data.spec import DataSettings
from morl.data.text import MAX_ROW_CHARACTERS, lines
from morl.errors import MorlError

_DELIMITERS = ",\t;|"
_HEADER_WITHIN_LINES = 30
_ESCAPED_CELL = re.compile(r'"[^"]*+(?:""[^"]*+)++"')
_WRAPPED_COMMA = re.compile(r'"[^",]*+,[^"]*+"')
# What a spreadsheet would run as a formula, after any apostrophes. A signed number is harmless.
_FORMULA = re.compile(r"'*\s*(?![+-][\d.]+(?:e[+-]?\d+)?\Z)[=+@-]")


def as_text_cell(text: str) -> str:
    """With an apostrophe first if a spreadsheet would run it. Reading a table that MORL wrote takes that off again."""
    return f"'{text}" if _FORMULA.match(text) else text


@dataclass(frozen=True)
class Header:
    line: int
    text: str
    delimiter: str
    names: list[str]


def delimited_rows(path: Path, spec: DataSettings, columns: Columns, tsv: bool) -> Iterator[Row]:
    """The rows under the header."""
    # The limit is global to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    header = _find_header(path, spec, columns, tsv)
    if header is None:
        return
    names, width, name = header.names, len(header.names), str(path)
    columns.check(f"{path}, line {header.line}", [n for n in names if n])
    # pandas writes its index as a first column with no name.
    unnamed = [index for index in range(1, width) if not names[index]]
    widths = {width}
    # MORL quotes every cell, and its tables of rewrites and scores have an `output`.
    ours = "output" in names and header.text.rstrip() == header.delimiter.join(f'"{n}"' for n in names)
    for count, (number, cells) in enumerate(_records(path, spec, header, tsv, columns.keep_blank)):
        origin = f"{name}, line {number}"
        if count == 0 and len(cells) > width:  # Some exporters end every row with a delimiter.
            widths, unnamed = {len(cells)}, [*unnamed, *range(width, len(cells))]
        if len(cells) not in widths or (unnamed and any(cells[i].strip() for i in unnamed)):
            raise MorlError(
                f"{origin}: its {len(cells)} cell(s) do not match the header's columns "
                f"({', '.join(filter(None, names))}). Put double quotes around text that has "
                f"{header.delimiter!r} or a line break in it."
            )
        if width > 1 and cells == names:  # Files joined by `cat` repeat their header.
            continue
        if ours:
            cells = [cell.removeprefix("'") if _FORMULA.match(cell) else cell for cell in cells]
        values = dict(zip(names, cells, strict=False))
        values.pop("", None)
        yield origin, values


def split_header(number: int, text: str, delimiters: Iterable[str], columns: Columns) -> Header:
    """A line read as a header, with the delimiter that shows the most columns that we know."""
    options = []
    for delimiter in delimiters:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        options.append(Header(number, text, delimiter, [cell.strip() for cell in cells]))
    return max(options, key=lambda h: (columns.count_known(h.names), len(h.names)))


def has_header(line: str, columns: Columns) -> bool:
    """Whether a line of supposedly plain text is the header of a table."""
    names = split_header(1, line[:10_000], _DELIMITERS, columns).names
    known = columns.count_known(names)
    return columns.has_key(names) and (known > 1 or (len(names) > 1 and " " not in line.strip()))


def _find_header(path: Path, spec: DataSettings, columns: Columns, tsv: bool) -> Header | None:
    """The first line that names the main column, under any title; failing that, the first line."""
    delimiters = spec.delimiter or ("\t" + _DELIMITERS if tsv else _DELIMITERS)
    filled = ((n, t) for n, t in enumerate(lines(path, spec.encoding), 1) if t.strip())
    above: list[Header] = []
    for number, text in islice(filled, _HEADER_WITHIN_LINES):
        header = split_header(number, text, delimiters, columns)
        # A data cell can be the word "text" too. Then the lines above are as wide as its own.
        under_title = all(_filled(other) < max(_filled(header), 2) for other in above)
        if columns.has_key(header.names) and (under_title or columns.count_known(header.names) > 1):
            return header
        above.append(header)
    return next((header for header in above if _filled(header) > 1), above[0] if above else None)


def _filled(header: Header) -> int:
    return sum(map(bool, header.names))


def _body(path: Path, spec: DataSettings, header: Header) -> Iterator[str]:
    return islice(lines(path, spec.encoding), header.line, None)


def _records(
    path: Path, spec: DataSettings, header: Header, tsv: bool, keep_blank: bool
) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each row that is not blank."""
    quoted = spec.quoted
    if quoted is None:
        quoted = not tsv or header.delimiter != "\t" or _tsv_is_quoted(path, spec, header)
    reader = csv.reader(
        _body(path, spec, header),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        # Typed by hand as `a, b`: the space belongs to the delimiter, not to the text.
        skipinitialspace=_is_spaced(header),
        strict=True,
    )
    number = header.line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            elif keep_blank and len(header.names) == 1:
                yield number, cells or [""]
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise MorlError(
            f"{path}, line {number}: a cell opens with a double quote but does not close with one "
            f'({error}). Write a quote inside a quoted cell as "", or set `quoted: false` if '
            "quotes are part of the text."
        ) from None


def _is_spaced(header: Header) -> bool:
    first, *rest = header.text.rstrip().rstrip(header.delimiter).split(header.delimiter)
    return bool(rest) and first == first.strip() and all(cell.startswith(" ") for cell in rest)


def _tsv_is_quoted(path: Path, spec: DataSettings, header: Header) -> bool:
    """Whether a TSV shows a CSV writer's marks. Without any, its quotes are part of the text."""
    if header.text.lstrip().startswith('"'):
        return True
    open_quote, like_excel, wrapped = False, True, 0
    for line in _body(path, spec, header):
        if '"' not in line and not open_quote:
            like_excel = like_excel and "," not in line
            continue
        cells = line.rstrip("\r\n").split("\t")
        if any(map(_ESCAPED_CELL.fullmatch, cells)):
            return True
        if line.strip() and len(cells) != len(header.names):
            return True  # A quoted cell has a tab or a line break in it.
        open_quote = '"' not in line or any(cell.startswith('"') and cell.count('"') % 2 for cell in cells)
        marked = [cell for cell in cells if '"' in cell or "," in cell]
        like_excel = like_excel and all(map(_WRAPPED_COMMA.fullmatch, marked))
        wrapped += len(marked)
    if like_excel and wrapped > 1:
        raise MorlError(
            f"{path}: every cell with a comma is in double quotes, as Excel saves them. "
            "Set `quoted: true` to remove those quotes, or `quoted: false` if they are part of the text."
        )
    return False
