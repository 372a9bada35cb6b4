"""A language model's logits for a few given words: at a mask, or as its answer to a prompt."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rewards.checkpoint import Checkpoint
from rewards.errors import RewardError, RowError
from rewards.neural.batching import Texts, batches, distinct, pad, windows
from rewards.neural.vocabulary import logits_at


def mask_tokens(checkpoint: Checkpoint, template: str, words: Sequence[str]) -> list[int]:
    """The token that each word would be in the place of `{mask}`."""
    if checkpoint.tokenizer.mask_token_id is None:
        raise RewardError(f"{checkpoint.name} has no mask token; use a masked language model")
    space = " " if template.partition("{mask}")[0].endswith(" ") else ""
    tokens = checkpoint.encode([space + word for word in words], add_special_tokens=False)["input_ids"]
    for word, ids in zip(words, tokens, strict=True):
        if len(ids) != 1 or ids[0] == checkpoint.tokenizer.unk_token_id:
            raise RewardError(f"{word!r} is not a single token of {checkpoint.name}; choose a commoner word")
    return [ids[0] for ids in tokens]


@torch.inference_mode()
def mask_logits(checkpoint: Checkpoint, texts: Sequence[str], template: str, words: Sequence[str]) -> np.ndarray:
    """[texts, words] at the `{mask}` of a template that also holds `{completion}`."""
    tokens = mask_tokens(checkpoint, template, words)
    model, tokenizer = checkpoint.weights("ForMaskedLM"), checkpoint.tokenizer
    template = template.replace("{mask}", tokenizer.mask_token)

    def encode(items: list[Texts]) -> list[list[int]]:
        filled = [template.replace("{completion}", checkpoint.defuse(text)) for (text,) in items]
        return checkpoint.encode(filled, split_special_tokens=False)["input_ids"]

    unique, places = distinct([(text,) for text in texts])
    pieces = windows(unique, encode, len, checkpoint.window(model))
    logits = np.zeros((len(pieces.encoded), len(tokens)))
    for batch in batches(pieces.lengths, model.device):
        ids, mask = pad([pieces.encoded[index] for index in batch], tokenizer.pad_token_id, model.device)
        inputs = {"input_ids": ids, "attention_mask": mask}
        logits[batch] = _logits_at(model, inputs, (ids == tokenizer.mask_token_id).int().argmax(1), tokens)
    return pieces.mean(logits)[places]


@torch.inference_mode()
def answer_logits(checkpoint: Checkpoint, prompts: list[str], answers: list[str]) -> np.ndarray:
    """[prompts, answers] for the first token of the model's reply."""
    seq2seq = checkpoint.config.is_encoder_decoder
    model = checkpoint.weights("ForSeq2SeqLM" if seq2seq else "ForCausalLM")
    is_chat = bool(checkpoint.tokenizer.chat_template)
    unique, places = distinct(prompts)
    if is_chat:
        rows = checkpoint.encode_chats([(prompt,) for prompt in unique])["input_ids"]
    else:
        rows = checkpoint.encode([f"{prompt}\nAnswer:" for prompt in unique])["input_ids"]
    lead, tokens = _answer_tokens(checkpoint, answers if is_chat or seq2seq else [f" {a}" for a in answers])
    rows = rows if seq2seq else [row + lead for row in rows]
    limit = checkpoint.window(model)
    for row, place in enumerate(places):
        if len(rows[place]) > limit:
            raise RowError(f"the prompt has {len(rows[place])} tokens, and {checkpoint.name} reads {limit}", row)
    logits = np.zeros((len(rows), len(tokens)))
    for batch in batches([len(row) for row in rows], model.device):
        ids, mask = pad([rows[index] for index in batch], 0, model.device)
        inputs, last = {"input_ids": ids, "attention_mask": mask, "use_cache": False}, mask.sum(1) - 1
        if seq2seq:
            reply = [[model.config.decoder_start_token_id, *lead]] * len(batch)
            inputs["decoder_input_ids"], last = pad(reply, 0, model.device)[0], torch.full_like(last, len(lead))
        logits[batch] = _logits_at(model, inputs, last, tokens)
    return logits[places]


def _answer_tokens(checkpoint: Checkpoint, answers: list[str]) -> tuple[list[int], list[int]]:
    """The tokens that all answers start with, such as a space, and the one that tells them apart."""
    encoded = checkpoint.encode(answers, add_special_tokens=False)["input_ids"]
    if any(ids[:-1] != encoded[0][:-1] for ids in encoded):
        raise RewardError(f"{checkpoint.name} does not spell each grade with one token; use a scale within 1 to 9")
    return encoded[0][:-1], [ids[-1] for ids in encoded]


def _logits_at(model: Any, inputs: dict[str, Any], positions: torch.Tensor, tokens: list[int]) -> np.ndarray:
    """Only one position in each row reaches the vocabulary layer."""
    rows = torch.arange(len(positions), device=positions.device)
    width = inputs.get("decoder_input_ids", inputs["input_ids"]).shape[1]
    return logits_at(model, inputs, rows * width + positions)[:, tokens].cpu().numpy()
