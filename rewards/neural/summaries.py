"""Summaries by an encoder-decoder."""

from collections.abc import Sequence

import torch

from rewards.checkpoint import Checkpoint
from rewards.neural.batching import Texts, batches, distinct, pad, windows


@torch.inference_mode()
def summarise(checkpoint: Checkpoint, texts: Sequence[str], prefix: str, tokens: int) -> list[str]:
    """Greedily, in up to `tokens` for each of the windows that a text needs."""
    model = checkpoint.weights("ForSeq2SeqLM")

    def encode(items: list[Texts]) -> list[list[int]]:
        return checkpoint.encode([prefix + text for (text,) in items])["input_ids"]

    unique, places = distinct([(text,) for text in texts])
    pieces, found = windows(unique, encode, len, checkpoint.window(model)), dict[int, str]()
    for batch in batches(pieces.lengths, model.device):
        ids, mask = pad([pieces.encoded[index] for index in batch], model.config.pad_token_id, model.device)
        plain = {"num_beams": 1, "do_sample": False, "min_length": 0, "max_length": tokens + 1}
        written = model.generate(input_ids=ids, attention_mask=mask, **plain)
        found |= zip(batch, checkpoint.tokenizer.batch_decode(written, skip_special_tokens=True), strict=True)
    summaries = [""] * len(unique)
    for index, owner in enumerate(pieces.owners):
        summaries[owner] = f"{summaries[owner]} {found[index]}".strip()
    return [summaries[place] for place in places]
