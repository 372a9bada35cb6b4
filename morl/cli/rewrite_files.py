"""Rewrite a file or a stream of any length, a chunk at a time."""

import codecs
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, islice, zip_longest
from pathlib import Path
from typing import Any, BinaryIO

from morl import data
from morl.data import DataSpec, Example
from morl.data.columns import fold
from morl.data.example import SUPPLIED
from morl.data.formats import FORMATS
from morl.data.text import Line
from morl.methods.ranking import Choice, Rewriter
from morl.policy import meaning, template
from morl.storage.tables import write_table
from morl.storage.writing import output_file
from morl.train import processes
from rewards.checking import Checked
from rewards.progress import progress

log = logging.getLogger(__name__)

# Batches in a chunk: enough that sorting by length leaves little padding.
BATCHES = 8
Rewritten = Iterator[tuple[Example, dict[str, Any], Choice]]
"""Each example, the row that it was read from, and its rewrite."""


def run(rewriter: Rewriter, source: DataSpec, target: Path | None, stdout: BinaryIO, check: bool) -> None:
    """Write a table if the target is named like one, and otherwise one line for each line or row."""
    rewritten = _rewritten(rewriter, source, check, live=not target and stdout.isatty())
    if not processes.is_main():
        for _ in rewritten:
            pass
    elif target and target.suffix.lower() in FORMATS:
        write_table(target, _table_rows(rewritten))
    else:
        with ExitStack() as stack:
            file = stack.enter_context(output_file(target)) if target else stdout
            _write_lines(file, rewritten, "utf-8" if file.isatty() else source.encoding)


def _rewritten(rewriter: Rewriter, source: DataSpec, check: bool, live: bool) -> Rewritten:
    """`live` output goes to a terminal, where it shows its own progress."""
    typed = source.path == "/dev/stdin" and sys.stdin.isatty()
    size = 1 if typed else BATCHES * rewriter.decoding.batch_size * processes.count()
    rows = data.stream_document(source, needs=_columns(rewriter))
    kept = undone = 0

    def rewrite(examples: list[Example]) -> list[tuple[Choice, Checked | None]]:
        choices, sources = rewriter.attempt(examples), [example.source for example in examples]
        texts = [one.text if one.usable else text for one, text in zip(choices, sources, strict=True)]
        return list(zip_longest(choices, rewriter.policy.check(sources, texts) if check else []))

    with progress("Rewriting", None, **({"delay": float("inf")} if live or typed else {})) as bar:
        while chunk := processes.on_main(lambda: list(islice(rows, size))):
            results = processes.sharded(rewrite, [example for example, _ in chunk])
            bar.update(len(chunk))
            for (example, row), (choice, checked) in zip(chunk, results, strict=True):
                if example.source.strip() and not choice.usable:
                    why = "was empty" if choice.finished else "reached the token limit or lost a part"
                    choice = choice._replace(text=_left_as_it_was(example, why))
                elif checked:
                    choice = choice._replace(text=checked.text)
                    kept, undone = kept + len(checked.kept), undone + len(checked.undone)
                yield example, row, choice
    if check:
        log.info(meaning.summary(kept, undone))


def _left_as_it_was(example: Example, why: str) -> str:
    log.warning(f"{example.origin}: the rewrite {why}, so the text is left as it was.")
    return example.source


def _columns(rewriter: Rewriter) -> list[str]:
    needs = {*template.columns(rewriter.policy.codec.template), *(rewriter.reward.needs if rewriter.reward else ())}
    supplied = rewriter.fill(Example("")).columns.keys()
    return sorted(needs - (SUPPLIED - {"references"}) - supplied)


def _write_lines(file: BinaryIO, rewritten: Rewritten, encoding: str) -> None:
    """A plain document keeps its encoding, its byte order mark and each line's ending."""
    encoding = encoding.removesuffix("-sig")
    encoder = codecs.getincrementalencoder(encoding)()
    for example, row, choice in rewritten:
        text = choice.text
        try:
            text.encode(encoding)
        except UnicodeEncodeError as error:
            text = _left_as_it_was(example, f"has {text[error.start]!r}, which {encoding} cannot write")
        before, after = (row.mark, row.ending) if isinstance(row, Line) else ("", "\n")
        file.write(encoder.encode(before + text.replace("\r\n", " ").translate({10: " ", 13: " "}) + after))
        file.flush()


def _table_rows(rewritten: Rewritten) -> Iterator[dict[str, Any]]:
    """Each row as it was read. New columns take names that are free."""
    renamed = set()
    for example, row, choice in rewritten:
        taken = set(map(fold, row))
        result = dict(row) if "source" in taken else {"source": example.source, **row}
        for wanted, value in {"output": choice.text, "candidates": choice.candidates or None}.items():
            name = next(n for n in (f"{wanted}_{n}" if n > 1 else wanted for n in count(1)) if n not in taken)
            if value is not None:
                result[name] = value
                if name != wanted and name not in renamed:
                    renamed.add(name)
                    log.warning(f"{example.origin}: the row has its own '{wanted}', so the new column is '{name}'.")
        yield result
