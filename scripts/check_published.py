"""Compare the metrics with values that their authors published. Exits with 1 if one is too far off.

    python scripts/check_published.py DATA [gleu sari bleu bartscore bertscore perplexity rerank]

docs/metrics.md says what DATA holds and where it comes from. Perplexity runs GPT-2-large over
10,000 sentences twice, so it runs only when named; --systems and --directions narrow it. So does rerank.
"""

import argparse
import itertools
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import rewards
from morl.data.text import detokenized
from morl.methods.ranking import paper_reward
from morl.settings.methods import Rerank

DIRECTIONS = {"pos2neg": "positive", "neg2pos": "negative"}


@dataclass
class Check:
    what: str
    ours: float
    published: float
    tolerance: float | None  # None where the definitions differ on purpose.

    @property
    def failed(self) -> bool:
        return self.tolerance is not None and abs(self.ours - self.published) > self.tolerance


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


def read_pairs(path: Path) -> dict[str, list[Any]]:
    rows = [json.loads(line) for line in read_lines(path)]
    return {"sources" if key == "source" else key: [row[key] for row in rows] for key in rows[0]}


def corpus(metric: rewards.Metric, **batch: Any) -> float:
    return metric.aggregate(metric.statistics(**batch))


def gleu(published: dict[str, Any], arguments: argparse.Namespace) -> Iterator[Check]:
    expected = published["jfleg_gleu"]
    for draws, split in itertools.product(("seeded", "expected"), ("dev", "test")):
        # The published figures carry the noise of their draws, which only `seeded` repeats.
        metric, tolerance = rewards.load("gleu", draws=draws), 0.1 if draws == "seeded" else None
        pairs, case = read_pairs(arguments.data / "jfleg" / f"{split}.jsonl"), f"draws={draws}, JFLEG {split}"
        copied = corpus(metric, **pairs, completions=pairs["sources"])
        yield Check(f"{case}, source", copied, expected["source"][split], tolerance)
        held_out = [
            corpus(
                metric,
                sources=pairs["sources"],
                completions=[row[k] for row in pairs["references"]],
                references=[row[:k] + row[k + 1 :] for row in pairs["references"]],
            )
            for k in range(4)
        ]
        yield Check(f"{case}, each reference left out", sum(held_out) / 4, expected["reference"][split], tolerance)


def sari(published: dict[str, Any], arguments: argparse.Namespace) -> Iterator[Check]:
    metric, expected, folder = rewards.load("sari"), published["sari"], arguments.data / "checks" / "turkcorpus"
    ours = corpus(metric, **read_pairs(folder / "test.jsonl"), completions=read_lines(folder / "ACCESS.txt"))
    yield Check("TurkCorpus, ACCESS", ours, expected["turkcorpus_test"]["ACCESS"], 0.01)
    example = expected["easse_readme"]
    ours = corpus(metric, sources=example["sources"], completions=example["outputs"], references=example["references"])
    yield Check("EASSE's example", ours, example["corpus_sari"], 0.01)
    example = expected["sentence_level"]
    for number, (output, value) in enumerate(example["scores"].items(), 1):
        (ours,) = metric(sources=[example["source"]], completions=[output], references=[example["references"]])
        yield Check(f"the original sentence-level script, example {number}", ours, value, None)


def bartscore(published: dict[str, Any], arguments: argparse.Namespace) -> Iterator[Check]:
    expected = published["bartscore"]
    metric = rewards.load("bartscore", model=expected["model"])
    (ours,) = metric(sources=[expected["source"]], completions=[expected["target"]])
    yield Check("one pair", ours, expected["score"], 1e-3)
    several = expected["multi_ref_max"]
    backward = rewards.load("bartscore", model=expected["model"], against="references", direction="backward")
    values = backward(completions=several["sources"], references=several["targets"])
    for number, (ours, value) in enumerate(zip(values, several["scores"], strict=True), 1):
        yield Check(f"best of two references, example {number}", ours, value, 1e-3)


def bertscore(published: dict[str, Any], arguments: argparse.Namespace) -> Iterator[Check]:
    expected, outputs = published["bertscore"], {"P": "precision", "R": "recall", "F1": "f1"}
    metrics = {key: rewards.load("bertscore", output=output) for key, output in outputs.items()}
    for key, metric in metrics.items():
        values = metric(sources=expected["refs"], completions=expected["cands"])
        for number, (ours, value) in enumerate(zip(values, expected[key], strict=True), 1):
            yield Check(f"{key}, example {number}", ours, value, 1e-3)


def yelp_cells(published: dict[str, Any], arguments: argparse.Namespace) -> Iterator[tuple[str, Any, Any]]:
    """The name, batch and published figures of each system and direction in Table 16."""
    folder = arguments.data / "checks" / "yelp"
    pairs = read_pairs(folder / "pairs.jsonl")
    table = published["yelp_prompt_and_rerank_table_16"]
    for system in arguments.systems or table:
        columns = pairs | {"completions": [detokenized(line) for line in read_lines(folder / f"outputs/{system}.txt")]}
        for direction in arguments.directions:
            rows = [row for row, style in enumerate(pairs["source_style"]) if style == DIRECTIONS[direction]]
            batch = {name: [column[row] for row in rows] for name, column in columns.items()}
            yield f"{system} {direction}", batch, table[system]["published"][direction]


def bleu(published: dict[str, Any], arguments: argparse.Namespace) -> Iterator[Check]:
    for name, batch, expected in yelp_cells(published, arguments):
        for against, key in (("references", "r_sbleu"), ("sources", "s_sbleu")):
            ours = corpus(rewards.load("bleu", against=against), **batch)
            # The table has one decimal.
            yield Check(f"{name}, against the {against}", round(ours, 1), expected[key], 0.3 + 1e-9)


def perplexity(published: dict[str, Any], arguments: argparse.Namespace) -> Iterator[Check]:
    model = "openai-community/gpt2-large"
    like_theirs = rewards.load("perplexity", model=model, average="tokens", start_token=False)
    averages = {name: rewards.load("perplexity", model=model, average=name) for name in ("mean", "median", "tokens")}
    for name, batch, expected in yelp_cells(published, arguments):
        yield Check(f"{name}, average=tokens start_token=false", corpus(like_theirs, **batch), expected["ppl"], None)
        statistics = averages["mean"].statistics(**batch)
        for average, metric in averages.items():
            yield Check(f"{name}, average={average}", metric.aggregate(statistics), expected["ppl"], None)


def rerank(_: dict[str, Any], arguments: argparse.Namespace) -> Iterator[Check]:
    """Tables 8 and 16 have the paper's own classifier, and here the judge is the SST-2 DistilBERT."""
    folder = arguments.data / "checks" / "yelp"
    pairs, found = read_pairs(folder / "pairs.jsonl"), read_pairs(folder / "gptj_candidates.jsonl")
    references = dict(zip(pairs["sources"], pairs["references"], strict=True))
    rows = [row for row, style in enumerate(found["source_style"]) if style == "positive"]
    sources, texts = [found["sources"][row] for row in rows], np.array([found["candidates"][row] for row in rows])
    styles = {"source_style": ["positive"] * texts.size, "target_style": ["negative"] * texts.size}
    scores = paper_reward(Rerank(fluency=True)).score(
        sources=np.repeat(sources, 3).tolist(), completions=texts.ravel().tolist(), **styles
    )
    totals, fluency = (np.reshape(column, texts.shape) for column in (scores.total, scores.contributions["fluency"]))
    judge = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    metrics = {
        "accuracy": rewards.load("classifier", model=judge, label="NEGATIVE", output="accuracy"),
        "reference BLEU": rewards.load("bleu", against="references"),
        "source BLEU": rewards.load("bleu"),
    }
    for name, ranks, published in (
        ("top choice", np.zeros_like(totals), (0.81, 25.3, 50.5)),
        ("reranked with fluency", totals, (0.79, 25.9, 51.5)),
        ("reranked without fluency", totals - fluency, (0.87, 23.0, 47.7)),
    ):
        batch = {"sources": sources, "references": [references[source] for source in sources]}
        batch["completions"] = texts[np.arange(len(texts)), ranks.argmax(1)].tolist()
        for (what, metric), value in zip(metrics.items(), published, strict=True):
            yield Check(f"{name}, {what}", corpus(metric, **batch), value, None)


def main() -> int:
    checks = {check.__name__: check for check in (gleu, sari, bleu, bartscore, bertscore, perplexity, rerank)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("metrics", nargs="*", default=list(checks)[:-2])
    parser.add_argument("--systems", nargs="+", help="of Table 16; default: all")
    parser.add_argument("--directions", nargs="+", choices=DIRECTIONS, default=list(DIRECTIONS))
    arguments = parser.parse_args()
    values = arguments.data / "checks" / "published_values.json"
    if not values.is_file():
        parser.error(f"there is no {values}")
    if not set(arguments.metrics) <= set(checks):
        parser.error(f"metrics are among {', '.join(checks)}")
    published = json.loads(values.read_text(encoding="utf-8"))
    failures = 0
    print(f"{'metric':11}{'case':66}{'ours':>11}{'published':>11}{'gap':>11}")
    for name in arguments.metrics:
        for check in checks[name](published, arguments):
            verdict = "" if check.tolerance is None else "TOO FAR" if check.failed else "ok"
            figures = f"{check.ours:11.5f}{check.published:11.5f}{check.ours - check.published:+11.5f}"
            print(f"{name:11}{check.what:66}{figures}  {verdict}", flush=True)
            failures += check.failed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
