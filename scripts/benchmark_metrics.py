"""Time each model metric against its usual implementation, on the same rows and the same weights.

    python scripts/benchmark_metrics.py sentences.jsonl paragraphs.jsonl

Each file holds {source, references} rows and becomes one workload shaped like a PPO step: a few
sources, with several different rewrites of each. The usual implementation gets its rows sorted by
length and is credited with the best of several batch sizes. The last column is the largest
difference between the two sets of scores, relative for values over 1.
"""

import argparse
import json
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from torch.nn.functional import cross_entropy

import rewards
from rewards.checkpoint import Checkpoint

Usual = Callable[[list[str], list[str], int], list[float]]  # (sources, completions, batch size)

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BERT = "distilbert/distilbert-base-uncased"
RUBRIC = "Grade the fluency of this text: {completion}"
PAPER = ["classifier", "perplexity", "similarity", "bartscore"]
OPTIONS: dict[str, dict[str, Any]] = {
    "classifier": {"model": SST2, "label": 1},
    "perplexity": {"model": "distilbert/distilgpt2"},
    "similarity": {"model": "sentence-transformers/all-MiniLM-L6-v2"},
    "bartscore": {"model": "facebook/bart-base"},
    "bertscore": {"model": BERT, "layer": 2},
    "cloze": {"model": BERT, "labels": ["good", "bad"], "label": "good"},
    # The time does not depend on what the classes mean, and an NLI model of this size would take as long.
    "entailment": {"model": SST2, "label": 1, "direction": "forward"},
    "reward_model": {"model": "cross-encoder/ms-marco-MiniLM-L6-v2"},
    "judge": {"model": "distilbert/distilgpt2", "rubric": RUBRIC},
}


def padded(checkpoint: Checkpoint, model: Any, size: int, texts: list[str], side: str = "right") -> Iterator[Any]:
    tokenizer = checkpoint.tokenizer
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    for start in range(0, len(texts), size):
        yield tokenizer(texts[start : start + size], padding=True, padding_side=side, return_tensors="pt").to(
            model.device
        )


def mean_losses(logits: torch.Tensor, labels: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    losses = cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
    return (losses.view_as(mask) * mask).sum(1) / mask.sum(1)


def text_classification(checkpoint: Checkpoint, output: int, function: str, paired: bool) -> Usual:
    """transformers' pipeline."""
    model = checkpoint.weights("ForSequenceClassification")
    pipeline = hf.pipeline("text-classification", model=model, tokenizer=checkpoint.tokenizer, device=model.device)

    def run(sources: list[str], texts: list[str], size: int) -> list[float]:
        rows = [{"text": s, "text_pair": t} for s, t in zip(sources, texts, strict=True)] if paired else texts
        results = pipeline(rows, batch_size=size, top_k=None, function_to_apply=function)
        return [next(c["score"] for c in row if c["label"] == model.config.id2label[output]) for row in results]

    return run


def perplexity(checkpoint: Checkpoint) -> Usual:
    """Padded batches and full logits, as in the `evaluate` library."""
    model, start = checkpoint.weights("ForCausalLM"), checkpoint.tokenizer.bos_token or checkpoint.tokenizer.eos_token

    def run(sources: list[str], texts: list[str], size: int) -> list[float]:
        values = []
        for batch in padded(checkpoint, model, size, [start + text for text in texts]):
            logits = model(**batch, use_cache=False).logits[:, :-1]
            values += mean_losses(logits, batch.input_ids[:, 1:], batch.attention_mask[:, 1:]).exp().tolist()
        return values

    return run


def similarity(checkpoint: Checkpoint) -> Usual:
    """sentence-transformers' `encode`, on each column."""
    model = checkpoint.sentence_encoder()
    return lambda sources, texts, size: model.similarity_pairwise(
        model.encode(sources, batch_size=size), model.encode(texts, batch_size=size)
    ).tolist()


def bartscore(checkpoint: Checkpoint) -> Usual:
    """Padded batches of pairs and full logits, as in the authors' scorer."""
    model = checkpoint.weights("ForSeq2SeqLM")

    def run(sources: list[str], texts: list[str], size: int) -> list[float]:
        values = []
        for given, target in zip(*(padded(checkpoint, model, size, side) for side in (sources, texts)), strict=True):
            shifted = model.prepare_decoder_input_ids_from_labels(labels=target.input_ids)
            logits = model(**given, decoder_input_ids=shifted, use_cache=False).logits
            values += (-mean_losses(logits, target.input_ids, target.attention_mask)).tolist()
        return values

    return run


def bertscore(checkpoint: Checkpoint) -> Usual:
    """bert-score's scorer, loaded once."""
    from bert_score import BERTScorer

    scorer = BERTScorer(model_type=checkpoint.name, num_layers=OPTIONS["bertscore"]["layer"], device=checkpoint.device)
    scorer._model.to(getattr(torch, checkpoint.dtype))
    scorer._tokenizer.model_max_length = min(512, scorer._tokenizer.model_max_length)
    return lambda sources, texts, size: scorer.score(texts, sources, batch_size=size)[2].tolist()


def cloze(checkpoint: Checkpoint) -> Usual:
    """The masked model's full logits, as in Prompt-and-Rerank's code, but batched."""
    model, tokenizer = checkpoint.weights("ForMaskedLM"), checkpoint.tokenizer
    words = [tokenizer.encode(f" {word}", add_special_tokens=False)[0] for word in OPTIONS["cloze"]["labels"]]

    def run(sources: list[str], texts: list[str], size: int) -> list[float]:
        values = []
        for batch in padded(
            checkpoint, model, size, [f"The following text is {tokenizer.mask_token}: {t}" for t in texts]
        ):
            logits = model(**batch).logits[batch.input_ids == tokenizer.mask_token_id]
            values += logits[:, words].float().softmax(1)[:, 0].tolist()
        return values

    return run


def judge(checkpoint: Checkpoint) -> Usual:
    """`generate`, for a single token."""
    model, tokenizer = checkpoint.weights("ForCausalLM"), checkpoint.tokenizer
    grades = [tokenizer.encode(f" {grade}", add_special_tokens=False)[-1] for grade in range(1, 6)]
    prompt = f"{RUBRIC}\n\nAnswer with one whole number from 1 to 5, and nothing else.\nAnswer:"

    def run(sources: list[str], texts: list[str], size: int) -> list[float]:
        values = []
        for batch in padded(checkpoint, model, size, [prompt.format(completion=t) for t in texts], side="left"):
            output = model.generate(**batch, max_new_tokens=1, output_logits=True, return_dict_in_generate=True)
            values += (output.logits[0][:, grades].float().softmax(1).cpu() @ torch.arange(1.0, 6)).tolist()
        return values

    return run


USUAL: dict[str, Callable[[Checkpoint], Usual]] = {
    **{make.__name__: make for make in (perplexity, similarity, bartscore, bertscore, cloze, judge)},
    "classifier": lambda checkpoint: text_classification(checkpoint, 1, "none", paired=False),
    "entailment": lambda checkpoint: text_classification(checkpoint, 1, "softmax", paired=True),
    "reward_model": lambda checkpoint: text_classification(checkpoint, 0, "none", paired=True),
}


def workload(path: Path, words: int, samples: int) -> tuple[list[str], list[str]]:
    """About `words` words of rewrites: a reference, each time with a different word dropped."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line.strip()]
    generator, pairs = random.Random(0), []
    generator.shuffle(rows)
    for row in rows:
        rewrite = (row.get("references") or [row.get("target", row["source"])])[0].split()
        # The usual implementations cut or crash on a pair that is longer than their window.
        if words > 0 and samples < len(rewrite) <= 160 and len(row["source"].split()) <= 160:
            for dropped in generator.sample(range(len(rewrite)), samples):
                pairs.append((row["source"], " ".join(rewrite[:dropped] + rewrite[dropped + 1 :])))
            words -= samples * len(rewrite)
    pairs.sort(key=lambda pair: len(pair[1]))
    return [source for source, _ in pairs], [text for _, text in pairs]


def timed(repeats: int, function: Callable[..., list[float]], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        values = function(*arguments, **keywords)
        seconds.append(time.perf_counter() - start)
    return min(seconds), np.array(values)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--metrics", nargs="+", choices=OPTIONS, default=list(OPTIONS))
    parser.add_argument("--models", nargs="+", default=[], metavar="METRIC=MODEL")
    parser.add_argument("--words", type=int, default=800, help="of rewrites from each file")
    parser.add_argument("--samples", type=int, default=4, help="rewrites of each source")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[2, 16], help="for the usual implementation")
    parser.add_argument("--repeats", type=int, default=1, help="the fastest counts")
    parser.add_argument("--dtype", default="float32", help="for both sides")
    parser.add_argument("--device")
    return parser.parse_args()


@torch.inference_mode()
def main() -> None:
    arguments = parse_arguments()
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    models = dict(entry.split("=", 1) for entry in arguments.models)
    runtime = {"device": arguments.device, "dtype": arguments.dtype}
    loads = {str(path): workload(path, arguments.words, arguments.samples) for path in arguments.files}
    paper = {path: np.zeros(2) for path in loads}
    print(f"{torch.get_num_threads()} threads, {arguments.dtype}, {arguments.samples} rewrites of each source\n")
    print("| metric | data | rows | usual, s | its batch size | ours, s | speed-up | difference |\n" + "|---" * 8 + "|")
    for name in arguments.metrics:
        options = OPTIONS[name] | {"model": models.get(name, OPTIONS[name]["model"])}
        metric, usual = rewards.load(name, **options, **runtime), USUAL[name](Checkpoint(options["model"], **runtime))
        metric(sources=["Load the model."], completions=["Warm it up."])
        usual(["Load the model."], ["Warm it up."], 1)
        for path, (sources, texts) in loads.items():
            runs = {size: timed(arguments.repeats, usual, sources, texts, size) for size in arguments.batch_sizes}
            size, (theirs, expected) = min(runs.items(), key=lambda run: run[1][0])
            ours, values = timed(arguments.repeats, metric, sources=sources, completions=texts)
            gap = (np.abs(values - expected) / np.abs(expected).clip(1)).max()
            figures = f"{theirs:.2f} | {size} | {ours:.2f} | {theirs / ours:.2f} | {gap:.0e}"
            print(f"| {name} | {path} | {len(texts)} | {figures} |", flush=True)
            if name in PAPER:
                paper[path] += theirs, ours
    if set(PAPER) <= set(arguments.metrics):
        for path, (theirs, ours) in paper.items():
            print(f"| the paper's four | {path} | | {theirs:.2f} | | {ours:.2f} | {theirs / ours:.2f} | |")


if __name__ == "__main__":
    main()
