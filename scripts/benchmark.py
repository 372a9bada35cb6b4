"""Time MORL beside its peers, in turn, on the same work. Run it on a quiet machine.

python scripts/benchmark.py ppo --policy runs/academic/sft --data data/smith/test.jsonl
python scripts/benchmark.py rewrite --policy runs/academic/sft --data data/smith/test.jsonl
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable
from pathlib import Path

import torch
from rapidfuzz.distance import Levenshtein
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from morl import data
from morl.cli.launch import reuse_memory
from morl.data import Example
from morl.policy import Policy
from morl.policy.codec import Codec
from morl.recipe.schema import Hardware
from morl.recipe.sections import Decoding
from morl.training.engine import resolve_precision

HERE = Path(__file__).resolve().parent
TRL = ["trl==0.11.4", "transformers==4.45.2", "accelerate==0.34.2", "rich"]
METRICS = {
    "style": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "fluency": "distilbert/distilgpt2",
    "meaning": "sentence-transformers/all-MiniLM-L6-v2",
    "faithful": "facebook/bart-base",
}
# MORL sets these for itself, and they help any program, so the peer gets them too.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


def peer_python(folder: Path) -> Path:
    python = folder / "bin/python"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", f"torch=={torch.__version__.split('+')[0]}", *TRL], check=True
        )
        (folder / "installed").touch()
    return python


def peak_gigabytes(command: list[object], environment: dict[str, str]) -> float:
    process = subprocess.Popen(list(map(str, command)), env=os.environ | environment, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage.ru_maxrss / 2**20


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"


def ppo(arguments: argparse.Namespace, rows: list[Example], work: Path) -> None:
    """Two epochs of two minibatches, the paper's four metrics, and the same prompts at each step."""
    prompts = rows[: len(rows) // arguments.group_size]
    rows = [row for row in prompts for _ in range(arguments.group_size)]
    codec, precision = Codec(arguments.policy), resolve_precision(Hardware())
    settings = {"steps": arguments.repeats + 1, "batch_size": len(rows), "minibatch_size": len(rows) // 2, "epochs": 2}
    settings |= {
        "learning_rate": 1e-6,
        "temperature": 0.8,
        "max_new_tokens": max(codec.request(row).limit for row in rows),
    }
    (work / "prompts.json").write_text(json.dumps([{"source": row.source} for row in prompts]))
    terms = {
        "style": {"metric": "classifier", "label": "POSITIVE", "weight": 0.01},
        "fluency": {"metric": "perplexity", "weight": 0.005},
        "meaning": {"metric": "similarity", "weight": 0.01},
        "faithful": {"metric": "bartscore", "weight": 0.01},
    }
    dtype = "bfloat16" if precision == "bf16" else "float32"
    recipe = {
        "output_dir": str(work),
        "data": {"prompts": str(work / "prompts.json")},
        "policy": {"model": arguments.policy},
        "reward": {name: term | {"model": METRICS[name], "dtype": dtype} for name, term in terms.items()},
        "ppo": settings | {"group_size": arguments.group_size},
    }
    job = {
        "policy": arguments.policy,
        "tokenizer": arguments.tokenizer,
        "precision": precision,
        "metrics": METRICS,
        "ppo": settings,
        "sources": [row.source for row in rows],
        "prompts": [codec.prompt(row) for row in rows],
        "start_tokens": max(len(codec.start) - 1, 0),
        "generate_batch": arguments.peer_batch,
        "reward_batch": 8,
        "log": str(work / "trl.jsonl"),
    }
    (work / "recipe.yaml").write_text(json.dumps(recipe))
    (work / "job.json").write_text(json.dumps(job))
    runs = {
        "TRL 0.11.4": (
            [peer_python(arguments.peer), HERE / "peers/trl_ppo.py", work / "job.json"],
            ALLOCATOR,
            "trl.jsonl",
        ),
        "MORL": ([sys.executable, "-m", "morl", "ppo", work / "recipe.yaml"], {}, "ppo/log.jsonl"),
    }
    table, medians = [], []
    for name, (command, environment, log) in runs.items():
        memory = peak_gigabytes(command, environment)
        # The first step loads the metric models, and allocates the optimiser's state.
        steps = [json.loads(line) for line in (work / log).read_bytes().splitlines()][1:]
        seconds, length = [step["seconds"] for step in steps], statistics.fmean(step["length"] for step in steps)
        medians.append(statistics.median(seconds))
        table.append(f"| {name} | {spread(seconds)} | {length:.1f} | {memory:.1f} |")
    print("| | seconds a step | tokens a sample | peak GB |\n|---|---|---|---|", *table, sep="\n")
    edits = statistics.fmean(step["edit_rate"] for step in steps)
    print(f"\n{medians[0] / medians[1]:.2f}x, in {precision}, at an edit rate of {edits:.2f}")


def rewrite(arguments: argparse.Namespace, rows: list[Example], _: Path) -> None:
    """Greedy search against `generate`, which gets batches sorted by length."""
    reuse_memory()
    policy = Policy.load(arguments.policy)
    codec = policy.codec
    family = AutoModelForSeq2SeqLM if codec.seq2seq else AutoModelForCausalLM
    model = family.from_pretrained(arguments.policy, dtype=torch.float32).to(policy.network.device)
    requests = sorted((codec.request(row) for row in rows), key=lambda request: len(request.prompt))

    def theirs(size: int) -> list[str]:
        texts = []
        for batch in (requests[first : first + size] for first in range(0, len(requests), size)):
            prompts, side = [list(request.prompt) for request in batch], "right" if codec.seq2seq else "left"
            inputs = codec.tokenizer.pad({"input_ids": prompts}, padding_side=side, return_tensors="pt").to(
                model.device
            )
            found = model.generate(**inputs, max_new_tokens=max(request.limit for request in batch) + len(codec.start))
            texts += map(codec.text, found[:, len(codec.start) or inputs.input_ids.shape[1] :].tolist())
        return texts

    def ours(size: int) -> list[str]:
        return [codec.text(completion.tokens) for completion in policy.complete(requests, Decoding(batch_size=size))]

    def timed(function: Callable[[int], list[str]], size: int) -> tuple[float, list[str]]:
        began = time.perf_counter()
        texts = function(size)
        return time.perf_counter() - began, texts

    ours(len(rows))
    print("| batch | generate, seconds | MORL, seconds | ratio | same outputs |\n|---|---|---|---|---|")
    for size in arguments.batch_sizes:
        rounds = [(timed(theirs, size), timed(ours, size)) for _ in range(arguments.repeats)]
        slow, fast = ([turn[side][0] for turn in rounds] for side in (0, 1))
        same = sum(a == b for a, b in zip(rounds[0][0][1], rounds[0][1][1], strict=True))
        ratio = statistics.median(slow) / statistics.median(fast)
        print(f"| {size} | {spread(slow)} | {spread(fast)} | {ratio:.1f}x | {same} of {len(rows)} |", flush=True)
    pairs = zip(requests, rounds[0][1][1], strict=True)
    edits = statistics.fmean(
        Levenshtein.normalized_distance(codec.text(r.draft).split(), text.split()) for r, text in pairs
    )
    print(f"\nEdit rate {edits:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", choices=["ppo", "rewrite"])
    parser.add_argument("--policy", required=True, help="a trained policy's folder")
    parser.add_argument("--data", required=True, help="its first rows are the prompts")
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--group-size", type=int, default=1, help="for ppo: samples of each prompt among the rows")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 32], help="for rewrite")
    parser.add_argument("--tokenizer", default="facebook/bart-base", help="the policy's base model, for the peer")
    parser.add_argument("--peer", type=Path, default=HERE.parent / ".peers/trl-0.11.4", help="the peer's environment")
    parser.add_argument("--peer-batch", type=int, default=16, help="rows that the peer generates together")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        {"ppo": ppo, "rewrite": rewrite}[arguments.work](
            arguments, data.read(arguments.data)[: arguments.rows], Path(work)
        )


if __name__ == "__main__":
    main()
