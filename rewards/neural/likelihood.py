"""How likely a text is: alone under a causal model, or given another under an encoder-decoder."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from rewards.checkpoint import Checkpoint
from rewards.errors import RewardError
from rewards.metric import Pair
from rewards.neural.batching import Texts, batches, by_first_text, distinct, pad, windows
from rewards.neural.vocabulary import token_log_probs


@torch.inference_mode()
def causal(checkpoint: Checkpoint, texts: Sequence[str], start_token: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Each text's summed log-likelihood and how many tokens it covers: with no start token, all but the first."""
    model = checkpoint.weights("ForCausalLM")
    unique, places = distinct(texts)
    tokens = checkpoint.encode(unique, add_special_tokens=False)["input_ids"]
    tokens = [[_start_token(checkpoint), *row] for row in tokens] if start_token else tokens
    limit = checkpoint.window(model)
    spans = [(owner, ids, context) for owner, row in enumerate(tokens) for ids, context in _sliding(row, limit)]
    sums = np.zeros(len(unique))
    for batch in batches([len(ids) - 1 for _, ids, _ in spans], model.device):
        owners, rows, contexts = zip(*(spans[index] for index in batch), strict=True)
        ids, mask = pad(rows, 0, model.device)
        scored = mask[:, 1:].bool()
        for row, context in enumerate(contexts):
            scored[row, :context] = False
        inputs = {"input_ids": ids[:, :-1], "attention_mask": mask[:, 1:]}
        log_probs = token_log_probs(model, inputs, ids[:, 1:], scored)
        np.add.at(sums, list(owners), log_probs.sum(1).cpu().numpy())
    return sums[places], np.array([max(0, len(row) - 1) for row in tokens])[places]


def _sliding(ids: list[int], limit: int) -> Iterator[tuple[list[int], int]]:
    """Overlapping windows, each with the number of predictions that an earlier one has scored."""
    done = 0
    while done < len(ids) - 1:
        begin = max(0, done - limit // 2)
        window = ids[begin : begin + limit + 1]
        yield window, done - begin
        done = begin + len(window) - 1


def _start_token(checkpoint: Checkpoint) -> int:
    for name in ("bos_token_id", "eos_token_id"):
        for holder in (checkpoint.tokenizer, checkpoint.config):
            if isinstance(token := getattr(holder, name, None), int):
                return token
    raise RewardError(f"{checkpoint.name} has no BOS or EOS token to start a text with")


@torch.inference_mode()
def conditional(checkpoint: Checkpoint, pairs: Sequence[Pair]) -> np.ndarray:
    """The mean token log-likelihood of each pair's second text, given its first."""
    return by_first_text(pairs, partial(_conditional, checkpoint))


def _conditional(checkpoint: Checkpoint, pairs: list[Pair]) -> np.ndarray:
    model = checkpoint.weights("ForSeq2SeqLM")
    device, pad_id = model.device, model.config.pad_token_id

    def encode(items: list[Texts]) -> list[tuple[tuple[int, ...], ...]]:
        texts, places = distinct([text for item in items for text in item])
        ids = [tuple(row) for row in checkpoint.encode(texts)["input_ids"]]
        return [(ids[a], ids[b]) for a, b in zip(places[::2], places[1::2], strict=True)]

    pieces = windows(pairs, encode, lambda ids: max(map(len, ids)), checkpoint.window(model))
    givens, given_of = distinct([given for given, _ in pieces.encoded])
    targets = [target for _, target in pieces.encoded]

    states: dict[int, torch.Tensor] = {}
    for batch in batches([len(given) for given in givens], device):
        ids, mask = pad([givens[index] for index in batch], pad_id, device)
        hidden = model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
        states |= {index: hidden[row, : len(givens[index])] for row, index in enumerate(batch)}

    means = np.zeros(len(targets))
    for batch in batches([len(target) for target in targets], device):
        labels, mask = pad([targets[index] for index in batch], pad_id, device)
        memory = pad_sequence([states[given_of[index]] for index in batch], batch_first=True)
        inputs = {
            "encoder_outputs": BaseModelOutput(last_hidden_state=memory),
            "attention_mask": pad([givens[given_of[index]] for index in batch], 0, device)[1],
            "decoder_input_ids": model.prepare_decoder_input_ids_from_labels(labels=labels),
        }
        log_probs = token_log_probs(model, inputs, labels, mask.bool())
        means[batch] = (log_probs.sum(1) / mask.sum(1)).cpu().numpy()
    return pieces.mean(means, [len(target) for target in targets])
