"""The benchmark's reward as a peer's user would write it, with care: frozen models, in batches of like length."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as hf

job = json.loads(Path(sys.argv[1]).read_text())
device = "cuda" if torch.cuda.is_available() else "cpu"
half = job["precision"] == "bf16"


def load(kind: Any, name: str) -> tuple[Any, Any]:
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = kind.from_pretrained(name).to(device, torch.bfloat16 if half else torch.float32).eval()
    return model, lambda texts: tokenizer(texts, padding=True, return_tensors="pt").to(device)


style, style_inputs = load(hf.AutoModelForSequenceClassification, job["metrics"]["style"])
language, language_inputs = load(hf.AutoModelForCausalLM, job["metrics"]["fluency"])
embedder, embedder_inputs = load(hf.AutoModel, job["metrics"]["meaning"])
bart, bart_inputs = load(hf.AutoModelForSeq2SeqLM, job["metrics"]["faithful"])


def mean_loss(logits: torch.Tensor, labels: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
    return (losses.view_as(mask) * mask).sum(1) / mask.sum(1).clamp(min=1)


def embed(texts: list[str]) -> torch.Tensor:
    inputs = embedder_inputs(texts)
    return (embedder(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1)


@torch.inference_mode()
def _reward(sources: list[str], outputs: list[str]) -> list[float]:
    logit = style(**style_inputs(outputs)).logits[:, 1]
    text = language_inputs([f"<|endoftext|>{output}" for output in outputs])
    loss = mean_loss(
        language(text.input_ids[:, :-1], use_cache=False).logits, text.input_ids[:, 1:], text.attention_mask[:, 1:]
    )
    cosine = torch.cosine_similarity(embed(sources), embed(outputs))
    target = bart_inputs(outputs)
    shifted = bart.prepare_decoder_input_ids_from_labels(target.input_ids)
    logits = bart(**bart_inputs(sources), decoder_input_ids=shifted, use_cache=False).logits
    faithful = -mean_loss(logits, target.input_ids, target.attention_mask)
    return (0.01 * (logit + cosine + faithful) - 0.005 * loss.exp()).tolist()


def in_sorted_batches(function: Callable[[list[int]], list[Any]], lengths: list[int], size: int) -> list[Any]:
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    batches = [order[first : first + size] for first in range(0, len(order), size)]
    found = dict(zip(order, (result for batch in batches for result in function(batch)), strict=True))
    return [found[row] for row in range(len(order))]


def reward(sources: list[str], outputs: list[str]) -> list[float]:
    def score(rows: list[int]) -> list[float]:
        return _reward([sources[row] for row in rows], [outputs[row] for row in rows])

    return in_sorted_batches(score, list(map(len, outputs)), job["reward_batch"])
