"""PPO steps in TRL 0.11.4, at the best settings that we know. `benchmark.py` runs this in TRL's own environment."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as hf
import trl

job = json.loads(Path(sys.argv[1]).read_text())
device = "cuda" if torch.cuda.is_available() else "cpu"
half = job["precision"] == "bf16"


def load(kind: Any, name: str) -> tuple[Any, Any]:
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = kind.from_pretrained(name, torch_dtype=torch.bfloat16 if half else torch.float32).to(device).eval()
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
def reward(sources: list[str], outputs: list[str]) -> list[float]:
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


tokenizer = hf.AutoTokenizer.from_pretrained(job["tokenizer"])
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
seq2seq = hf.AutoConfig.from_pretrained(job["policy"]).is_encoder_decoder
kind = trl.AutoModelForSeq2SeqLMWithValueHead if seq2seq else trl.AutoModelForCausalLMWithValueHead
policy = kind.from_pretrained(job["policy"])
policy.pretrained_model.get_input_embeddings().requires_grad_(False)
ppo = job["ppo"]
config = trl.PPOConfig(
    batch_size=ppo["batch_size"],
    mini_batch_size=ppo["minibatch_size"],
    ppo_epochs=ppo["epochs"],
    max_grad_norm=1.0,
    accelerator_kwargs={"mixed_precision": "bf16" if half else "no"},
)
trained = [weight for weight in policy.to(device).parameters() if weight.requires_grad]
optimizer = torch.optim.AdamW(trained, ppo["learning_rate"], weight_decay=0, fused=True)
trainer = trl.PPOTrainer(config, policy, tokenizer=tokenizer, optimizer=optimizer)
queries = [torch.tensor(prompt, device=device) for prompt in job["prompts"]]
sampling = {"do_sample": True, "top_k": 0, "temperature": ppo["temperature"], "max_new_tokens": ppo["max_new_tokens"]}


def generate(rows: list[int]) -> list[torch.Tensor]:
    with torch.autocast(device, torch.bfloat16, enabled=half):
        batch = [queries[row] for row in rows]
        found = trainer.generate(batch, batch_size=len(rows), return_prompt=False, remove_padding=False, **sampling)
    # TRL would cut at the first EOS, which is the token that BART's decoder starts with.
    ends = [(tokens[1:] == tokenizer.eos_token_id).nonzero() for tokens in found]
    return [tokens[: int(end[0]) + 2] if len(end) else tokens for tokens, end in zip(found, ends, strict=True)]


def step() -> dict[str, float]:
    began = time.perf_counter()
    policy.eval()
    responses = in_sorted_batches(generate, list(map(len, queries)), job["generate_batch"])
    outputs = tokenizer.batch_decode(responses, skip_special_tokens=True)
    scores = in_sorted_batches(
        lambda rows: reward([job["sources"][row] for row in rows], [outputs[row] for row in rows]),
        list(map(len, responses)),
        job["reward_batch"],
    )
    trainer.step(queries, responses, list(torch.tensor(scores)))
    length = sum(map(len, responses)) / len(responses) - job["start_tokens"]
    return {"seconds": time.perf_counter() - began, "length": length}


torch.manual_seed(0)
Path(job["log"]).write_text("".join(json.dumps(step()) + "\n" for _ in range(ppo["steps"])))
