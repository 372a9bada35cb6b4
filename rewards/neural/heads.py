"""The logits of models that give a verdict on a whole text or pair of texts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rewards.checkpoint import Checkpoint
from rewards.neural.batching import Texts, batches, distinct, pad, windows

Features = dict[str, list[int]]


@torch.inference_mode()
def class_logits(checkpoint: Checkpoint, items: Sequence[Texts], as_chat: bool = False) -> np.ndarray:
    """[items, classes] for texts or pairs of texts."""
    model = checkpoint.weights("ForSequenceClassification")

    def encode(items: list[Texts]) -> list[Features]:
        columns = checkpoint.encode_chats(items) if as_chat else checkpoint.encode(*map(list, zip(*items, strict=True)))
        names = [name for name in ("input_ids", "token_type_ids") if name in columns]
        return [{name: columns[name][row] for name in names} for row in range(len(items))]

    unique, places = distinct(items)
    pieces = windows(unique, encode, lambda f: len(f["input_ids"]), checkpoint.window(model))
    pad_id = getattr(model.config, "pad_token_id", None)
    logits = np.zeros((len(pieces.encoded), model.config.num_labels))
    # A decoder finds each row's last token by the pad id, so without one it takes rows singly.
    singly = ([index] for index in range(len(logits)))
    for batch in singly if pad_id is None else batches(pieces.lengths, model.device):
        inputs = _tensors([pieces.encoded[index] for index in batch], pad_id, model.device)
        logits[batch] = model(**inputs).logits.float().cpu().numpy()
    return pieces.mean(logits)[places]


def _tensors(rows: list[Features], pad_id: int | None, device: torch.device) -> dict[str, Any]:
    ids, mask = pad([row["input_ids"] for row in rows], pad_id, device)
    inputs = {"input_ids": ids, "attention_mask": mask}
    if "token_type_ids" in rows[0]:
        inputs["token_type_ids"] = pad([row["token_type_ids"] for row in rows], 0, device)[0]
    return inputs
