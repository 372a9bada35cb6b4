"""Turn a clone of a public repository into the files that the bundled recipes read.

git clone https://github.com/taku-ito/INLG2019_SentRev
python scripts/prepare_data.py smith INLG2019_SentRev
"""

import argparse
import csv
import hashlib
import io
import json
import os
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from morl import data
from morl.errors import MorlError
from morl.storage.tables import write_table
from rewards.sentences import sentences

Files = dict[str, list[dict[str, Any]]]
"""Rows by the name of their file under data/, without its .jsonl."""

SENTIMENTS = [("negative", "positive"), ("positive", "negative")]
LONGEST_PARAGRAPH = 120


def smith(clone: Path) -> Files:
    def pairs(name: str) -> list[tuple[str, str]]:
        rows = data.read({"source": clone / f"SMITH/{name}.src", "references": clone / f"SMITH/{name}.tgt"}, pairs=True)
        return [(_detokenized(row.source), _detokenized(row.references[0])) for row in rows if "<*>" not in row.source]

    # Upstream has no training set, so its large test set is divided.
    parts: dict[str, list[tuple[str, str]]] = {"dev": pairs("dev"), "test": []}
    rest: list[tuple[str, str]] = []
    for draft, formal in pairs("test"):
        (rest if _hash(re.sub(r"\W", "", formal.lower())) % 10 else parts["test"]).append((draft, formal))
    random.Random(0).shuffle(rest)
    left = iter(rest)
    parts["train"] = list(islice(left, 465))
    files: Files = {f"smith/{name}": [_pair(*pair) for pair in some] for name, some in parts.items()}
    for name, count in {"style": 1700, "style_judge": 1500}.items():
        files[f"smith/{name}"] = [
            {"text": text, "label": label}
            for pair in islice(left, count)
            for text, label in zip(pair, ("draft", "formal"), strict=True)
        ]
    return files | {"smith/drafts": [{"source": draft} for draft, _ in left]}


def yelp(clone: Path) -> Files:
    files: Files = defaultdict(list)
    draw = random.Random(0)
    for source, target in SENTIMENTS:
        stem = clone / f"datasets/yelp_clean/gt_{source}"
        rows = data.read({"source": f"{stem}_input.txt", "references": f"{stem}_output.txt"}, pairs=True)
        draw.shuffle(rows)
        for name, some in {"train": rows[:200], "dev": rows[200:250], "test": rows[250:]}.items():
            styles = {"source_style": source, "target_style": target}
            files[f"yelp/{name}"] += [_pair(row.source, *row.references) | styles for row in some]
    return files


def yelp_unpaired(clone: Path) -> Files:
    rows = [
        {"source": re.sub(r" (?=[.,!?;:%)]|n't\b|'\w)", "", row.source.strip())}
        | {"source_style": source, "target_style": target}
        for number, (source, target) in enumerate(SENTIMENTS)
        for row in data.read({"path": clone / f"data/yelp/sentiment.dev.{number}", "format": "lines"})
    ]
    return {"yelp/unpaired": rows}


def jfleg(clone: Path) -> Files:
    def rows(name: str) -> list[data.Example]:
        return data.read({"source": clone / name / f"{name}.src", "references": clone / name / f"{name}.ref[0-3]"})

    return {f"jfleg/{name}": [_pair(row.source, *row.references) for row in rows(name)] for name in ("dev", "test")}


def tetra(clone: Path) -> Files:
    """Each paper has a file for each editor. Papers are kept whole, and only what was edited is kept."""
    edited: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file in _files(clone, "original/*.xml"):
        bucket = _hash(file.stem.rpartition("-")[0]) % 100
        part = "test" if bucket < 20 else "dev" if bucket < 35 else "train"
        for pieces in _paragraphs(file):
            for kind, units in {"paragraphs": [pieces], "sentences": _sentences(pieces)}.items():
                for source, reference in (map(_joined, zip(*unit, strict=True)) for unit in units):
                    if source and reference and reference != source:
                        edited[f"tetra/{kind}.{part}"][source].append(reference)
    files = {
        name: [_pair(source, *dict.fromkeys(refs)) for source, refs in rows.items()] for name, rows in edited.items()
    }
    for name, part, count in [
        ("train", "train", 56),
        ("prompts", "train", 79),
        ("dev", "dev", 40),
        ("test", "test", 54),
    ]:
        rows = files.get(f"tetra/paragraphs.{part}", [])
        files[f"paragraphs/{name}"] = [row for row in rows if len(row["source"].split()) <= LONGEST_PARAGRAPH][:count]
    return files


def _paragraphs(file: Path) -> Iterator[list[tuple[str, str]]]:
    """Each paragraph as (original, edited) pieces. Two backslashes start a new one."""
    try:
        document = ElementTree.parse(file).getroot()
    except ElementTree.ParseError as error:
        print(f"Skipped {file}: {error}")
        return
    for section in (section for section in document if section.tag != "title"):
        paragraphs: list[list[tuple[str, str]]] = [[]]
        for element in section:
            if element.tag == "edit":
                paragraphs[-1].append((element.text or "", element.get("crr", "")))
                continue
            for number, text in enumerate((element.text or "").split("\\\\")):
                paragraphs += [[]] if number else []
                paragraphs[-1] += [(sentence, sentence) for sentence in sentences(text)]
        yield from filter(None, paragraphs)


def _sentences(pieces: list[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    """Runs of pieces, cut where the original and the edit both end a sentence."""
    start = 0
    for end in range(1, len(pieces)):
        ended = all(_joined(side).endswith((".", "?", "!")) for side in zip(*pieces[start:end], strict=True))
        if ended and any(text.strip()[:1].isupper() for text in pieces[end]):
            yield pieces[start:end]
            start = end
    yield pieces[start:]


def _joined(pieces: tuple[str, ...]) -> str:
    text = " ".join(" ".join(pieces).replace("\\\\", " ").split())
    return re.sub(r"(?<=\() | (?=[.,!?;:)](?!\d))", "", text)


def f1000rd(clone: Path) -> Files:
    nodes = (node for file in _files(clone, "data/itg/*/v1.json") for node in json.loads(file.read_bytes())["nodes"])
    texts = (node["content"].split() for node in nodes if node["ntype"] == "p")
    rows = [{"text": " ".join(words)} for words in texts if 20 <= len(words) <= LONGEST_PARAGRAPH]
    return {"paragraphs/formal": random.Random(0).sample(rows, min(32, len(rows)))}


def onestop(clone: Path) -> Files:
    """A row has one paragraph at three levels, easiest first. Articles are kept whole."""
    files: Files = defaultdict(list)
    for file in _files(clone, "Texts-Together-OneCSVperFile/*.csv"):
        part = {0: "test", 1: "dev"}.get(_hash(file.stem) % 100 // 10, "train")
        try:
            text = file.read_text("utf-8-sig")
        except UnicodeDecodeError:
            text = file.read_text("cp1252", "replace")
        for row in islice(csv.reader(io.StringIO(text)), 1, None):
            texts = [" ".join(cell.split()) for cell in reversed(row[:3])]
            words = [set(text.lower().split()) for text in texts]
            # Where one level drops a paragraph, the rows below it hold unrelated ones.
            if len(set(texts) - {""}) == 3 and all(len(a & b) >= 0.3 * len(a | b) for a, b in pairwise(words)):
                files[f"onestop/{part}"].append({"ranked": texts})
                files[f"onestop/pairs.{part}"].append({"source": texts[0], "target": texts[-1]})
    return files


def bible(clone: Path) -> Files:
    def verses(version: str, book: str) -> dict[tuple[int, int], str]:
        return {
            (int(file.stem.removeprefix(book)), int(number)): text.strip()
            for file in _files(clone, f"Data/Bibles/{version}/{book}/{book}*.txt")
            for number, text in re.findall(r"^(\d+) +(\S.*)", file.read_text("utf-8-sig"), re.MULTILINE)
        }

    def aligned(*books: str) -> Iterator[dict[str, str]]:
        for book in books:
            versions = {version: verses(version, book) for version in ("WEB", "KJV", "BBE", "YLT")}
            for verse in sorted(set.intersection(*map(set, versions.values()))):
                yield {version: texts[verse] for version, texts in versions.items()}

    styles = [
        {"text": verse[style], "label": style, "neutral": verse["WEB"]}
        for books, names in [(("Genesis", "Luke", "Proverbs"), ("BBE", "YLT")), (("John",), ("KJV",))]
        for verse in aligned(*books)
        for style in names
    ]
    return {"bible/dev": list(aligned("Acts")), "bible/styles": styles}


def _pair(source: str, *references: str) -> dict[str, Any]:
    return {"source": source.strip(), "references": [text.strip() for text in references]}


def _hash(text: str) -> int:
    return int(hashlib.sha1(text.encode()).hexdigest(), 16)


def _detokenized(text: str) -> str:
    text = " ".join(text.split()).replace(" - ", "-")
    return re.sub(r"(?<=[(\[]) | (?=[.,!?;:%](?!\d)|[)\]]|(?:n't|['’]s)\b)", "", text)


def _files(clone: Path, pattern: str) -> list[Path]:
    if not (found := sorted(clone.glob(pattern))):
        raise MorlError(f"{clone} has no {pattern}.")
    return found


SOURCES: dict[str, tuple[str, Callable[[Path], Files]]] = {
    "smith": ("taku-ito/INLG2019_SentRev", smith),
    "yelp": ("suzgunmirac/prompt-and-rerank", yelp),
    "yelp-unpaired": ("lijuncen/Sentiment-and-Style-Transfer", yelp_unpaired),
    "jfleg": ("keisks/jfleg", jfleg),
    "tetra": ("chemicaltree/tetra", tetra),
    "f1000rd": ("UKPLab/f1000rd", f1000rd),
    "onestop": ("nishkalavallabhi/OneStopEnglishCorpus", onestop),
    "bible": ("keithecarlson/StyleTransferBibleData", bible),
}


def main(words: list[str] | None = None) -> None:
    listed = "\n".join(f"  {name:14} https://github.com/{repository}" for name, (repository, _) in SOURCES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"names:\n{listed}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=SOURCES, metavar="NAME")
    parser.add_argument("clone", type=Path, metavar="CLONE")
    parser.add_argument("--to", type=Path, default=Path("data"), metavar="DIR", help="default: data")
    arguments = parser.parse_args(words)
    repository, prepare = SOURCES[arguments.name]
    try:
        files = {arguments.to / f"{name}.jsonl": rows for name, rows in prepare(arguments.clone).items()}
    except MorlError as error:
        raise SystemExit(f"{error} CLONE must be a clone of https://github.com/{repository}") from None
    for path in filter(os.path.lexists, files):
        raise SystemExit(f"{path} exists already. Move it, or give another folder with --to")
    for path, rows in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_table(path, rows)
        print(f"{path}: {len(rows):,} rows")


if __name__ == "__main__":
    main()
