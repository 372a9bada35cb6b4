"""SFT in `Seq2SeqTrainer` or `SFTTrainer`, with batches sorted by length so that they have the least padding."""

import json
import sys
from pathlib import Path

import torch
import transformers as hf
import trl
from clock import QUIET, Clock
from datasets import Dataset

job = json.loads(Path(sys.argv[1]).read_text())
pairs = sorted(job["pairs"], key=lambda pair: len(pair[0]) + len(pair[1]))
seq2seq = hf.AutoConfig.from_pretrained(job["policy"]).is_encoder_decoder
model = (hf.AutoModelForSeq2SeqLM if seq2seq else hf.AutoModelForCausalLM).from_pretrained(job["policy"])
model.get_input_embeddings().requires_grad_(False)
tokenizer = hf.AutoTokenizer.from_pretrained(job["policy"])
settings = QUIET | {
    "num_train_epochs": job["sft"]["epochs"],
    "per_device_train_batch_size": job["sft"]["batch_size"],
    "train_sampling_strategy": "sequential",
    "gradient_checkpointing": False,
    "optim": "adamw_torch_fused",
    "bf16": job["precision"] == "bf16",
    "use_cpu": not torch.cuda.is_available(),
}
shared = {"processing_class": tokenizer, "callbacks": [Clock(job["log"])]}
if seq2seq:
    rows = Dataset.from_list([{"input_ids": prompt, "labels": job["start"][1:] + target} for prompt, target in pairs])
    collator, arguments = (
        hf.DataCollatorForSeq2Seq(tokenizer, model),
        hf.Seq2SeqTrainingArguments(job["folder"], **settings),
    )
    hf.Seq2SeqTrainer(model, arguments, collator, rows, **shared).train()
else:
    rows = Dataset.from_list([{"input_ids": p + t, "completion_mask": [0] * len(p) + [1] * len(t)} for p, t in pairs])
    arguments = trl.SFTConfig(job["folder"], completion_only_loss=True, **settings)
    trl.SFTTrainer(model, arguments, train_dataset=rows, **shared).train()
