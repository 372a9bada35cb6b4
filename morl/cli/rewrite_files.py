"""Rewrite a file or a stream of any length, a chunk at a time."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from morl import data
from morl.data import DataSpec, Example
from morl.data.example import SUPPLIED
from morl.methods.ranking import Rewriter
from morl.policy import template
from morl.storage.writing import atomically, check_output
from morl.train import processes

log = logging.getLogger(__name__)

# Batches in a chunk: enough that sorting by length leaves little padding.
BATCHES = 8


def run(rewriter: Rewriter, source: DataSpec, target: Path | None) -> None:
    """Write JSON Lines to a `.jsonl` target, and otherwise one line for each line or row. No target means stdout."""
    rows: Iterator[Example] = iter(())
    file: TextIO = sys.stdout
    as_json = target is not None and target.suffix.lower() == ".jsonl"
    typed = source.path == "/dev/stdin" and sys.stdin.isatty()
    size = 1 if typed else BATCHES * rewriter.decoding.batch_size * processes.count()
    with ExitStack() as stack:

        def begin() -> None:
            nonlocal rows, file
            rows = data.stream_document(source, needs=_columns(rewriter))
            if target:
                file = _open(target, source, stack)

        processes.on_main(begin)
        while chunk := processes.on_main(lambda: list(islice(rows, size))):
            rewrites = processes.sharded(rewriter.attempt, chunk)
            if not processes.is_main():
                continue
            for example, (text, finished, candidates) in zip(chunk, rewrites, strict=True):
                if example.source.strip() and not (finished and text.strip()):
                    # Half a rewrite would lose the rest of the author's text.
                    why = "was empty" if finished else "reached the token limit or lost a part"
                    log.warning(f"{example.origin}: the rewrite {why}, so the text is left as it was.")
                    text = example.source
                print(
                    _json(example, text, candidates) if as_json else text.replace("\r", "").replace("\n", " "),
                    file=file,
                )
            file.flush()


def _columns(rewriter: Rewriter) -> list[str]:
    needs = {*template.columns(rewriter.policy.codec.template), *(rewriter.reward.needs if rewriter.reward else ())}
    supplied = rewriter.fill(Example("")).columns.keys()
    return sorted(needs - (SUPPLIED - {"references"}) - supplied)


def _json(example: Example, text: str, candidates: list[dict[str, Any]]) -> str:
    references = {"references": example.references} if example.references else {}
    row = {"source": example.source, **references, **example.columns, "output": text}
    return json.dumps(row | ({"candidates": candidates} if candidates else {}), ensure_ascii=False, default=str)


def _open(target: Path, source: DataSpec, stack: ExitStack) -> TextIO:
    check_output(target, source.files())
    # A pipe or a device cannot be replaced.
    path = target if target.exists() and not target.is_file() else stack.enter_context(atomically(target.resolve()))
    return stack.enter_context(path.open("w", encoding="utf-8"))
