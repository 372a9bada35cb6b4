"""Batched greedy search and sampling that draft from the source.

Each pass feeds a row's last token and a guess at the next few, and chooses a token at every position. Choices stand
up to and including the first that differs from the guess. A sample's n-th token is always drawn with the n-th of its
own random numbers, so it is the same token with any draft, in any batch, on any process.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from morl.policy.codec import Request, Tokens
from morl.policy.context import context_for
from morl.policy.drafts import Drafter, best_width
from morl.policy.network import Network, Output

Seed = Sequence[int]

MOST_LOGITS = 2048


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
            completion.finished = token in stops or self.closes(completion.tokens)
            self.drafter.follow(completion.tokens)
            kept += 1
            if completion.finished or token != guess:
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
    context = context_for(network, requests)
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
            context.select(live)
            rows = [rows[index] for index in live]
        width = 0
        if draft and network.ragged:
            width = min(
                best_width([row.drafter.hit_rate for row in rows], context.overhead()), MOST_LOGITS // len(rows)
            )
        for row in rows:
            row.guess = row.drafter.propose(min(width, row.left - 1))
        output, drafted = context.extend([(row.completion.tokens[-1], *row.guess) for row in rows]), width > 0
