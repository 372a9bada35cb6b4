"""The mathematics of PPO, as pure tensor functions.

A batch is [samples, tokens], padded on the right, with one mask: true on real completion tokens, EOS included.
The losses work token by token, on tensors of any shape.
"""

import torch
from torch import Tensor


def token_rewards(scores: Tensor, kl: Tensor, mask: Tensor, kl_coef: float) -> Tensor:
    """-kl_coef * kl at each token, plus the sample's score [samples] at its last token."""
    last = torch.arange(mask.shape[1], device=mask.device) == mask.sum(1, keepdim=True) - 1
    return (last * scores[:, None] - kl_coef * kl) * mask


def gae(rewards: Tensor, values: Tensor, mask: Tensor, gamma: float, lam: float) -> tuple[Tensor, Tensor]:
    """Generalised advantage estimates, and the returns that the value head should learn."""
    values = values * mask
    next_values = torch.nn.functional.pad(values[:, 1:], (0, 1))
    advantages = (rewards + gamma * next_values - values) * mask
    for token in reversed(range(mask.shape[1] - 1)):
        advantages[:, token] += gamma * lam * advantages[:, token + 1]
    return advantages, advantages + values


def leave_one_out(scores: Tensor, group_size: int) -> Tensor:
    """Each score [samples] less the mean of the others in its group. Groups are consecutive."""
    groups = scores.view(-1, group_size)
    return ((groups - groups.mean(1, keepdim=True)) * group_size / (group_size - 1)).flatten()


def whiten(values: Tensor, mask: Tensor) -> Tensor:
    """Mean 0 and variance 1 over real tokens. The floor keeps rounding error from being blown up into a signal."""
    real = values[mask]
    return (values - real.mean()) / real.std(correction=0).clamp(min=1e-4) * mask


def policy_loss(logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, clip_range: float) -> tuple[Tensor, Tensor]:
    """PPO's clipped surrogate, and where the clip took effect."""
    ratio = (logprobs - old_logprobs).exp()
    free = -advantages * ratio
    clipped = -advantages * ratio.clamp(1 - clip_range, 1 + clip_range)
    return torch.maximum(free, clipped), clipped > free


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip_range: float) -> Tensor:
    """Half the squared error, with no credit for moving more than `clip_range` from the old value."""
    clipped = values.clamp(old_values - clip_range, old_values + clip_range)
    return 0.5 * torch.maximum((values - returns) ** 2, (clipped - returns) ** 2)


def approximate_kl(logprobs: Tensor, old_logprobs: Tensor) -> Tensor:
    """An estimate of KL(old, new) that is never negative."""
    change = logprobs - old_logprobs
    return change.expm1() - change


def explained_variance(predictions: Tensor, targets: Tensor) -> float:
    """1 if the predictions are perfect, and 0 if they are no better than a constant or the targets do not vary."""
    variance = targets.var(correction=0)
    return float(1 - (targets - predictions).var(correction=0) / variance) if variance > 1e-12 else 0.0


def adapt_kl_coef(kl_coef: float, kl: float, target: float, samples: int, horizon: int) -> float:
    """The proportional controller of "Fine-Tuning Language Models from Human Preferences"."""
    error = min(max(kl / target - 1, -0.2), 0.2)
    return kl_coef * (1 + error * min(samples / horizon, 1))
