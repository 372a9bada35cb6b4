"""PPO's loss, and the gradient steps on one batch."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from morl.ppo import objectives
from morl.ppo.advantages import Experience
from morl.settings.training import PPO
from morl.train import processes
from morl.train.engine import Engine, micro_batches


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


def optimise(
    engine: Engine, batch: Sequence[Experience], settings: PPO, padded: bool, rng: np.random.Generator
) -> dict[str, float]:
    """Epochs of minibatches. A prompt's samples stay together, so that what they share is computed once."""
    size, logged = settings.minibatch_size or len(batch), []
    for _ in range(settings.epochs):
        order = rng.permutation(np.arange(len(batch)).reshape(-1, settings.group_size)).flatten()
        for first in range(0, len(batch), size):
            minibatch = [batch[index] for index in order[first : first + size]]
            mine = micro_batches(processes.share(minibatch), lambda item: item.pair.size, engine.budget, padded)
            tokens = sum(len(item.pair.completion) for item in minibatch)
            logged.append(engine.update(mine, partial(losses, settings), tokens, settings.learning_rate))
    return {name: fmean(row[name] for row in logged if name in row) for name in max(logged, key=len)}
