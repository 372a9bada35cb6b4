"""Measure on real models that half precision changes speed, and not the result. Exits 1 if a figure is out of bounds.

Run all the checks, or name some: `python scripts/check_precision.py first_step perplexity`. `--help` lists them.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

import morl
import rewards
from morl.data import Example
from morl.policy.codec import Pair

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"
T5, BART = "google/flan-t5-small", "facebook/bart-base"
SAMPLE = Path(__file__).parent.parent / "configs/sample/test.jsonl"
ROWS = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
SOURCES, TARGETS = [row["source"] for row in ROWS], [row["target"] for row in ROWS]

Figure = tuple[str, float, bool]
"""What was measured, its value, and whether that is within its bound."""


def vowels(completions: list[str]) -> list[float]:
    return [sum(map(text.count, "aeiou")) / (len(text) + 1) for text in completions]


def ppo(model: str, precision: str = "bf16", **settings: Any) -> Any:
    usual = {"steps": 1, "batch_size": 32, "max_new_tokens": 32, "holdout": 0, "audit": False, "watch": False}
    return morl.ppo(model, vowels, SOURCES, hardware={"precision": precision}, tracker="none", **usual | settings)


def first_step() -> Iterator[Figure]:
    """With one minibatch and one epoch, all that step 1 logs is measured before any update."""
    for model in (GPT2, SMOL):
        (row,) = ppo(model, epochs=1, minibatch_size=32).log
        yield f"{model}: clip fraction (< 0.005)", row["clip_fraction"], row["clip_fraction"] < 0.005
        yield f"{model}: KL, nats a sample (< 0.05)", row["kl"], abs(row["kl"]) < 0.05


def lora_export() -> Iterator[Figure]:
    """Compare the export, less the starting weights, with the adapter in DeepSpeed's checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        lora = {"rank": 8, "alpha": 16}
        ppo(SMOL, steps=2, batch_size=8, lora=lora, deepspeed={"stage": 2}, output_dir=folder)
        (file,) = Path(folder).glob("checkpoints/step-2/engine/*model_states.pt")
        trained, exported = torch.load(file, weights_only=False)["module"], load_file(f"{folder}/model.safetensors")
    start, lost, size = morl.Policy.load(SMOL).network.cpu().state_dict(), 0.0, 0.0
    for layer in (key.removesuffix(".lora_A.default.weight") for key in trained if ".lora_A." in key):
        down, up = (trained[f"{layer}.lora_{half}.default.weight"].cpu().double() for half in "AB")
        adapter = up @ down * lora["alpha"] / lora["rank"]
        kept = exported[f"{layer.removeprefix('model.')}.weight"].double() - start[f"{layer}.weight"].double()
        lost, size = lost + float((kept - adapter).square().sum()), size + float(adapter.square().sum())
    share = 100 * (1 - (lost / size) ** 0.5)
    yield f"{SMOL}: % of the adapter in a ZeRO-2 export (> 99)", share, share > 99


def perplexity() -> Iterator[Figure]:
    """Only GPT-2 on whole texts has a bound. The other figures show how far that carries."""
    sentences = [text.split(". ")[0].rstrip(".") + "." for text in TARGETS]
    for model in (GPT2, SMOL):
        metrics = [rewards.load("perplexity", model=model, dtype=dtype) for dtype in ("bfloat16", "float32")]
        for kind, texts in {"texts": TARGETS, "first sentences": sentences}.items():
            half, full = (np.array(metric(sources=texts, completions=texts)) for metric in metrics)
            errors, bounded = 100 * abs(half / full - 1), (model, kind) == (GPT2, "texts")
            for name, error in {"mean": errors.mean(), "worst": errors.max()}.items():
                what = f"{model}: % error of perplexity in bf16, {name} of {len(texts)} {kind}"
                yield what + " (< 0.5)" * bounded, error, error < 0.5 or not bounded


@torch.no_grad()
def t5_fp16() -> Iterator[Figure]:
    """A CPU cannot train in fp16, so this runs the forward pass that training would. A NaN is out of bounds."""
    policy = morl.Policy.load(T5)
    pairs = [Pair(policy.codec.prompt(Example(row["source"])), policy.codec.completion(row["target"])) for row in ROWS]
    full = policy.network(pairs[:8])[0]
    policy.network.autocast = torch.float16
    error = float((policy.network(pairs[:8])[0] - full).abs().max())
    yield f"{T5}: worst error of a token's log-probability in fp16 (< 0.1)", error, error < 0.1
    half, full = (
        np.array(rewards.load("bartscore", model=T5, dtype=dtype)(sources=SOURCES[:8], completions=TARGETS[:8]))
        for dtype in ("float16", "float32")
    )
    yield f"{T5}: worst error of bartscore in fp16 (< 0.01)", abs(half - full).max(), abs(half - full).max() < 0.01


def speed() -> Iterator[Figure]:
    for precision in ("bf16", "fp32"):
        log = ppo(BART, precision, steps=4, batch_size=16, max_new_tokens=None).log
        yield f"{BART}: seconds a PPO step in {precision}", statistics.median(row["seconds"] for row in log[1:]), True


if __name__ == "__main__":
    checks = {check.__name__: check for check in (first_step, lora_export, perplexity, t5_fp16, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"any of: {', '.join(checks)}")
    names, failed = parser.parse_args().checks or list(checks), False
    if unknown := set(names) - checks.keys():
        parser.error(f"no such check: {', '.join(unknown)}")
    for name in names:
        for what, value, good in checks[name]():
            print(f"{'ok  ' if good else 'FAIL'} {value:10.4g}  {what}", flush=True)
            failed |= not good
    sys.exit(failed)
