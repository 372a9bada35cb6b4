"""Split SMITH into the files that the `academic` recipe reads.

git clone https://github.com/taku-ito/INLG2019_SentRev
python scripts/prepare_smith.py INLG2019_SentRev/SMITH data/smith
"""

import json
import random
import sys
from itertools import islice
from pathlib import Path

from morl import data

GAP = "<*>"


def main(upstream: Path, target: Path) -> None:
    specs = [data.DataSpec(source=f"{upstream}/{n}.src", references=(f"{upstream}/{n}.tgt",)) for n in ("dev", "test")]
    # One draft for each published sentence, so that no sentence is in two files.
    drafts = {
        row.references[0]: row.source for spec in specs for row in data.read(spec, pairs=True) if GAP not in row.source
    }
    pairs = iter(random.Random(0).sample(list(drafts.items()), len(drafts)))
    files: dict[str, list[dict[str, str]]] = {}
    for name, count in {"train": 465, "dev": 335, "test": 739}.items():
        files[name] = [{"source": draft, "target": formal} for formal, draft in islice(pairs, count)]
    for name, count in {"style": 1700, "style_judge": 1500}.items():
        files[name] = [
            {"text": text, "label": label}
            for pair in islice(pairs, count)
            for label, text in zip(("formal", "draft"), pair, strict=True)
        ]
    files["drafts"] = [{"source": draft} for _, draft in pairs]
    target.mkdir(parents=True)
    for name, rows in files.items():
        (target / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        print(f"{name}: {len(rows)} rows")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
