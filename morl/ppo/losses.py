"""PPO's loss, and the gradient steps on one batch."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from morl.policy.codec import Pair
from morl.ppo import objectives
from morl.ppo.advantages import Experience
from morl.settings.training import PPO
from morl.train import processes
from morl.train.engine import Engine, micro_batches

# With `sft_coef`, an update has one supervised pair for every this many samples.
SAMPLES_A_PAIR = 4


def losses(settings: PPO, network: nn.Module, batch: list[Experience]) -> dict[str, Tensor]:
    logprobs, values = network([item.pair for item in batch], settings.temperature)
    old_logprobs, old_values, advantages, returns = torch.cat([item.targets for item in batch]).to(logprobs.device).T
    policy, clipped = objectives.policy_loss(logprobs, old_logprobs, advantages, settings.clip_range)
    sums = {
        "loss": policy.sum(),
        "policy_loss": policy.sum(),
        "clip_fraction": clipped.sum(),
        "approx_kl": objectives.approximate_kl(logprobs, old_logprobs).sum(),
    }
    if settings.value_head:
        sums["value_loss"] = objectives.value_loss(values, old_values, returns, settings.value_clip_range).sum()
        sums["loss"] = sums["loss"] + settings.value_coef * sums["value_loss"]
    return sums


def supervised_losses(settings: PPO, scale: float, network: nn.Module, batch: list[Pair]) -> dict[str, Tensor]:
    """`scale` makes the update's mean one over the pairs' tokens, and not over the samples'."""
    logprobs, values = network(batch)
    loss = -scale * logprobs.sum()
    # DDP requires every pass to reach every weight, and the value head is one.
    return {"loss": settings.sft_coef * loss + 0 * values.sum(), "sft_loss": loss}


def optimise(
    engine: Engine,
    batch: Sequence[Experience],
    pairs: Sequence[Pair],
    settings: PPO,
    padded: bool,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Epochs of minibatches. A prompt's samples stay together, so that what they share is computed once."""
    size, logged = settings.minibatch_size or len(batch), []
    for _ in range(settings.epochs):
        order = rng.permutation(np.arange(len(batch)).reshape(-1, settings.group_size)).flatten()
        for first in range(0, len(batch), size):
            minibatch = [batch[index] for index in order[first : first + size]]
            count = math.ceil(len(minibatch) / SAMPLES_A_PAIR)
            drawn = [pairs[index] for index in rng.integers(len(pairs), size=count)] if pairs else []
            logged.append(_update(engine, minibatch, drawn, settings, padded))
    return {name: fmean(row[name] for row in logged if name in row) for name in max(logged, key=len)}


def _update(
    engine: Engine, samples: list[Experience], pairs: list[Pair], settings: PPO, padded: bool
) -> dict[str, float]:
    tokens = sum(len(item.pair.completion) for item in samples)
    scale = tokens / max(sum(len(pair.completion) for pair in pairs), 1)

    def either(network: nn.Module, batch: list[Any]) -> dict[str, Tensor]:
        if isinstance(batch[0], Pair):
            return supervised_losses(settings, scale, network, batch)
        return losses(settings, network, batch)

    batches: list[list[Any]] = [
        *micro_batches(processes.share(samples), lambda item: item.pair.size, engine.budget, padded),
        *micro_batches(processes.share(pairs), lambda pair: pair.size, engine.budget, padded),
    ]
    return engine.update(batches, either, tokens, settings.learning_rate)
