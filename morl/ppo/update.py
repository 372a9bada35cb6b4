"""From scored rollouts to advantages, and from advantages to gradient steps.

Every process holds the whole batch, so advantages and minibatches do not depend on how many there are.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from morl.policy.codec import Pair
from morl.ppo import objectives
from morl.ppo.rollouts import Rollout
from morl.settings.training import PPO
from morl.train import processes
from morl.train.engine import Engine, micro_batches


class Experience(NamedTuple):
    pair: Pair
    targets: Tensor
    """[tokens, 4]: the sampler's log-probability and value, the advantage, and the return."""


def estimate(
    rollouts: Sequence[Rollout], scores: Sequence[float], kl_coef: float, settings: PPO
) -> tuple[list[Experience], dict[str, float]]:
    logprobs = _rows(rollout.completion.logprobs for rollout in rollouts)
    values = _rows(rollout.completion.values for rollout in rollouts)
    mask = _rows([1.0] * len(rollout.pair.completion) for rollout in rollouts).bool()
    kl = logprobs - _rows(rollout.reference_logprobs for rollout in rollouts)

    outcome = torch.tensor(scores, dtype=torch.float64)
    grouped = settings.group_size > 1
    if grouped:
        outcome = objectives.leave_one_out(outcome, settings.group_size)
    elif len(rollouts) > 1:
        # A new value head would spend most of a short run learning the reward's offset.
        outcome = outcome - outcome.mean()
    rewards = objectives.token_rewards(outcome, kl, mask, kl_coef)
    advantages, returns = objectives.gae(rewards, values, mask, settings.gamma, 1.0 if grouped else settings.gae_lambda)
    if settings.whiten:
        advantages = objectives.whiten(advantages, mask)

    targets = torch.stack([logprobs, values, advantages, returns], -1).float()
    batch = [Experience(rollout.pair, targets[row, mask[row]]) for row, rollout in enumerate(rollouts)]
    logged = {"kl": float(kl.sum(1).mean()), "kl_coef": kl_coef, "entropy": -float(logprobs[mask].mean())}
    if grouped:
        # The baseline here is the rest of the group.
        plain = torch.tensor(scores, dtype=torch.float64)
        return batch, logged | {"explained_variance": objectives.explained_variance(plain - outcome, plain)}
    return batch, logged | {"explained_variance": objectives.explained_variance(values[mask], returns[mask])}


def _rows(lists: Iterable[list[float]]) -> Tensor:
    return nn.utils.rnn.pad_sequence([torch.tensor(row, dtype=torch.float64) for row in lists], batch_first=True)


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
    if settings.group_size == 1:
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
