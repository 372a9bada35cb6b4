"""The frozen policy that PPO's KL penalty is measured from."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext

import torch

from morl.policy import adapters
from morl.policy.codec import Pair
from morl.policy.network import Network
from morl.train.engine import Engine, micro_batches


class Reference:
    """Make it before training starts. Under LoRA it is the policy with adapters off, and takes no memory."""

    def __init__(self, network: Network, lora: bool, deepspeed: bool) -> None:
        self._policy, self._lora = network, lora
        # Frozen weights, such as embeddings, are shared, unless DeepSpeed is about to shard them in place.
        shared = {id(weight): weight for weight in network.parameters() if not (weight.requires_grad or deepspeed)}
        self._network = network if lora else copy.deepcopy(network, shared).requires_grad_(False)

    @torch.no_grad()
    def logprobs(self, pairs: Sequence[Pair], temperature: float, engine: Engine) -> list[list[float]]:
        """Of each completion token. The arithmetic is the policy's own, so that KL starts from zero."""
        network = self._network
        network.autocast = self._policy.autocast
        if not self._lora:
            network.cast_weights()
        found: dict[Pair, list[float]] = {}
        with adapters.disabled(network) if self._lora else nullcontext():
            for batch in micro_batches(
                list(dict.fromkeys(pairs)), lambda pair: pair.size, engine.budget, not network.packed
            ):
                # Not through __call__, where ZeRO-3 has a hook that would scatter the gathered weights.
                parts = network.forward(batch, temperature)[0].cpu().split([len(pair.completion) for pair in batch])
                found.update(zip(batch, (part.tolist() for part in parts), strict=True))
        return [found[pair] for pair in pairs]
