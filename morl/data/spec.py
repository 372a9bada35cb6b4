"""Where a data set is, and how to read it."""

import hashlib
import io
import json
import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, field_validator, model_validator

from morl.data.text import opened

Format = Literal["jsonl", "json", "csv", "tsv", "parquet", "lines"]


class DataSpec(BaseModel):
    """One data set. A plain string stands for `{path: ...}`."""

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
    columns: dict[str, str | tuple[str, ...]] = {}
    """Our name for a column, then the file's. `references` may name several."""
    format: Format | None = None
    """By default, what the file's extension says."""
    delimiter: str | None = None
    quoted: bool | None = None
    """Whether double quotes wrap cells, as in CSV, or are part of the text, as in most TSV."""
    encoding: str = "utf-8-sig"
    every: PositiveInt | None = None
    """Take only one row in this many, from all through a file that may be sorted."""
    limit: PositiveInt | None = None
    """Take only this many rows from the top."""
    detokenize: bool = False
    """Close up the spaces that a tokeniser left around punctuation, in sources and references."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | os.PathLike) else value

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
        if sum(map(bool, (self.path, self.dataset, self.source))) != 1:
            raise ValueError("give exactly one of path, dataset and source")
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
        part = ", ".join(filter(None, (self.config, self.split)))
        return f"{name} ({part})" if part else name

    def __hash__(self) -> int:
        return hash(str(self))

    def files(self) -> list[Path]:
        """The local files that this reads: none for a dataset on the hub."""
        named = [Path(n).expanduser() for n in (self.path, self.source, *self.references) if n]
        if self.path and named[0].is_dir():
            return sorted(file for file in named[0].rglob("*") if _is_content(file, named[0]))
        return named

    def fingerprint(self) -> str:
        """A hash of the content and of how it is read, but not of where it lies."""
        settings = self.model_dump(exclude={"path", "source", "references"}, exclude_defaults=True)
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for path in self.files():
            with opened(path) as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        if self.dataset:
            from morl.data.reading import stream  # which imports this module

            for row in stream(self):
                digest.update(repr((row.source, row.references, row.columns)).encode())
        return digest.hexdigest()


def _is_content(file: Path, folder: Path) -> bool:
    # `datasets` leaves cache-*.arrow files beside a saved dataset whenever someone maps over it.
    parts = file.relative_to(folder).parts
    return file.is_file() and not any(part.startswith((".", "cache-")) for part in parts)
