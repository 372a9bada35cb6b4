"""PPO steps in TRL 0.11.4, at the best settings that we know. `benchmark.py` runs this in TRL's own environment."""

import json
import time
from pathlib import Path

import torch
import transformers as hf
import trl
from metrics import device, half, in_sorted_batches, job, reward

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
    scores = reward(job["sources"], [output.removesuffix(job["suffix"]) for output in outputs])
    trainer.step(queries, responses, list(torch.tensor(scores)))
    length = sum(map(len, responses)) / len(responses) - job["start_tokens"]
    return {"seconds": time.perf_counter() - began, "length": length}


torch.manual_seed(0)
Path(job["log"]).write_text("".join(json.dumps(step()) + "\n" for _ in range(ppo["steps"])))
