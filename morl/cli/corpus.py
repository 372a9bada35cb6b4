"""`morl corpus`: choose paragraphs to be rated, label them from the ratings, and describe a data set."""

import re
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import fields
from statistics import fmean
from typing import Any

from rapidfuzz.distance import Levenshtein

from morl import data
from morl.data import ratings
from morl.errors import MorlError
from morl.storage.tables import write_table
from rewards.progress import progress
from rewards.sentences import sentences


def corpus(arguments: Namespace) -> None:
    {"select": select, "label": label, "stats": stats}[arguments.action](arguments)


def select(arguments: Namespace) -> None:
    (least, most), counts = arguments.words, Counter[bool]()
    if least > most:
        raise MorlError(f"--words {least} {most}: give the least first")

    def chosen() -> Iterator[dict[str, Any]]:
        for row in progress("selecting", data.stream(arguments.file, texts=True)):
            fits = least <= len(row.source.split()) <= most and len(sentences(row.source)) >= arguments.sentences
            counts[fits] += 1
            if fits:
                yield {"text": row.source, **row.columns} | ({"references": row.references} if row.references else {})

    write_table(arguments.output, chosen())
    print(f"Kept {counts[True]:,} of {counts.total():,} paragraphs.")


def label(arguments: Namespace) -> None:
    given = {field.name: getattr(arguments, field.name) for field in fields(ratings.Rules)}
    rules = ratings.Rules(**{name: value for name, value in given.items() if value is not None})
    rows = data.read(arguments.file, needs=ratings.COLUMNS, texts=True)
    found = ratings.Corpus.of(rows, rules)
    labels = {text: ratings.label(scores, rules.threshold) for text, scores in found.scores.items()}
    kept = [text for text, kind in labels.items() if kind in ("formal", "informal")]
    write_table(
        arguments.output, ({"text": text, "label": labels[text], "scores": found.scores[text]} for text in kept)
    )

    print(f"Rejected {len(found.rejected):,} of {found.tasks.total():,} tasks.")
    for (rater, task), faults in found.rejected.items():
        print(f"    {rater!r} on {task!r}: {', '.join(faults)}")
    if all(ratings.gold(row) is None for row in rows):
        print("No row has a gold score, so no task was checked against one.")
    if blocked := found.blocked():
        print(f"The paper would block {', '.join(map(repr, blocked))}.")
    print("Texts:", ", ".join(f"{count:,} {kind}" for kind, count in sorted(Counter(labels.values()).items())))
    pairs = [(scores[0], scores[1]) for scores in found.scores.values() if len(scores) > 1]
    sides = [(first > rules.threshold, second > rules.threshold) for first, second in pairs if first and second]
    for name, compared in (("scores", pairs), ("labels", sides)):
        if compared:
            same = fmean(first == second for first, second in compared)
            print(
                f"The first two raters' {name}: {same:.1%} agree, and Cohen's kappa is {ratings.kappa(compared):.3f}."
            )


def stats(arguments: Namespace) -> None:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    vocabularies: dict[str, set[str]] = defaultdict(set)
    for row in progress("counting", data.stream(arguments.file)):
        kind = "" if row.columns.get("label") is None else " ".join(str(row.columns["label"]).split())
        sides = [("sources" if row.references else "texts", row.source), *(("references", r) for r in row.references)]
        for side, text in sides:
            name, distance = f"{kind} {side}".strip(), Levenshtein.distance(row.source, text)
            counts[name].update(texts=1, sentences=len(sentences(text)), words=len(text.split()), edits=distance)
            vocabularies[name].update(re.findall(r"\w+", text.lower()))
    print(
        "| | paragraphs | sentences | vocabulary | words each | sentences each | characters edited |",
        "|---" * 7 + "|",
        sep="\n",
    )
    for name, count in counts.items():
        totals = (f"{total:,}" for total in (count["texts"], count["sentences"], len(vocabularies[name])))
        means = (f"{count[key] / count['texts']:.2f}" for key in ("words", "sentences", "edits"))
        print("|", " | ".join([repr(name)[1:-1], *totals, *means]), "|")
