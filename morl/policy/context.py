"""What a model has read of each sequence that is being decoded. Rejected guesses stay in the cache, masked out."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from morl.policy.codec import Request, Tokens
from morl.policy.network import Network, Output
from morl.policy.packing import ATTENTION_PARITY, Layout, Tree, additive
from rewards.neural.batching import pad

# What a pass costs however few tokens it holds, in tokens: reading the weights, and on a GPU launching kernels.
PASS_OVERHEAD = {"cpu": 24, "other": 1000}
# Copying and reading this many cached tokens costs about as much as computing one.
CACHE_PARITY = 80


class Rows:
    """A row of the cache for each sequence. Any model can take this."""

    def __init__(self, network: Network, prompts: Sequence[Tokens]) -> None:
        self.network = network
        self.memory: dict[str, Tensor] = {}
        distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
        output = self._read(list(distinct))
        self.cache = output.cache
        rows = [distinct[prompt] for prompt in prompts]
        if len(distinct) < len(prompts):
            self.select(rows)
        self.first = Output(output.logits[rows], output.values[rows], None)

    def _tensor(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, device=self.network.device)

    def _read(self, prompts: list[Tokens]) -> Output:
        network = self.network
        if network.start:
            self.memory["memory"], self.memory["memory_mask"] = network.encode(prompts)
        elif network.ragged:
            return self._read_packed(prompts)
        ids, self.seen = pad([network.start or prompt for prompt in prompts], 0, network.device, left=True)
        ends = self._tensor(range(ids.shape[1] - 1, ids.numel(), ids.shape[1]))
        return network.run(ids, (self.seen.cumsum(1) - 1).clamp(min=0), self.seen, ends, use_cache=True, **self.memory)

    def _read_packed(self, prompts: list[Tokens]) -> Output:
        inputs, slots = self.network.pack(prompts, prompts)
        output = self.network.run(**inputs, slots=self._tensor([mine[-1] for mine in slots]), use_cache=True)
        index, self.seen = pad(slots, 0, self.network.device)
        for layer in output.cache.layers:
            # [rows, heads, width, size] -> [prompts, heads, longest, size]
            layer.keys, layer.values = (
                states.transpose(1, 2).flatten(0, 1)[index].transpose(1, 2) for states in (layer.keys, layer.values)
            )
        return output

    def select(self, rows: Sequence[int]) -> None:
        index = self._tensor(rows)
        self.cache.reorder_cache(index)
        self.seen = self.seen[index]
        self.memory = {name: states[index] for name, states in self.memory.items()}

    def extend(self, feeds: list[Tokens]) -> Output:
        ids, real = pad(feeds, 0, self.network.device)
        width = ids.shape[1]
        self._offsets = self._tensor(range(width))
        positions = self.seen.sum(1, keepdim=True) + real.cumsum(1) - 1
        self.seen = torch.cat([self.seen, real], 1)
        slots = self._tensor([row * width + column for row, feed in enumerate(feeds) for column in range(len(feed))])
        return self.network.run(ids, positions, self.seen, slots, cache=self.cache, use_cache=True, **self.memory)

    def forget_after(self, kept: list[int]) -> None:
        """Keep only so many tokens of each sequence's last feed."""
        self.seen[:, -len(self._offsets) :] &= self._offsets < self._tensor(kept)[:, None]

    def overhead(self) -> float:
        fixed = PASS_OVERHEAD.get(self.network.device.type, PASS_OVERHEAD["other"])
        return fixed + self._cached() / CACHE_PARITY

    def _cached(self) -> int:
        return self.seen.numel()


class Shared(Rows):
    """One row of the cache for all the sequences, so that a long common prefix is held once and never copied."""

    def _read(self, prompts: list[Tokens]) -> Output:
        layout = Layout([Tree.of(prompts)], [[0]], self.network.device)
        mask, ends = layout.causal_mask(self.network.model.dtype), [layout.slots(0, prompt)[-1] for prompt in prompts]
        self.seen = mask[0, 0, ends] == 0
        return self.network.run(layout.ids, layout.positions, mask, self._tensor(ends), use_cache=True)

    def select(self, rows: Sequence[int]) -> None:
        self.seen = self.seen[self._tensor(rows)]

    def extend(self, feeds: list[Tokens]) -> Output:
        ids = self._tensor([token for feed in feeds for token in feed])
        owners = self._tensor([row for row, feed in enumerate(feeds) for _ in feed])
        self._offsets = self._tensor([offset for feed in feeds for offset in range(len(feed))])
        positions = self.seen.sum(1)[owners] + self._offsets
        self.seen = torch.cat([self.seen, owners == self._tensor(range(len(feeds)))[:, None]], 1)
        mask = additive(self.seen[owners].tril(self.seen.shape[1] - len(ids))[None], self.network.model.dtype)
        slots = self._tensor(range(len(ids)))
        return self.network.run(ids[None], positions[None], mask, slots, cache=self.cache, use_cache=True)

    def _cached(self) -> int:
        return self.seen.shape[1]


def context_for(network: Network, requests: Sequence[Request], width: int = 1) -> Rows:
    """The cheaper kind, for about `width` sequences from each request. In one row, all attend to the whole cache."""
    prompts, sequences = [request.prompt for request in requests], width * len(requests)
    if network.ragged and not network.start:
        written = fmean(len(request.draft) for request in requests) / 2
        apart = sequences * (max(map(len, prompts)) + written)
        together = len(Tree.of(prompts).tokens) + sequences * written
        if together * (1 + 2 * sequences * CACHE_PARITY / ATTENTION_PARITY) < apart:
            return Shared(network, prompts)
    return Rows(network, prompts)
