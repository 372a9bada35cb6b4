"""Train a model that gives a verdict on a whole text: a classifier, or a ranker."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from morl.data import Example
from morl.policy import adapters
from morl.policy.pretrained import load_classifier
from morl.settings.training import Scorer
from morl.train import processes
from morl.train.remarks import Remarks
from morl.train.rows import encoded
from morl.train.supervised import Task
from rewards.checkpoint import window_of
from rewards.neural.batching import pad


class Item(NamedTuple):
    texts: list[list[int]]
    """One to classify, or several in order, strongest first."""
    label: int


def class_losses(logits: Tensor, batch: Sequence[Item]) -> dict[str, Tensor]:
    labels = torch.tensor([item.label for item in batch], device=logits.device)
    loss = nn.functional.cross_entropy(logits, labels, reduction="sum")
    return {"loss": loss, "accuracy": (logits.argmax(1) == labels).sum()}


def ranking_losses(logits: Tensor, batch: Sequence[Item]) -> dict[str, Tensor]:
    """-log sigmoid(stronger - weaker), over every pair in each list."""
    lists = logits[:, 0].split([len(item.texts) for item in batch])
    stronger, weaker = torch.cat([torch.combinations(scores) for scores in lists]).T
    return {"loss": -nn.functional.logsigmoid(stronger - weaker).sum(), "accuracy": (stronger > weaker).sum()}


def task(
    rows: Sequence[Example],
    dev: Sequence[Example],
    labels: Sequence[str],
    scorer: Scorer,
    remarks: Remarks,
    save_more: Callable[[Path], None],
) -> tuple[nn.Module, Task[Item]]:
    """With `labels`, a classifier of the rows' `label`. With none, a ranker of each source and then its references."""
    numbers = {label: number for number, label in enumerate(labels or ["strength"])}
    model, tokenizer = _open(scorer, numbers)
    window = window_of(model.config, tokenizer, model)

    def encode(row: Example) -> list[Item | None]:
        texts = [row.source] if labels else [row.source, *row.references]
        ids = tokenizer(texts, split_special_tokens=True, verbose=False).input_ids
        label = numbers[str(row.columns["label"]).strip()] if labels else 0
        return [Item(ids, label) if max(map(len, ids)) <= window else None]

    def losses(module: nn.Module, batch: list[Item]) -> dict[str, Tensor]:
        ids, mask = pad([text for item in batch for text in item.texts], tokenizer.pad_token_id, processes.device())
        logits = module(input_ids=ids, attention_mask=mask).logits.float()
        return (class_losses if labels else ranking_losses)(logits, batch)

    def save(target: Path) -> None:
        model.save_pretrained(target, state_dict=adapters.merged_weights(model))
        tokenizer.save_pretrained(target)
        save_more(target)

    items, checked = ([item for _, item in encoded(some, encode, window, remarks)] for some in (rows, dev))
    return model, Task[Item](
        [(items, scorer.epochs)],
        checked,
        losses,
        targets=lambda item: max(len(item.texts) * (len(item.texts) - 1) // 2, 1),
        size=lambda item: len(item.texts) * max(map(len, item.texts)),
        padded=True,
        save=save,
    )


def _open(scorer: Scorer, numbers: dict[str, int]) -> tuple[Any, Any]:
    model, tokenizer = load_classifier(scorer.model, numbers)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(model.config.pad_token_id)
    model.config.pad_token_id = tokenizer.pad_token_id
    model.get_input_embeddings().requires_grad_(not scorer.freeze_embeddings)
    if scorer.lora:
        # The head is new, so it is trained whole.
        adapters.inject(model.base_model, scorer.lora)
    return model, tokenizer
