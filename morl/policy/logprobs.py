"""The log-probabilities of chosen tokens, holding one vocabulary-wide tensor where autograd would hold four."""

from typing import Any

import torch
from torch import Tensor


class _Chosen(torch.autograd.Function):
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
    logits: Tensor, slots: Tensor, tokens: Tensor, temperature: float, smoothing: Tensor | None
) -> Tensor:
    """log softmax(logits / temperature)[slots, tokens], with each token's `smoothing` spread over the vocabulary."""
    return _Chosen.apply(logits, slots, tokens, temperature, smoothing)
