"""Log-probabilities of chosen tokens, without ever holding [batch, length, vocabulary] logits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from rewards.neural.linear import Linear, linear

_HAS_PLAIN_HEAD: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


@contextmanager
def logits_only_at(model: Any, slots: Tensor) -> Iterator[list[Tensor]]:
    """Within this, a model's logits are [1, slots, vocabulary], for these positions of its flattened rows.

    The list gains the hidden states of all positions, [positions, hidden]. This is a hook on the output layer, so
    whatever the model does to its logits afterwards still happens.
    """
    hidden: list[Tensor] = []

    def select(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
        hidden.append(arguments[0].flatten(0, 1))
        return hidden[-1][slots][None]

    with model.get_output_embeddings().register_forward_pre_hook(select):
        yield hidden


def logits_at(model: Any, inputs: dict[str, Any], slots: Tensor) -> Tensor:
    """Run a model, and return its logits [slots, vocabulary] in fp32 at these positions of the flattened rows."""
    with logits_only_at(model, slots) as hidden:
        logits = model(**inputs).logits.flatten(0, 1)
    # Some heads use the output layer's weights without calling it.
    return (logits if hidden else logits[slots]).float()


class _Chosen(torch.autograd.Function):
    """Holds one vocabulary-wide tensor for the backward pass, where autograd would hold four."""

    @staticmethod
    def forward(
        context: Any, logits: Tensor, slots: Tensor, tokens: Tensor, temperature: float, smoothing: Tensor | None
    ) -> Tensor:
        scaled = (logits - logits.amax(1, keepdim=True)).div_(temperature)
        chosen = scaled[slots, tokens]
        if smoothing is not None:
            chosen = chosen.lerp(scaled.mean(1)[slots], smoothing)
        totals = scaled.exp_().sum(1)
        context.save_for_backward(scaled, totals, slots, tokens)
        context.settings = temperature, smoothing
        return chosen - totals.log()[slots]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (odds, totals, slots, tokens), (temperature, smoothing) = context.saved_tensors, context.settings
        gradient = gradient / temperature
        by_slot = torch.zeros_like(totals).index_add_(0, slots, gradient)[:, None]
        result = odds.mul_(-by_slot / totals[:, None])
        if smoothing is not None:
            result += torch.zeros_like(totals).index_add_(0, slots, gradient * smoothing)[:, None] / result.shape[1]
            gradient = gradient * (1 - smoothing)
        return result.index_put_((slots, tokens), gradient, accumulate=True), None, None, None, None


def chosen_logprobs(
    logits: Tensor, slots: Tensor, tokens: Tensor, temperature: float = 1.0, smoothing: Tensor | None = None
) -> Tensor:
    """log softmax(logits / temperature)[slots, tokens], with each token's `smoothing` spread over the vocabulary."""
    return _Chosen.apply(logits, slots, tokens, temperature, smoothing)


def token_log_probs(model: Any, inputs: dict[str, Any], targets: Tensor, scored: Tensor) -> Tensor:
    """Run a frozen model and return log p(targets) where `scored`, and 0 elsewhere: [batch, length]."""
    slots, tokens, inputs = scored.flatten().nonzero()[:, 0], targets[scored], inputs | {"use_cache": False}
    if _has_plain_head(model):
        with logits_only_at(model, slots[:0]) as hidden:
            model(**inputs)
        found = _in_slices(hidden[0][slots], model.get_output_embeddings().weight, _bias(model), tokens)
    else:
        found = chosen_logprobs(logits_at(model, inputs, slots), torch.arange(len(slots), device=slots.device), tokens)
    return torch.zeros(scored.shape, device=scored.device).masked_scatter_(scored, found)


def _in_slices(hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """Slice the vocabulary, not the tokens: weights are read once and logits stay in cache."""
    elements = 2**20 if hidden.device.type == "cpu" else 2**26
    step = max(512, elements // len(hidden) // 512 * 512)
    totals = []
    for start in range(0, len(weight), step):
        part = slice(start, start + step)
        logits = linear(hidden, weight[part], None if bias is None else bias[part])
        peak = logits.amax(1, keepdim=True)
        totals.append(logits.sub_(peak).exp_().sum(1).log_() + peak[:, 0])
    chosen = (hidden * weight[targets]).sum(1)
    if bias is not None:
        chosen += bias[targets]
    return chosen - torch.stack(totals).logsumexp(0)


def _bias(model: Any) -> Tensor | None:
    """BART and its relatives keep their output bias beside the head."""
    return model.final_logits_bias[0] if hasattr(model, "final_logits_bias") else model.get_output_embeddings().bias


def _has_plain_head(model: Any) -> bool:
    """Whether the logits are the head's output as it is. Gemma caps them, Cohere scales them."""
    if model not in _HAS_PLAIN_HEAD:
        head = model.get_output_embeddings()
        plain = type(head) is Linear
        if plain:
            ids = torch.arange(4, device=model.device)[None]
            decoder = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
            seen: list[Tensor] = []
            with head.register_forward_hook(lambda _, __, out: seen.append(out.clone())):
                logits = model(input_ids=ids, attention_mask=ids >= 0, **decoder).logits
            plain = len(seen) == 1 and torch.equal(logits, seen[0] + getattr(model, "final_logits_bias", 0))
        _HAS_PLAIN_HEAD[model] = plain
    return _HAS_PLAIN_HEAD[model]
