"""GRPO steps in current TRL, at the best settings that we know."""

from statistics import fmean
from typing import Any

import transformers as hf
import trl
from clock import QUIET, Clock
from datasets import Dataset
from metrics import device, half, job, reward

ppo, clock = job["ppo"], Clock(job["log"])


def score(completions: list[str], completion_ids: list[list[int]], source: list[str], **_: Any) -> list[float]:
    clock.row = {"length": fmean(map(len, completion_ids))}
    return reward(source, [text.removesuffix(job["suffix"]).strip() for text in completions])


policy = hf.AutoModelForCausalLM.from_pretrained(job["policy"])
policy.get_input_embeddings().requires_grad_(False)
config = trl.GRPOConfig(
    job["folder"],
    max_steps=ppo["steps"],
    per_device_train_batch_size=ppo["batch_size"],
    num_generations=ppo["group_size"],
    max_completion_length=ppo["max_new_tokens"],
    temperature=ppo["temperature"],
    learning_rate=ppo["learning_rate"],
    beta=ppo["kl_coef"],
    disable_dropout=True,
    gradient_checkpointing=False,
    optim="adamw_torch_fused",
    bf16=half,
    use_cpu=device == "cpu",
    **QUIET,
)
rows = Dataset.from_dict({"prompt": job["prompt_texts"], "source": job["sources"]})[:: ppo["group_size"]]
trl.GRPOTrainer(policy, score, config, Dataset.from_dict(rows), callbacks=[clock]).train()
