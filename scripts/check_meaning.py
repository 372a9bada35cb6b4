"""Compare metrics of kept meaning with labels, and print two Markdown tables.

    python scripts/check_meaning.py DATA [--adapted FOLDER ...] [--only NAME ...] [--dtype bfloat16]

DATA holds `meaning/{sample,smith}.jsonl` (source, output, kept), `meaning/{paws,formality,detox}.jsonl` (source,
output, rating) and `iterater/{dev,test}.jsonl` (source, references, intent). docs/meaning.md says where they are from.
"""

import argparse
import html
import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu, spearmanr

import rewards

Row = tuple[str, str, float]  # A source, its rewrite, and a label or rating that rises with kept meaning.

SAMPLE = Path(__file__).parents[1] / "configs" / "sample"
LABELLED = ("sample", "smith")
RATED = ("paws", "formality", "detox")
# The base models, where the defaults are large ones, so that a CPU can run this.
METRICS: dict[str, dict[str, Any]] = {
    "faithfulness": {},
    "faithfulness without word lists": {"language": "any"},
    "similarity": {},
    "bertscore": {"model": "FacebookAI/roberta-base"},
    "bartscore": {"model": "facebook/bart-base", "direction": "both"},
}


def read(*paths: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for path in paths for line in path.read_text(encoding="utf-8").splitlines()]


def datasets(data: Path) -> dict[str, list[Row]]:
    found = {}
    for name in (*LABELLED, *RATED):
        rows, label = read(data / "meaning" / f"{name}.jsonl"), "rating" if name in RATED else "kept"
        found[name] = [(html.unescape(row["source"]), html.unescape(row["output"]), row[label]) for row in rows]
    found["iterater"] = [
        (row["source"], row["references"][0], float(row["intent"] == "fluency"))
        for row in read(data / "iterater" / "dev.jsonl", data / "iterater" / "test.jsonl")
        if row["intent"] in ("fluency", "meaning-changed")
    ]
    return found


def scored(metric: rewards.Metric, rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    sources, completions, labels = map(list, zip(*rows, strict=True))
    return np.array(metric(sources=sources, completions=completions)), np.array(labels)


def agreement(values: np.ndarray, labels: np.ndarray, is_rated: bool) -> float:
    """Spearman's correlation with ratings, or the AUC for labels."""
    if is_rated:
        return float(spearmanr(values, labels).statistic)
    kept, changed = values[labels == 1], values[labels == 0]
    return float(mannwhitneyu(kept, changed).statistic / (len(kept) * len(changed)))


def line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def heading(*cells: str) -> str:
    return f"{line(list(cells))}\n{'|---' * len(cells)}|"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--adapted", nargs="+", default=[], metavar="FOLDER", help="more models for faithfulness")
    parser.add_argument("--only", nargs="*", choices=METRICS, default=list(METRICS), help="the built-in rows to print")
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()

    sets = datasets(arguments.data)
    references = [(row["source"], row["target"], 1.0) for row in read(SAMPLE / "dev.jsonl", SAMPLE / "test.jsonl")]
    systems = [(title, title.split()[0], METRICS[title]) for title in arguments.only]
    systems += [(Path(folder).name, "faithfulness", {"model": folder}) for folder in arguments.adapted]
    print(
        heading("metric", *(f"{name} ({'Spearman' if name in RATED else 'AUC'}, {len(sets[name])})" for name in sets))
    )
    under = [f"{name}: {label}" for name in LABELLED for label in ("changed", "kept")]
    at_the_limit = [heading("share under 0.5", *under, "the sample's references")]
    for title, kind, options in systems:
        metric = rewards.load(kind, dtype=arguments.dtype, **options)
        found = {name: scored(metric, rows) for name, rows in sets.items()}
        print(line([title, *(f"{agreement(*found[name], name in RATED):.3f}" for name in sets)]), flush=True)
        if kind == "faithfulness":
            groups = [values[labels == kept] for values, labels in map(found.__getitem__, LABELLED) for kept in (0, 1)]
            groups.append(scored(metric, references)[0])
            at_the_limit.append(line([title, *(f"{np.mean(values < 0.5):.1%}" for values in groups)]))
    print("", *at_the_limit, sep="\n")


if __name__ == "__main__":
    main()
