"""Batched greedy search and sampling that draft from the source.

Each pass feeds a row's last token and a guess at the next few, and chooses a token at every position. Choices stand
up to and including the first that differs from the guess. A sample's n-th token is always drawn with the n-th of its
own random numbers, so it is the same token with any draft, in any batch, on any process.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from morl.policy.codec import Request, Tokens
from morl.policy.drafts import Drafter, best_width
from morl.policy.network import Network, Output
from morl.policy.packing import padded

Seed = Sequence[int]

# What a pass costs however few tokens it holds, in tokens: reading the weights, and on a GPU launching kernels.
PASS_OVERHEAD = {"cpu": 24, "other": 1000}
# Copying and reading this many cached tokens costs about as much as computing one.
CACHE_PARITY = 80
MOST_LOGITS = 2048


@dataclass
class Completion:
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    """Of each token, at the sampling temperature."""
    values: list[float] = field(default_factory=list)
    finished: bool = False
    """Whether it ended with EOS, and was not cut off."""


class _Row:
    def __init__(self, request: Request, seed: Seed | None) -> None:
        self.completion = Completion()
        self.drafter = Drafter(request.draft)
        self.left = request.limit
        self.guess: Tokens = ()
        # In (0, 1], so that a token of no probability is never drawn.
        self.draws = [] if seed is None else (1 - np.random.default_rng(seed).random(request.limit)).tolist()

    def next_draws(self) -> list[float]:
        done = len(self.completion.tokens)
        return self.draws[done : done + len(self.guess) + 1]

    def accept(self, choices: list[tuple[int, float, float]], stops: set[int]) -> int:
        """Keep choices for as long as the guess before them was right. Returns how many were kept."""
        completion, kept = self.completion, 0
        for (token, logprob, value), guess in zip(choices, (*self.guess, None), strict=True):
            completion.tokens.append(token)
            completion.logprobs.append(logprob)
            completion.values.append(value)
            completion.finished = token in stops
            self.drafter.follow(completion.tokens)
            kept += 1
            if completion.finished or token != guess:
                break
        self.left = 0 if completion.finished else self.left - kept
        return kept


class _Context:
    """What the model has read of each live row. Rejected guesses stay in the cache, masked out."""

    def __init__(self, network: Network, prompts: Sequence[Tokens]) -> None:
        self.network = network
        self.memory: dict[str, Tensor] = {}
        distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
        output = (
            self._read_packed(list(distinct)) if network.ragged and not network.start else self._read(list(distinct))
        )
        self.cache = output.cache
        rows = self._tensor([distinct[prompt] for prompt in prompts])
        if len(distinct) < len(prompts):
            self.select(rows)
        self.first = Output(output.logits[rows], output.values[rows], None)

    def _tensor(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, device=self.network.device)

    def _read(self, prompts: list[Tokens]) -> Output:
        network = self.network
        if network.start:
            self.memory["memory"], self.memory["memory_mask"] = network.encode(prompts)
        ids, self.seen = padded([network.start or prompt for prompt in prompts], network.device, left=True)
        ends = self._tensor(range(ids.shape[1] - 1, ids.numel(), ids.shape[1]))
        return network.run(ids, (self.seen.cumsum(1) - 1).clamp(min=0), self.seen, ends, use_cache=True, **self.memory)

    def _read_packed(self, prompts: list[Tokens]) -> Output:
        inputs, slots = self.network.pack(prompts, prompts)
        output = self.network.run(**inputs, slots=self._tensor([mine[-1] for mine in slots]), use_cache=True)
        index, self.seen = padded(slots, self.network.device)
        for layer in output.cache.layers:
            # [rows, heads, width, size] -> [prompts, heads, longest, size]
            layer.keys, layer.values = (
                states.transpose(1, 2).flatten(0, 1)[index].transpose(1, 2) for states in (layer.keys, layer.values)
            )
        return output

    def select(self, rows: Tensor) -> None:
        self.cache.reorder_cache(rows)
        self.seen = self.seen[rows]
        self.memory = {name: states[rows] for name, states in self.memory.items()}

    def extend(self, feeds: list[Tokens]) -> Output:
        ids, real = padded(feeds, self.network.device)
        self.width = ids.shape[1]
        positions = self.seen.sum(1, keepdim=True) + real.cumsum(1) - 1
        self.seen = torch.cat([self.seen, real], 1)
        slots = self._tensor(
            [row * self.width + column for row, feed in enumerate(feeds) for column in range(len(feed))]
        )
        return self.network.run(ids, positions, self.seen, slots, cache=self.cache, use_cache=True, **self.memory)

    def forget_after(self, kept: list[int]) -> None:
        self.seen[:, -self.width :] = self._tensor(range(self.width)) < self._tensor(kept)[:, None]

    def overhead(self) -> float:
        fixed = PASS_OVERHEAD.get(self.network.device.type, PASS_OVERHEAD["other"])
        return fixed + self.seen.numel() / CACHE_PARITY


def _choose(output: Output, temperature: float, draws: list[float]) -> list[tuple[int, float, float]]:
    """A token, its log-probability and the value at each position: by inverse CDF, or greedily without draws."""
    if draws:
        probabilities = (output.logits / temperature).softmax(-1)
        cumulative = probabilities.cumsum(-1)
        tokens = torch.searchsorted(cumulative, cumulative.new_tensor(draws)[:, None] * cumulative[:, -1:])
        tokens = tokens.clamp(max=cumulative.shape[1] - 1)
        logprobs = probabilities.gather(1, tokens).clamp(min=torch.finfo(torch.float32).tiny).log()
    else:
        logprobs, tokens = output.logits.log_softmax(-1).max(-1, keepdim=True)
    return list(zip(tokens[:, 0].tolist(), logprobs[:, 0].tolist(), output.values.tolist(), strict=True))


@torch.no_grad()
def decode(
    network: Network,
    requests: Sequence[Request],
    stops: set[int],
    seeds: Sequence[Seed] | None = None,
    temperature: float = 1.0,
    draft: bool = True,
) -> list[Completion]:
    """Sample a completion for each request from its seed, or without seeds take the likeliest token each time."""
    rows = [_Row(request, seeds[index] if seeds else None) for index, request in enumerate(requests)]
    completions = [row.completion for row in rows]
    context = _Context(network, [request.prompt for request in requests])
    output, drafted = context.first, False
    while True:
        choices = iter(_choose(output, temperature, [draw for row in rows for draw in row.next_draws()]))
        kept = [row.accept([next(choices) for _ in range(len(row.guess) + 1)], stops) for row in rows]
        if drafted:
            context.forget_after(kept)
        live = [index for index, row in enumerate(rows) if row.left]
        if not live:
            return completions
        if len(live) < len(rows):
            context.select(torch.tensor(live, device=network.device))
            rows = [rows[index] for index in live]
        width = 0
        if draft and network.ragged:
            width = min(
                best_width([row.drafter.hit_rate for row in rows], context.overhead()), MOST_LOGITS // len(rows)
            )
        for row in rows:
            row.guess = row.drafter.propose(min(width, row.left - 1))
        output, drafted = context.extend([(row.completion.tokens[-1], *row.guess) for row in rows]), width > 0


@torch.no_grad()
def beam_search(network: Network, requests: Sequence[Request], stops: set[int], beams: int) -> list[Completion]:
    """transformers' own beam search. The requests must share a limit that the window allows for each."""
    ids, mask = padded([request.prompt for request in requests], network.device, left=not network.start)
    start = {"decoder_input_ids": ids.new_tensor([network.start] * len(ids))} if network.start else {}
    given = len(network.start) or ids.shape[1]
    with network.precision():
        found = network.model.generate(
            input_ids=ids, attention_mask=mask.long(), num_beams=beams, max_length=given + requests[0].limit, **start
        )
    completions = []
    for tokens in found[:, given:].tolist():
        end = next((place + 1 for place, token in enumerate(tokens) if token in stops), None)
        completions.append(Completion(tokens[:end], finished=end is not None))
    return completions
