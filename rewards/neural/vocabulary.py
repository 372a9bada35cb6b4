"""Log-probabilities of chosen tokens, without ever holding [batch, length, vocabulary] logits."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from rewards.neural.linear import Linear, linear

_HAS_PLAIN_HEAD: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


def token_log_probs(model: Any, inputs: dict[str, Any], targets: Tensor, scored: Tensor) -> Tensor:
    """Run `model` and return log p(targets) where `scored`, and 0 elsewhere: [batch, length]."""
    head = model.get_output_embeddings()
    log_probs = torch.zeros(scored.shape, device=scored.device)
    if _has_plain_head(model):
        hidden: list[Tensor] = []

        def divert(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
            hidden.append(arguments[0][scored])
            return arguments[0][:, :0]

        with head.register_forward_pre_hook(divert):
            model(**inputs, use_cache=False)
        log_probs[scored] = _in_slices(hidden[0], head.weight, _bias(model), targets[scored])
    else:
        logits = model(**inputs, use_cache=False).logits[scored].float()
        log_probs[scored] = logits.gather(1, targets[scored][:, None])[:, 0] - logits.logsumexp(1)
    return log_probs


def _in_slices(hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """Slice the vocabulary, not the tokens: weights are read once and logits stay in cache."""
    elements = 2**20 if hidden.device.type == "cpu" else 2**26
    step = max(512, elements // len(hidden) // 512 * 512)
    totals = []
    for start in range(0, len(weight), step):
        part = slice(start, start + step)
        logits = linear(hidden, weight[part], None if bias is None else bias[part]).float()
        peak = logits.amax(1, keepdim=True)
        totals.append(logits.sub_(peak).exp_().sum(1).log_() + peak[:, 0])
    chosen = (hidden.float() * weight[targets].float()).sum(1)
    if bias is not None:
        chosen += bias[targets]
    return chosen - torch.stack(totals).logsumexp(0)


def _bias(model: Any) -> Tensor | None:
    """BART and its relatives keep their output bias beside the head."""
    head = model.get_output_embeddings()
    if hasattr(model, "final_logits_bias"):
        return model.final_logits_bias[0].to(head.weight.dtype)
    return head.bias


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
            plain = len(seen) == 1 and torch.equal(
                logits.float(), (seen[0] + getattr(model, "final_logits_bias", 0)).float()
            )
        _HAS_PLAIN_HEAD[model] = plain
    return _HAS_PLAIN_HEAD[model]
