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
# With `top_k`, a token this many nats under the likeliest is implausible, and is left off the shortlist too.
IMPLAUSIBLE = 8.0
# The same, after a token that is not in the source. An edit of several tokens would seldom be finished well otherwise.
IMPLAUSIBLE_IN_AN_EDIT = 1.0

Choice = tuple[int, float, float, Tokens]
"""A token, its log-probability, the value, and with `top_k` the shortlist that it was drawn from."""


@dataclass
class Completion:
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    """Of each token, at the sampling temperature."""
    values: list[float] = field(default_factory=list)
    finished: bool = False
    """Whether it ended with EOS or its closing delimiter, and was not cut off."""
    shortlists: list[Tokens] = field(default_factory=list)
    """As in `Pair`."""


class _Row:
    def __init__(self, request: Request, seed: Seed | None) -> None:
        self.completion = Completion()
        self.drafter = Drafter(request.draft)
        self.source = set(request.draft)
        self.left, self.closes = request.limit, request.closes
        self.draft: Tokens = ()
        # In (0, 1], so that a token of no probability is never drawn.
        self.draws = [] if seed is None else (1 - np.random.default_rng(seed).random(request.limit)).tolist()

    def next_draws(self) -> list[float]:
        done = len(self.completion.tokens)
        return self.draws[done : done + len(self.draft) + 1]

    def next_margins(self) -> list[float]:
        """Only the first position can follow a new token, since a draft is copied from the source."""
        in_edit = not self.source.issuperset(self.completion.tokens[-1:])
        return [IMPLAUSIBLE_IN_AN_EDIT if in_edit else IMPLAUSIBLE, *[IMPLAUSIBLE] * len(self.draft)]

    def accept(self, choices: list[Choice], stops: set[int]) -> int:
        """Accept choices for as long as the draft before them was right. Returns how many were accepted."""
        completion, kept = self.completion, 0
        for (token, logprob, value, shortlist), drafted in zip(choices, (*self.draft, None), strict=True):
            completion.tokens.append(token)
            completion.logprobs.append(logprob)
            completion.values.append(value)
            completion.shortlists += [shortlist] if shortlist else []
            completion.finished = token in stops or self.closes(completion.tokens)
            self.drafter.follow(completion.tokens)
            kept += 1
            if completion.finished or token != drafted:
                break
        self.left = 0 if completion.finished else self.left - kept
        return kept


def _choose(output: Output, temperature: float, top_k: int | None, rows: Sequence[_Row]) -> list[Choice]:
    """A choice at each position: by inverse CDF, or greedily without draws."""
    logits, shortlists = output.logits, [Tokens()] * len(output.logits)
    draws = [draw for row in rows for draw in row.next_draws()]
    if not draws:
        logprobs, tokens = (column.tolist() for column in logits.log_softmax(-1).max(-1))
    elif top_k:
        logits, options = logits.topk(min(top_k, logits.shape[1]))
        margins = logits.new_tensor([margin for row in rows for margin in row.next_margins()])
        plausible = logits >= logits[:, :1] - margins[:, None]
        places, logprobs = _sample(logits.masked_fill(~plausible, -torch.inf) / temperature, draws)
        drawn = zip(options.tolist(), places, plausible.sum(1).tolist(), strict=True)
        shortlists = [(best[place], *best[:place], *best[place + 1 : count]) for best, place, count in drawn]
        tokens = [shortlist[0] for shortlist in shortlists]
    else:
        tokens, logprobs = _sample(logits / temperature, draws)
    return list(zip(tokens, logprobs, output.values.tolist(), shortlists, strict=True))


def _sample(logits: torch.Tensor, draws: list[float]) -> tuple[list[int], list[float]]:
    """A column for each row, and its log-probability."""
    probabilities = logits.softmax(-1)
    cumulative = probabilities.cumsum(-1)
    columns = torch.searchsorted(cumulative, cumulative.new_tensor(draws)[:, None] * cumulative[:, -1:])
    columns = columns.clamp(max=cumulative.shape[1] - 1)
    logprobs = probabilities.gather(1, columns).clamp(min=torch.finfo(torch.float32).tiny).log()
    return columns[:, 0].tolist(), logprobs[:, 0].tolist()


@torch.no_grad()
def decode(
    network: Network,
    requests: Sequence[Request],
    stops: set[int],
    seeds: Sequence[Seed] | None = None,
    temperature: float = 1.0,
    draft: bool = True,
    top_k: int | None = None,
) -> list[Completion]:
    """Sample a completion for each request from its seed, or without seeds take the likeliest token each time."""
    rows = [_Row(request, seeds[index] if seeds else None) for index, request in enumerate(requests)]
    completions = [row.completion for row in rows]
    cache = prefill(network, requests)
    output, drafted = cache.prefill_output, False
    while True:
        choices = iter(_choose(output, temperature, top_k, rows))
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
