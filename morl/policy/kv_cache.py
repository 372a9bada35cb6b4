"""The KV cache of a batch that is being decoded. Rejected draft tokens stay in it, masked out."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from morl.policy.codec import Request, Tokens
from morl.policy.network import Network, Output
from morl.policy.packing import ATTENTION_BREAK_EVEN, PackedBatch, PrefixTree, additive_mask
from rewards.neural.batching import pad

# What a pass costs however few tokens it holds, in tokens: reading the weights, and on a GPU launching kernels.
PASS_OVERHEAD = {"cpu": 24, "other": 1000}
# Copying and reading this many cached tokens costs about as much as computing one.
CACHED_PER_COMPUTED = 80


class KVCache:
    """A row of the cache for each sequence, which works with any model. Making one prefills it with the prompts."""

    def __init__(self, network: Network, prompts: Sequence[Tokens]) -> None:
        self.network = network
        self.encoded: dict[str, Tensor] = {}
        distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
        output = self._prefill(list(distinct))
        self.cache = output.cache
        rows = [distinct[prompt] for prompt in prompts]
        if len(distinct) < len(prompts):
            self.select(rows)
        self.prefill_output = Output(output.logits[rows], output.values[rows], None)

    def _tensor(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, device=self.network.device)

    def _prefill(self, prompts: list[Tokens]) -> Output:
        network = self.network
        if network.start:
            self.encoded["encoder_states"], self.encoded["encoder_mask"] = network.encode(prompts)
        elif network.packed:
            return self._prefill_packed(prompts)
        ids, self.mask = pad([network.start or prompt for prompt in prompts], 0, network.device, left=True)
        ends = self._tensor(range(ids.shape[1] - 1, ids.numel(), ids.shape[1]))
        return network.run(ids, (self.mask.cumsum(1) - 1).clamp(min=0), self.mask, ends, use_cache=True, **self.encoded)

    def _prefill_packed(self, prompts: list[Tokens]) -> Output:
        inputs, slots = self.network.pack(prompts, prompts)
        output = self.network.run(**inputs, slots=self._tensor([mine[-1] for mine in slots]), use_cache=True)
        index, self.mask = pad(slots, 0, self.network.device)
        for layer in output.cache.layers:
            # [rows, heads, width, size] -> [prompts, heads, longest, size]
            layer.keys, layer.values = (
                states.transpose(1, 2).flatten(0, 1)[index].transpose(1, 2) for states in (layer.keys, layer.values)
            )
        return output

    def select(self, rows: Sequence[int]) -> None:
        """Keep only these sequences, in this order. One may be named more than once."""
        index = self._tensor(rows)
        self.cache.reorder_cache(index)
        self.mask = self.mask[index]
        self.encoded = {name: states[index] for name, states in self.encoded.items()}

    def extend(self, sequences: list[Tokens]) -> Output:
        """Append some tokens to each sequence, and return the output at each of them."""
        ids, real = pad(sequences, 0, self.network.device)
        width = ids.shape[1]
        self._offsets = self._tensor(range(width))
        positions = self.mask.sum(1, keepdim=True) + real.cumsum(1) - 1
        self.mask = torch.cat([self.mask, real], 1)
        slots = self._tensor([row * width + column for row, new in enumerate(sequences) for column in range(len(new))])
        return self.network.run(ids, positions, self.mask, slots, cache=self.cache, use_cache=True, **self.encoded)

    def discard_rejected(self, kept: list[int]) -> None:
        """Of the tokens that `extend` last gave each sequence, keep only the first so many."""
        self.mask[:, -len(self._offsets) :] &= self._offsets < self._tensor(kept)[:, None]

    def overhead(self) -> float:
        """What a forward pass costs beside its new tokens, in tokens."""
        fixed = PASS_OVERHEAD.get(self.network.device.type, PASS_OVERHEAD["other"])
        return fixed + self._cached() / CACHED_PER_COMPUTED

    def _cached(self) -> int:
        return self.mask.numel()


class SharedKVCache(KVCache):
    """One row of the cache for all the sequences, so that a long common prefix is held once and never copied."""

    def _prefill(self, prompts: list[Tokens]) -> Output:
        batch = PackedBatch([PrefixTree.of(prompts)], [[0]], self.network.device)
        mask, ends = batch.causal_mask(self.network.model.dtype), [batch.slots(0, prompt)[-1] for prompt in prompts]
        self.mask = mask[0, 0, ends] == 0
        return self.network.run(batch.ids, batch.positions, mask, self._tensor(ends), use_cache=True)

    def select(self, rows: Sequence[int]) -> None:
        self.mask = self.mask[self._tensor(rows)]

    def extend(self, sequences: list[Tokens]) -> Output:
        ids = self._tensor([token for sequence in sequences for token in sequence])
        owners = self._tensor([row for row, sequence in enumerate(sequences) for _ in sequence])
        self._offsets = self._tensor([offset for sequence in sequences for offset in range(len(sequence))])
        positions = self.mask.sum(1)[owners] + self._offsets
        self.mask = torch.cat([self.mask, owners == self._tensor(range(len(sequences)))[:, None]], 1)
        mask = additive_mask(self.mask[owners].tril(self.mask.shape[1] - len(ids))[None], self.network.model.dtype)
        slots = self._tensor(range(len(ids)))
        return self.network.run(ids[None], positions[None], mask, slots, cache=self.cache, use_cache=True)

    def _cached(self) -> int:
        return self.mask.shape[1]


def prefill(network: Network, requests: Sequence[Request], beams: int = 1) -> KVCache:
    """Read the prompts into whichever kind of cache will be cheaper, for about `beams` sequences from each."""
    prompts, sequences = [request.prompt for request in requests], beams * len(requests)
    if network.packed and not network.start:
        written = fmean(len(request.draft) for request in requests) / 2
        apart = sequences * (max(map(len, prompts)) + written)
        together = len(PrefixTree.of(prompts).tokens) + sequences * written
        # A shared cache is smaller, but every sequence attends over all of it.
        if together * (1 + 2 * sequences * CACHED_PER_COMPUTED / ATTENTION_BREAK_EVEN) < apart:
            return SharedKVCache(network, prompts)
    return KVCache(network, prompts)
