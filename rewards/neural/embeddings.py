"""Cosines between sentence embeddings."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from rewards.checkpoint import Checkpoint
from rewards.metric import Pair
from rewards.neural.batching import Texts, batches, by_first_text, distinct, windows


@torch.inference_mode()
def cosines(checkpoint: Checkpoint, pairs: Sequence[Pair]) -> np.ndarray:
    return by_first_text(pairs, partial(_cosines, checkpoint))


def _cosines(checkpoint: Checkpoint, pairs: list[Pair]) -> np.ndarray:
    model = checkpoint.sentence_encoder()
    prompt = model.prompts.get(model.default_prompt_name, "")

    def count(items: list[Texts]) -> list[tuple[str, int]]:
        ids = model.tokenizer([prompt + text for (text,) in items], verbose=False)["input_ids"]
        return [(text, len(row)) for (text,), row in zip(items, ids, strict=True)]

    texts, places = distinct([(text,) for pair in pairs for text in pair])
    limit = min(model.max_seq_length, checkpoint.window(model.transformers_model))
    pieces = windows(texts, count, lambda piece: piece[1], limit)
    vectors: dict[int, np.ndarray] = {}
    for batch in batches(pieces.lengths, model.device):
        sentences = [pieces.encoded[index][0] for index in batch]
        encoded = model.encode(sentences, batch_size=len(batch), show_progress_bar=False)
        vectors |= zip(batch, encoded, strict=True)
    pooled = pieces.mean(np.stack([vectors[index] for index in range(len(vectors))]))
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True).clip(1e-12)
    return (pooled[places[::2]] * pooled[places[1::2]]).sum(1)
