"""BERTScore: the greedy matching and the tuned layers are bert-score's, the encoding is ours.

bert-score's own encoding truncates, crashes on blank text and, under transformers 5, loses the
leading space that its published RoBERTa scores depend on.
"""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from bert_score.utils import greedy_cos_idf, model2layers
from torch import Tensor

from rewards.checkpoint import Checkpoint
from rewards.errors import RewardError
from rewards.metric import Pair
from rewards.neural.batching import Texts, batches, by_first_text, distinct, pad, windows


def choose_layer(checkpoint: Checkpoint, layer: int | None) -> int:
    """The layer given, else the one that bert-score tuned for this model, else the last."""
    depth = checkpoint.config.num_hidden_layers
    if layer is None:
        return model2layers.get(checkpoint.name) or model2layers.get(checkpoint.name.split("/")[-1], depth)
    if layer > depth:
        raise RewardError(f"layer is {layer}, but {checkpoint.name} has {depth}")
    return layer


@torch.inference_mode()
def precision_recall_f1(checkpoint: Checkpoint, pairs: Sequence[Pair], layer: int) -> np.ndarray:
    """[pairs, 3] for (reference, candidate) pairs."""
    return by_first_text(pairs, partial(_match, checkpoint, layer))


def _match(checkpoint: Checkpoint, layer: int, pairs: list[Pair]) -> np.ndarray:
    texts, places = distinct([text.strip() for pair in pairs for text in pair])
    embedded = _embed(checkpoint, layer, texts)
    scores = np.zeros((len(pairs), 3))
    # One pair at a time: bert-score's padding counts as a cosine of 0, which can win a maximum.
    for row, both in enumerate(zip(places[::2], places[1::2], strict=True)):
        sides = [embedded[place] for place in both]
        if all(weights.any() for _, weights in sides):
            # It normalises in place, hence the copies. The mask is only there for padding.
            arguments = [part[None].clone() for states, w in sides for part in (states, torch.ones_like(w), w)]
            scores[row] = torch.cat(greedy_cos_idf(*arguments)).cpu().numpy()
    return scores


def _embed(checkpoint: Checkpoint, layer: int, texts: list[str]) -> list[tuple[Tensor, Tensor]]:
    """Each text's token states over all its windows, and weights that leave out the framing tokens."""
    # Loaded with its masked-LM head if it has one, so that `cloze` can share the weights.
    masked = any(name.endswith("ForMaskedLM") for name in checkpoint.config.architectures or [])
    model = checkpoint.weights("ForMaskedLM" if masked else "")
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    space = " " if model.config.model_type in ("roberta", "gpt2") else ""

    def encode(items: list[Texts]) -> list[tuple[list[int], list[int]]]:
        columns = checkpoint.encode([text and space + text for (text,) in items], return_special_tokens_mask=True)
        return list(zip(columns["input_ids"], columns["special_tokens_mask"], strict=True))

    pieces = windows([(text,) for text in texts], encode, lambda piece: len(piece[0]), checkpoint.window(model))
    states: dict[int, Tensor] = {}
    with _first_layers(encoder, layer) as shortened:
        for batch in batches(pieces.lengths, model.device):
            ids, mask = pad([pieces.encoded[i][0] for i in batch], checkpoint.tokenizer.pad_token_id, model.device)
            output = encoder(input_ids=ids, attention_mask=mask, output_hidden_states=not shortened)
            hidden = output.last_hidden_state if shortened else output.hidden_states[layer]
            states |= {index: hidden[row, : pieces.lengths[index]].float() for row, index in enumerate(batch)}
    parts: list[list[tuple[Tensor, Tensor]]] = [[] for _ in texts]
    for index, (owner, (_, framing)) in enumerate(zip(pieces.owners, pieces.encoded, strict=True)):
        parts[owner].append((states[index], 1.0 - torch.tensor(framing, device=model.device)))
    return [(torch.cat([s for s, _ in text]), torch.cat([w for _, w in text])) for text in parts]


@contextlib.contextmanager
def _first_layers(encoder: Any, count: int) -> Iterator[bool]:
    """Hide the later layers for a while, since the model is shared. False if it has no list of them."""
    for parent in encoder.modules():
        for name, layers in parent.named_children():
            if isinstance(layers, torch.nn.ModuleList) and len(layers) == encoder.config.num_hidden_layers:
                setattr(parent, name, layers[:count])
                try:
                    yield True
                finally:
                    setattr(parent, name, layers)
                return
    yield False
