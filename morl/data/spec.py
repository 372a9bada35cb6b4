"""Where a data set is, and how to read it."""

import glob
import io
import os
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationInfo, field_validator, model_validator

from morl.data.memory import as_rows, is_rows
from morl.data.parts import Part, Parts
from morl.errors import MorlError

# The validation context of a recipe file, in which a list of file names must not pass for a list of texts.
IN_RECIPE = "recipe"
Value = str | bool | int | float
Format = Literal["jsonl", "json", "csv", "tsv", "parquet", "lines"]


class DataSettings(BaseModel):
    """The settings of a `DataSpec`, which are all that a file reader needs."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    path: str | None = None
    """A file, or the folder of a Hugging Face dataset."""
    dataset: str | None = None
    """The name of a dataset on the Hugging Face hub."""
    config: str | None = None
    split: str | None = None
    source: str | None = None
    """A text file with one source a line, parallel to each of `references`."""
    references: tuple[str, ...] = ()
    """Files, or patterns such as `dev.ref*`."""
    rows: Any = Field(default=None, exclude=True, repr=False)
    """Rows in memory. Only from Python."""
    columns: dict[str, str | tuple[str, ...]] = {}
    """Our name for a column, then the file's. `references` may name several."""
    format: Format | None = None
    """By default, what the file's extension says."""
    delimiter: str | None = None
    quoted: bool | None = None
    """Whether double quotes wrap cells, as in CSV, or are part of the text, as in most TSV."""
    encoding: str = "utf-8-sig"
    where: dict[str, Value | tuple[Value, ...]] = {}
    """Keep only the rows in which each of these columns has this value, or one of these values."""
    part: Part | None = None
    """Take only this part of a seeded split."""
    parts: Parts | None = None
    """The sizes and seed of that split."""
    every: PositiveInt | None = None
    """Take only one row in this many, from all through a file that may be sorted."""
    limit: PositiveInt | None = None
    """Take only this many rows from the top."""
    detokenize: bool = False
    """Close up the spaces that a tokeniser left around punctuation, in sources and references."""

    @model_validator(mode="before")
    @classmethod
    def _from_path_or_rows(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str | os.PathLike):
            return {"path": value}
        value = {"rows": value} if is_rows(value) else value
        if not isinstance(value, dict) or value.get("rows") is None:
            return value
        if info.context == IN_RECIPE:
            raise ValueError("must be one path, or settings such as {path: train.csv}, and not a list")
        return value | {"rows": as_rows(value["rows"])}

    @field_validator("path", "source", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("references", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        values = [value] if isinstance(value, str | os.PathLike) else value
        return [cls._path_as_text(v) for v in values] if isinstance(values, list | tuple) else value

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = "\t" if value in ("tab", r"\t") else value
        if value is not None and (len(value) != 1 or value in '"\r\n'):
            raise ValueError("must be one character, such as ';', or the word tab")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=value)
        except LookupError:
            raise ValueError(f"'{value}' is not an encoding such as cp1252 or utf-16") from None
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(map(bool, (self.path, self.dataset, self.source, self.rows is not None))) != 1:
            raise ValueError("give exactly one of path, dataset and source (or, from Python, rows)")
        if self.references and not self.source:
            raise ValueError("references names files parallel to source; to name a column, use columns.references")
        if self.source and (self.columns or self.format or self.delimiter):
            raise ValueError("parallel text files have no columns, format or delimiter")
        for ours, theirs in self.columns.items():
            if not isinstance(theirs, str) and (ours != "references" or not theirs):
                raise ValueError(f"columns.{ours} must name one column")
        return self

    def __str__(self) -> str:
        name = self.path or self.dataset or " + ".join((self.source or "", *self.references))
        name = name or f"the data in memory ({len(self.rows):,} rows)"
        detail = ", ".join(filter(None, (self.config, self.split, self.part and f"{self.part} part")))
        return f"{name} ({detail})" if detail else name

    def __hash__(self) -> int:
        return hash(str(self))

    def refuse_unused(self, kind: str, *used: str) -> None:
        """Refuse any setting of a file reader that the reader for this `kind` of data would ignore."""
        for name in ("split", "config", "format", "delimiter", "quoted", "encoding"):
            if name not in used and getattr(self, name) != type(self).model_fields[name].default:
                raise MorlError(f"{self}: `{name}` does not apply to {kind}. Remove it.")

    def files(self) -> list[Path]:
        """The local files that this reads: none for a dataset on the hub."""
        named = [Path(n).expanduser() for n in (self.path, self.source) if n]
        if self.path and named[0].is_dir():
            return sorted(file for file in named[0].rglob("*") if _is_content(file, named[0]))
        return named + [file for pattern in self.references for file in _matches(pattern, named[0])]


def _matches(pattern: str, source: Path) -> list[Path]:
    """The files that a pattern names, with ref2 before ref10. The source is never its own reference."""
    path = Path(pattern).expanduser()
    if path.exists():
        return [path]
    found = [Path(name) for name in glob.glob(str(path)) if Path(name).resolve() != source.resolve()]
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))) or [path]


def _is_content(file: Path, folder: Path) -> bool:
    # `datasets` leaves cache-*.arrow files beside a saved dataset whenever someone maps over it.
    parts = file.relative_to(folder).parts
    return file.is_file() and not any(part.startswith((".", "cache-")) for part in parts)
