"""From a file's column names and values to examples. Every format passes through here."""

import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from morl.data.example import Example, Row
from morl.errors import MorlError
from rewards.errors import suggest

log = logging.getLogger(__name__)

_SOURCE = ("source", "text")
_REFERENCE = re.compile(r"(?:target|reference)s?|(?:ref|reference|target)[_.]?(\d{1,9})")
_WRITTEN_LIST = re.compile(r"""\[\s*(["'].*["']\s*)?\]""", re.DOTALL)
_REMEMBERED_LAYOUTS = 256
_MAPPING_ADVICE = (
    " Name yours with `columns: {WANTED: NAME}`."
    ' In Python, give the data as {"path": FILE, "columns": {"WANTED": NAME}}.'
)


def fold(name: str) -> str:
    """A column's name without the differences that people do not mean."""
    return "_".join(name.replace("-", " ").casefold().split())


@dataclass(frozen=True, slots=True)
class Layout:
    """Which of the file's columns fills each part of an example."""

    source: str
    references: tuple[str, ...]
    others: tuple[tuple[str, str], ...]


class Columns:
    """The columns that a caller wants, and how to find them in a row.

    `outputs` reads a system's outputs: the `output` column takes the place of the source. `ranked` reads lists: the
    first text of the `ranked` column is the source, and the rest are the references. `texts` is for callers that
    want texts and not pairs, and prefers `text` to `source`.
    """

    def __init__(
        self,
        mapping: Mapping[str, str | tuple[str, ...]],
        *,
        pairs: bool = False,
        needs: Iterable[str] = (),
        outputs: bool = False,
        ranked: bool = False,
        texts: bool = False,
        keep_blank: bool = False,
    ) -> None:
        wanted = list(needs)
        self.keep_blank = outputs or keep_blank
        self._outputs, self._ranked, self.texts = outputs or ranked, ranked, texts
        self.main: tuple[str, ...] = ("output",) if outputs else ("ranked",) if ranked else _SOURCE
        self._pairs = pairs or any(name in ("target", "references") for name in wanted)
        self._needs = [name for name in wanted if name not in ("source", "target", "references")]
        self._mapping = {k: (v,) if isinstance(v, str) else v for k, v in mapping.items()}
        self._keys = next((self._mapping[n] for n in self.main if n in self._mapping), self.main)
        mapped = [name for names in self._mapping.values() for name in names]
        self._known = set(map(fold, (*_SOURCE, *self.main, "label", "output", *self._needs, *mapped)))
        self._layouts: dict[tuple[str, ...], Layout] = {}

    def has_key(self, names: Iterable[str]) -> bool:
        """Whether the main column is among these."""
        return not set(map(fold, self._keys)).isdisjoint(map(fold, names))

    def count_known(self, names: Iterable[str]) -> int:
        return sum(n in self._known or bool(_REFERENCE.fullmatch(n)) for n in set(map(fold, names)))

    def check(self, origin: str, names: Sequence[str]) -> None:
        """Refuse a header that no row could satisfy."""
        self._lay_out(origin, names)

    def is_ambiguous(self, names: Iterable[str]) -> bool:
        """Whether a row has both `source` and `text`, and nothing says which to read."""
        mapped = {fold(name) for ours, theirs in self._mapping.items() for name in (ours, *theirs)}
        return self.main == _SOURCE and {*map(fold, names)} - mapped >= {*_SOURCE}

    def choose(self, sample: Sequence[Row]) -> None:
        """Choose between `source` and `text` by their values. In many corpora, `source` says where a text is from."""
        folded = [{fold(name): str(value or "") for name, value in values.items()} for _, values in sample]
        sources, texts = ([row.get(name, "").strip() for row in folded] for name in _SOURCE)
        if self.texts and not _are_names(sources, texts) and median(map(_words, sources)) > 3:
            raise MorlError(
                f"{sample[0][0]}: both 'source' and 'text' hold texts, and either could be meant. "
                "Choose with `columns: {source: text}` or `columns: {source: source}`."
            )
        if self.texts or _are_names(sources, texts):
            log.info(f"{sample[0][0]}: reading 'text', as 'source' holds names such as {sources[0][:40]!r}.")
            self.main = _SOURCE[::-1]
            self._layouts.clear()

    def name_of(self, origin: str, wanted: str, names: Sequence[str]) -> str:
        """The file's name for a column that is given by that name or by ours."""
        return _require(origin, self._mapping.get(wanted, (wanted,))[0], names)

    def source_of(self, origin: str, values: dict[str, Any] | Example) -> str:
        if isinstance(values, Example):
            return values.source
        return str(values[self.layout(origin, values).source] or "")

    def layout(self, origin: str, values: dict[str, Any]) -> Layout:
        names = tuple(values)
        if names not in self._layouts:
            if len(self._layouts) == _REMEMBERED_LAYOUTS:
                self._layouts.clear()
            self._layouts[names] = self._lay_out(origin, names)
        return self._layouts[names]

    def checked(self, origin: str, row: Example) -> Example:
        """An example that was made already, if it has what the caller needs."""
        if self._mapping or self.main == ("output",):
            return self.example(origin, row.as_dict())
        _text(origin, "source", row.source)
        if isinstance(row.references, str):
            raise MorlError(f"{origin}: an Example's references are a tuple of texts, not one text.")
        whole = {"source": row.source, **row.columns}
        more = {name: whole[_require(origin, name, list(whole))] for name in self._needs if name not in row.columns}
        return self._complete(
            row if row.origin and not more else replace(row, columns={**row.columns, **more}, origin=origin)
        )

    def example(self, origin: str, values: dict[str, Any]) -> Example:
        layout = self.layout(origin, values)
        references: list[str] = []
        if not self._ranked:
            value = values[layout.source]
            source = "" if value is None and self.texts else _text(origin, layout.source, value)
        elif len(texts := _references(origin, "ranked", values[layout.source])) > 1:
            source, *references = texts
        else:
            raise MorlError(f"{origin}: 'ranked' must be a list of two texts or more, strongest first.")
        for name in layout.references:
            found = _references(origin, name, values[name])
            # `target` often repeats one of `references`. Equal references are otherwise real data.
            references = found if references == found[:1] and len(found) > 1 else references + found
        others = {ours: values[theirs] for ours, theirs in layout.others}
        if isinstance(label := others.get("label"), str):
            others["label"] = label.strip()  # A stray space must not make a class of its own.
        return self._complete(Example(source, tuple(references), others, origin))

    def _complete(self, row: Example) -> Example:
        if self.texts and not row.source.strip():
            return row  # It will be skipped.
        if (self._pairs or self._ranked) and not (row.references and row.source.strip()):
            lacks = "source" if row.references else "target"
            raise MorlError(f"{row.origin}: the {lacks} is empty, and every row must be a pair.")
        for name in self._needs:
            if row.columns[name] is None:
                raise MorlError(f"{row.origin}: '{name}' has no value.")
        return row

    def _lay_out(self, origin: str, names: Sequence[str]) -> Layout:
        if len(set(names)) < len(names):
            raise MorlError(f"{origin}: two columns have the same name: {_listed(names)}.")
        mapped = {
            ours: tuple(_require(origin, name, names) for name in theirs) for ours, theirs in self._mapping.items()
        }
        taken = {name for theirs in mapped.values() for name in theirs}
        # A mapping overrules the file's own column of that name.
        free = [n for n in names if n not in taken and fold(n) not in map(fold, mapped)]

        source = next((mapped.pop(ours)[0] for ours in self.main if ours in mapped), None)
        if source is None:
            source = next((n for ours in self.main if (n := _find(origin, ours, free))), None)
        if source is None:
            raise _missing(origin, self.main[0], names, mappable=True)

        own = sorted((n for n in free if _REFERENCE.fullmatch(fold(n))), key=_reference_order)
        chosen = [n for ours in list(mapped) if _REFERENCE.fullmatch(ours) for n in mapped.pop(ours)]
        references = () if self._outputs else tuple(chosen or own)
        if self._pairs and not references:
            raise _missing(origin, "target", names, mappable=True)

        rest = [n for n in free if n != source and n not in own and fold(n) != "source"]
        others = {ours: theirs[0] for ours, theirs in mapped.items()}
        for ours in (*self._needs, "label", "output"):
            if ours not in others and (theirs := _find(origin, ours, rest)):
                others[ours] = theirs
        used = set(others.values())
        others |= {name.strip(): name for name in rest if name not in used}
        for ours in self._needs:
            if ours not in others:  # It may be a column with another role, such as `text`.
                others[ours] = _require(origin, ours, names, mappable=True)
        return Layout(source, references, tuple(others.items()))


def _words(text: str) -> int:
    """Roughly: in scripts that are written without spaces, two characters count as a word."""
    return len(text.split()) + sum(character >= "\u0e00" for character in text) // 2


def _are_names(sources: Sequence[str], texts: Sequence[str]) -> bool:
    """Whether `sources` are such as "wikipedia", a URL or "New York Times", and are not taken from the texts."""
    longest, distinct = max(map(_words, sources)), len(set(sources))
    short = longest <= 1 or (longest <= 5 and distinct <= min(len(sources), len(set(texts))) / 2)
    quoted = all(source and source in text for source, text in zip(sources, texts, strict=True))
    return short and not quoted and sum(map(_words, texts)) > sum(map(_words, sources))


def _reference_order(name: str) -> tuple[int, bool]:
    match = _REFERENCE.fullmatch(fold(name))
    return int(match[1]) if match and match[1] else -1, not fold(name).startswith("target")


def _find(origin: str, wanted: str, names: Sequence[str]) -> str | None:
    if wanted in names:
        return wanted
    alike = [name for name in names if fold(name) == fold(wanted)]
    if len(alike) > 1:
        raise MorlError(f"{origin}: '{wanted}' could be any of {_listed(alike)}. Rename one.")
    return alike[0] if alike else None


def _require(origin: str, wanted: str, names: Sequence[str], mappable: bool = False) -> str:
    found = _find(origin, wanted, names)
    if found is None:
        raise _missing(origin, wanted, names, mappable)
    return found


def _missing(origin: str, wanted: str, names: Sequence[str], mappable: bool) -> MorlError:
    advice = _MAPPING_ADVICE.replace("WANTED", wanted) if mappable else ""
    return MorlError(
        f"{origin}: there is no '{wanted}' column, only {_listed(names) or 'an empty row'}."
        f"{suggest(wanted, list(names))}{advice}"
    )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name if len(name) <= 40 else name[:40] + "...") for name in names[:12])
    return shown + (", ..." if len(names) > 12 else "")


def _text(origin: str, name: str, value: Any) -> str:
    if not isinstance(value, str):
        found = "null" if value is None else f"{type(value).__name__} {value!r:.40}"
        raise MorlError(f"{origin}: '{name}' must be text, but is {found}.")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:  # JSON can spell these, and tokenizers crash on them.
            raise MorlError(f"{origin}: '{name}' has half of a \\u surrogate pair.") from None
    return value


def _references(origin: str, name: str, value: Any) -> list[str]:
    """A cell's references. Blank ones only pad a table whose rows have more or fewer."""
    if isinstance(value, str) and value[:1] == "[" and _is_written_list(name, value):
        try:
            value = json.loads(value)
        except ValueError:
            raise MorlError(
                f"{origin}: '{name}' looks like a list, but is not JSON. Write it as "
                '["one", "two"], or give each reference a column: ref0, ref1 and so on.'
            ) from None
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if item is not None and _text(origin, name, item).strip()]


def _is_written_list(name: str, value: str) -> bool:
    return fold(name) in ("references", "targets", "ranked") and bool(_WRITTEN_LIST.fullmatch(value))
