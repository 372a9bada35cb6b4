"""Batched greedy search and sampling, by speculative decoding with the source as the draft.

Each pass takes a row's last token and a draft of the next few, and chooses a token at every position. Choices are
accepted up to and including the first that differs from the draft. A sample's n-th token is always drawn with the n-th
of its own random numbers, so it is the same token with any draft, in any batch, on any process.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from morl.policy.codec import Request, Tokens
from morl.policy.drafts import Drafter, best_draft_length
from morl.policy.kv_cache import prefill
from morl.policy.network import Network, Output

Seed = Sequence[int]

# The most positions at which one pass computes logits.
MAX_POSITIONS = 2048


@dataclass
class Completion:
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    """Of each token, at the sampling temperature."""
    values: list[float] = field(default_factory=list)
    finished: bool = False
    """Whether it ended with EOS or its closing delimiter, and was not cut off."""


class _Row:
    def __init__(self, request: Request, seed: Seed | None) -> None:
        self.completion = Completion()
        self.drafter = Drafter(request.draft)
        self.left, self.closes = request.limit, request.closes
        self.draft: Tokens = ()
        # In (0, 1], so that a token of no probability is never drawn.
        self.draws = [] if seed is None else (1 - np.random.default_rng(seed).random(request.limit)).tolist()

    def next_draws(self) -> list[float]:
        done = len(self.completion.tokens)
        return self.draws[done : done + len(self.draft) + 1]

    def accept(self, choices: list[tuple[int, float, float]], stops: set[int]) -> int:
        """Accept choices for as long as the draft before them was right. Returns how many were accepted."""
        completion, kept = self.completion, 0
        for (token, logprob, value), drafted in zip(choices, (*self.draft, None), strict=True):
            completion.tokens.append(token)
            completion.logprobs.append(logprob)
            completion.values.append(value)
            completion.finished = token in stops or self.closes(completion.tokens)
            self.drafter.follow(completion.tokens)
            kept += 1
            if completion.finished or token != drafted:
                break
        self.left = 0 if completion.finished else self.left - kept
        return kept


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
    cache = prefill(network, requests)
    output, drafted = cache.prefill_output, False
    while True:
        choices = iter(_choose(output, temperature, [draw for row in rows for draw in row.next_draws()]))
        kept = [row.accept([next(choices) for _ in range(len(row.draft) + 1)], stops) for row in rows]
        if drafted:
            cache.discard_rejected(kept)
        live = [index for index, row in enumerate(rows) if row.left]
        if not live:
            return completions
        if len(live) < len(rows):
            cache.select(live)
            rows = [rows[index] for index in live]
        length = 0
        if draft and network.packed:
            rates = [row.drafter.acceptance_rate for row in rows]
            length = min(best_draft_length(rates, cache.overhead()), MAX_POSITIONS // len(rows))
        for row in rows:
            row.draft = row.drafter.propose(min(length, row.left - 1))
        output, drafted = cache.extend([(row.completion.tokens[-1], *row.draft) for row in rows]), length > 0
