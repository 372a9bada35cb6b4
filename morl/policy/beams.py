"""Beam search, with the rules of transformers' `generate` at its defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from morl.policy.codec import Request
from morl.policy.decoding import Completion
from morl.policy.kv_cache import prefill
from morl.policy.network import Network


@dataclass
class _Search:
    request: Request
    live: list[tuple[float, list[int]]] = field(default_factory=lambda: [(0.0, [])])
    done: list[tuple[float, Completion]] = field(default_factory=list)
    """Best first, by log-probability a token."""

    def advance(self, logprobs: torch.Tensor, stops: set[int], beams: int) -> list[int]:
        """Take a step, given [live, vocabulary]. Returns the beam that each new live one comes from."""
        totals = logprobs + logprobs.new_tensor([score for score, _ in self.live])[:, None]
        scores, places = totals.flatten().topk(min(max(2, 1 + len(stops)) * beams, totals.numel()))
        live, parents, length = list[tuple[float, list[int]]](), [], len(self.live[0][1]) + 1
        for rank, (score, place) in enumerate(zip(scores.tolist(), places.tolist(), strict=True)):
            parent, token = divmod(place, logprobs.shape[1])
            tokens = [*self.live[parent][1], token]
            finished = token in stops or self.request.closes(tokens)
            if finished or length == self.request.limit:
                self.done += [(score / length, Completion(tokens, finished=finished))] * (rank < beams)
            elif len(live) < beams:
                live.append((score, tokens))
                parents.append(parent)
        self.done = sorted(self.done, key=lambda found: -found[0])[:beams]
        hopeless = not live or (len(self.done) == beams and live[0][0] / length <= self.done[-1][0])
        self.live = [] if hopeless else live
        return parents[: len(self.live)]


@torch.no_grad()
def beam_search(network: Network, requests: Sequence[Request], stops: set[int], beams: int) -> list[list[Completion]]:
    """Up to `beams` completions for each request, best first."""
    searches = [_Search(request) for request in requests]
    cache = prefill(network, requests, beams)
    output, active = cache.prefill_output, searches
    while True:
        rows, first = [], 0
        for search, logprobs in zip(
            active, output.logits.log_softmax(-1).split([len(s.live) for s in active]), strict=True
        ):
            rows += [first + parent for parent in search.advance(logprobs, stops, beams)]
            first += len(logprobs)
        if not (active := [search for search in active if search.live]):
            return [[completion for _, completion in search.done] for search in searches]
        cache.select(rows)
        output = cache.extend([(tokens[-1],) for search in active for _, tokens in search.live])
