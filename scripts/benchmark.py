"""Time MORL beside its peers, in turn, on the same work. Run it on a quiet machine.

python scripts/benchmark.py all       # every row of docs/speed.md; it trains the policies that are missing
python scripts/benchmark.py ppo --policy runs/academic/sft --data data/smith/test.jsonl
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
from rapidfuzz.distance import Levenshtein
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from morl import data
from morl.cli.launch import reuse_memory
from morl.data import Example
from morl.policy import Policy
from morl.policy.codec import Codec, Request
from morl.settings.sections import Decoding
from morl.settings.training import Hardware
from morl.train import processes
from morl.train.engine import HALF_DTYPES, resolve_precision

PEERS = Path(__file__).resolve().parent / "peers"
OLD_TRL = ["trl==0.11.4", "transformers==4.45.2", "accelerate==0.34.2", "rich"]
TERMS = {
    "style": {"metric": "classifier", "label": "POSITIVE", "weight": 0.01},
    "fluency": {"metric": "perplexity", "weight": 0.005},
    "meaning": {"metric": "similarity", "weight": 0.01},
    "faithful": {"metric": "bartscore", "weight": 0.01},
}
MODELS = {
    "style": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "fluency": "distilbert/distilgpt2",
    "meaning": "sentence-transformers/all-MiniLM-L6-v2",
    "faithful": "facebook/bart-base",
}
# MORL sets these for itself, and they help any program, so the peer gets them too.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
PRECISION = resolve_precision(Hardware())

POLICIES = {
    "runs/academic/sft": "academic",
    "runs/editing/sft": "editing",
    "runs/gpt2/sft": "academic output_dir=runs/gpt2 policy.model=openai-community/gpt2 "
    "sft.epochs=1 sft.batch_size=8 sft.learning_rate=1e-4",
}
SENTENCES = "--policy runs/academic/sft --data data/smith/test.jsonl"
PARAGRAPHS = "--policy runs/editing/sft --data data/tetra/paragraphs.test.jsonl"
DECODER = "--policy runs/gpt2/sft --tokenizer openai-community/gpt2 --data data/smith/test.jsonl"
ALL = [
    f"ppo {SENTENCES}",
    f"ppo {PARAGRAPHS} --rows 4",
    f"ppo {DECODER} --rows 16",
    f"grpo {DECODER} --group-size 4",
    f"sft {SENTENCES} --rows 48",
    f"sft {DECODER} --rows 48",
    f"rewrite {PARAGRAPHS} --rows 8 --batch-sizes 1 8 --repeats 2",
    f"rewrite {SENTENCES} --rows 48 --batch-sizes 1 48 --repeats 2",
    f"sample {SENTENCES} --rows 8 --batch-sizes 1 8 --repeats 2",
    f"sample {DECODER} --rows 8 --batch-sizes 1 8 --repeats 2",
]


def old_trl(folder: Path) -> Path:
    python = folder / "bin/python"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", f"torch=={torch.__version__.split('+')[0]}", *OLD_TRL], check=True
        )
        (folder / "installed").touch()
    return python


def peak_gigabytes(command: Sequence[object], environment: dict[str, str]) -> float:
    process = subprocess.Popen(list(map(str, command)), env=os.environ | environment, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage.ru_maxrss / 2**20


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def matrix_rate() -> float:
    """Operations a second, on large square products."""
    size = 2048 if processes.device().type == "cpu" else 8192
    square = torch.randn(size, size, dtype=HALF_DTYPES.get(PRECISION), device=processes.device())
    return 2 * size**3 / min(timed(lambda: float((square @ square)[0, 0]))[0] for _ in range(20))


def spread(seconds: Sequence[float]) -> str:
    return f"{median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"


def race(
    stage: str, recipe: dict[str, Any], peer: Sequence[object], job: dict[str, Any], work: Path, steps: int = 1
) -> None:
    """Run the peer and then MORL. A round is `steps` steps. The first loads models and allocates, and is not timed."""
    job = job | {"precision": PRECISION, "folder": str(work / "peer"), "log": str(work / "peer.jsonl")}
    (work / "job.json").write_text(json.dumps(job))
    (work / "recipe.yaml").write_text(json.dumps(recipe | {"output_dir": str(work)}))
    ours = [sys.executable, PEERS / "counted.py", work / "count", steps, stage, work / "recipe.yaml"]
    runs = {"peer": ([*peer, work / "job.json"], ALLOCATOR, "peer.jsonl"), "MORL": (ours, {}, f"{stage}/log.jsonl")}
    table, medians = ["| | seconds | tokens a sample | peak GB |", "|---|---|---|---|"], []
    for name, (command, environment, log) in runs.items():
        memory = peak_gigabytes(command, environment)
        rows = [json.loads(line) for line in (work / log).read_bytes().splitlines()][steps:]
        seconds = [sum(row["seconds"] for row in rows[first : first + steps]) for first in range(0, len(rows), steps)]
        length = f"{fmean(row['length'] for row in rows):.1f}" if "length" in rows[0] else ""
        medians.append(median(seconds))
        table.append(f"| {name} | {spread(seconds)} | {length} | {memory:.1f} |")
    rate = matrix_rate()
    share = int((work / "count").read_text()) / medians[1] / rate
    edits = f", at an edit rate of {fmean(row['edit_rate'] for row in rows):.2f}" if stage == "ppo" else ""
    print(*table, sep="\n")
    print(
        f"\n{medians[0] / medians[1]:.2f}x in {PRECISION}{edits}. MORL runs at {share:.0%} of {rate / 1e9:.0f} GFLOP/s."
    )


def reinforcement(arguments: argparse.Namespace, rows: list[Example], work: Path) -> None:
    """The paper's four metrics, and the same prompts at each step. PPO has two epochs of two minibatches."""
    prompts = rows[: len(rows) // arguments.group_size]
    rows, codec = [row for row in prompts for _ in range(arguments.group_size)], Codec(arguments.policy)
    ppo = {"steps": arguments.repeats + 1, "batch_size": len(rows), "group_size": arguments.group_size}
    ppo |= {"learning_rate": 1e-6, "temperature": 0.8, "kl_coef": 0.03, "audit": False, "holdout": 0}
    ppo |= {"max_new_tokens": max(codec.request(row).limit for row in rows)}
    ppo |= {"minibatch_size": len(rows) // 2, "epochs": 2} if arguments.work == "ppo" else {}
    (work / "prompts.json").write_text(json.dumps([{"source": row.source} for row in prompts]))
    dtype = "bfloat16" if PRECISION == "bf16" else "float32"
    recipe = {
        "data": {"prompts": str(work / "prompts.json")},
        "policy": {"model": arguments.policy},
        "reward": {name: term | {"model": MODELS[name], "dtype": dtype} for name, term in TERMS.items()},
        "ppo": ppo,
    }
    job = {
        "policy": arguments.policy,
        "tokenizer": arguments.tokenizer,
        "metrics": MODELS,
        "ppo": ppo,
        "sources": [row.source for row in rows],
        "prompts": [codec.prompt(row) for row in rows],
        "prompt_texts": [codec.prompt_text(row) for row in rows],
        "suffix": codec.suffix,
        "start_tokens": max(len(codec.start) - 1, 0),
        "generate_batch": arguments.peer_batch,
        "reward_batch": 8 if fmean(len(row.source) for row in rows) < 300 else 2,
    }
    peer = (
        [old_trl(arguments.peer), PEERS / "trl_ppo.py"]
        if arguments.work == "ppo"
        else [sys.executable, PEERS / "trl_grpo.py"]
    )
    race("ppo", recipe, peer, job, work)


def sft(arguments: argparse.Namespace, rows: list[Example], work: Path) -> None:
    """Seconds an epoch, in batches of 16."""
    codec, settings = (
        Codec(arguments.policy),
        {"epochs": arguments.repeats + 1, "batch_size": 16, "freeze_embeddings": True, "holdout": 0},
    )
    (work / "pairs.json").write_text(json.dumps([{"source": row.source, "target": row.references[0]} for row in rows]))
    recipe = {"data": {"train": str(work / "pairs.json")}, "policy": {"model": arguments.policy}, "sft": settings}
    pairs = [(codec.prompt(row), codec.completion(row.references[0])) for row in rows]
    job = {"policy": arguments.policy, "sft": settings, "pairs": pairs, "start": codec.start}
    race("sft", recipe, [sys.executable, PEERS / "trainers.py"], job, work, steps=-(-len(rows) // 16))


def decoding(arguments: argparse.Namespace, rows: list[Example], _: Path) -> None:
    """Against `generate`, on batches sorted by length. `sample` is so hot that it copies nothing, and never ends."""
    reuse_memory()
    policy, sampling = Policy.load(arguments.policy), arguments.work == "sample"
    codec, family = policy.codec, AutoModelForSeq2SeqLM if policy.codec.seq2seq else AutoModelForCausalLM
    model = family.from_pretrained(arguments.policy, dtype=torch.float32).to(policy.network.device)
    codec.tokenizer.pad_token_id = codec.pad
    requests = sorted((codec.request(row, 24 if sampling else None) for row in rows), key=lambda one: len(one.prompt))
    options = {"do_sample": True, "temperature": 5.0, "top_k": 0} if sampling else {}

    def theirs(batch: list[Request]) -> list[str]:
        prompts, side = [list(request.prompt) for request in batch], "right" if codec.seq2seq else "left"
        inputs = codec.tokenizer.pad({"input_ids": prompts}, padding_side=side, return_tensors="pt").to(model.device)
        most = max(request.limit for request in batch) + max(len(codec.start) - 1, 0)
        found = model.generate(**inputs, max_new_tokens=most, max_length=None, **options)
        return list(map(codec.text, found[:, len(codec.start) or inputs.input_ids.shape[1] :].tolist()))

    def ours(batch: list[Request]) -> list[str]:
        seeds = [(row,) for row in range(len(batch))] if sampling else None
        found = policy.complete(batch, Decoding(batch_size=len(batch), temperature=5.0 if sampling else 1.0), seeds)
        return [codec.text(completion.tokens) for completion in found]

    theirs(requests[:1]), ours(requests[:1])
    print("| batch | generate, seconds | MORL, seconds | ratio | same outputs |\n|---|---|---|---|---|")
    singly = []
    for size in arguments.batch_sizes:
        batches = [requests[first : first + size] for first in range(0, len(requests), size)]
        rounds = [[(timed(theirs, batch), timed(ours, batch)) for batch in batches] for _ in range(arguments.repeats)]
        slow, fast = ([sum(turn[side][0] for turn in turns) for turns in rounds] for side in (0, 1))
        texts = [[text for turn in rounds[0] for text in turn[side][1]] for side in (0, 1)]
        same = "" if sampling else f"{sum(a == b for a, b in zip(*texts, strict=True))} of {len(rows)}"
        print(f"| {size} | {spread(slow)} | {spread(fast)} | {median(slow) / median(fast):.2f}x | {same} |", flush=True)
        singly = rounds[-1] if size == 1 else singly
    sources = [codec.text(request.draft).split() for request in requests]
    edits = [
        Levenshtein.normalized_distance(source, text.split()) for source, text in zip(sources, texts[1], strict=True)
    ]
    print(f"\nEdit rate {fmean(edits):.3f}.")
    for low, high in [(0, 0.05), (0.05, 0.2), (0.2, 0.4), (0.4, 1.01)] if singly and not sampling else []:
        if turns := [turn for turn, edit in zip(singly, edits, strict=True) if low <= edit < high]:
            ratio = sum(turn[0][0] for turn in turns) / sum(turn[1][0] for turn in turns)
            print(f"One at a time, at edit rates of {low} to {min(high, 1)}: {ratio:.1f}x on {len(turns)} rows.")


def main() -> None:
    works = {"ppo": reinforcement, "grpo": reinforcement, "sft": sft, "rewrite": decoding, "sample": decoding}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", choices=["all", *works])
    parser.add_argument("--policy", help="a trained policy's folder")
    parser.add_argument("--data", help="its first rows are the prompts")
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--group-size", type=int, default=1, help="for ppo and grpo: samples of each prompt")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 32], help="for rewrite and sample")
    parser.add_argument("--tokenizer", default="facebook/bart-base", help="the policy's base model, for TRL 0.11.4")
    parser.add_argument("--peer", type=Path, default=PEERS.parents[1] / ".peers/trl-0.11.4", help="its environment")
    parser.add_argument("--peer-batch", type=int, default=16, help="rows that it generates together")
    arguments = parser.parse_args()
    if arguments.work == "all":
        for recipe in (recipe for folder, recipe in POLICIES.items() if not Path(folder, "morl.json").exists()):
            subprocess.run([sys.executable, "-m", "morl", "sft", *recipe.split()], check=True)
        for words in ALL:
            print(f"\n## {words}\n", flush=True)
            subprocess.run([sys.executable, __file__, *shlex.split(words), "--peer", arguments.peer], check=True)
    elif not (arguments.policy and arguments.data):
        parser.error("give --policy and --data")
    else:
        with tempfile.TemporaryDirectory() as work:
            works[arguments.work](arguments, data.read(arguments.data)[: arguments.rows], Path(work))


if __name__ == "__main__":
    main()
