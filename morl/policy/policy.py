"""One interface to encoder-decoder and decoder-only rewriters."""

import logging
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from morl.data import Example
from morl.policy import adapters, provenance
from morl.policy.beams import beam_search
from morl.policy.codec import Codec, Request
from morl.policy.decoding import Completion, Seed, decode
from morl.policy.devices import device
from morl.policy.network import Network
from morl.policy.pieces import split_source
from morl.policy.pretrained import open_pretrained
from morl.settings.sections import Decoding, Lora, Optimisation
from rewards.neural.linear import quicken

T = TypeVar("T")
log = logging.getLogger(__name__)


class Rewrite(NamedTuple):
    text: str
    finished: bool


class Policy:
    def __init__(self, network: Network, codec: Codec) -> None:
        self.network = network
        self.codec = codec
        self.accepts: Callable[[str, str], bool] = lambda source, rewrite: True
        """Where this refuses the rewrite of a piece, the piece stays as it is."""

    @classmethod
    def load(
        cls,
        model: str | Path,
        template: str | None = None,
        suffix: str | None = None,
        trust_remote_code: bool = False,
        config: Mapping[str, float] | None = None,
    ) -> Self:
        """Open a folder or a hub name, in fp32, on this process's device. `config` overrides the model's own."""
        codec = Codec(str(model), template, suffix, trust_remote_code)
        family = AutoModelForSeq2SeqLM if codec.seq2seq else AutoModelForCausalLM
        weights = open_pretrained(family, str(model), trust_remote_code, dtype=torch.float32, **(config or {}))
        if codec.chat:
            # Some chat models end a turn with a token that only their generation config names.
            ends = weights.generation_config.eos_token_id
            codec.stops |= set(ends) if isinstance(ends, list) else set()
        weights.generation_config = codec.generation_config()
        return cls(Network(quicken(weights), codec.start).to(device()).eval(), codec)

    def choose_trainable(self, settings: Optimisation, lora: Lora | None) -> None:
        if lora:
            adapters.inject(self.network.model, lora)
        if settings.freeze_embeddings:
            self.network.model.get_input_embeddings().requires_grad_(False)

    def remember(self, examples: Iterable[Example]) -> None:
        """Record training rows, so that evaluation can spot them and `rewrite` knows what lengths are familiar."""
        record, counts = self.codec.provenance, []
        for example in examples:
            counts.append(provenance.full_sentences(example.source))
            record.sources.add(provenance.digest(example.source))
            record.longest_source = max(record.longest_source, len(self.codec.plain(example.source)))
        record.usual_sentences = max(record.usual_sentences, sorted(counts)[len(counts) * 9 // 10], 1)

    def save(self, folder: Path) -> None:
        """Write a plain Hugging Face folder."""
        model = self.network.model
        model.save_pretrained(folder, state_dict=adapters.merged_weights(model))
        self.codec.tokenizer.save_pretrained(folder)
        self.codec.provenance.write(folder)

    def complete(
        self, requests: Sequence[Request], decoding: Decoding, seeds: Sequence[Seed] | None = None
    ) -> list[Completion]:
        """Decode in batches of like length. Sampling needs a seed for each request."""
        if decoding.method == "beam":
            return [best for best, *_ in self._beams(requests, decoding)]

        def search(batch: list[int]) -> list[Completion]:
            some, their_seeds = [requests[index] for index in batch], [seeds[i] for i in batch] if seeds else None
            return decode(self.network, some, self.codec.stops, their_seeds, decoding.temperature, decoding.draft)

        return _in_batches(search, requests, decoding.batch_size)

    def _beams(self, requests: Sequence[Request], decoding: Decoding) -> list[list[Completion]]:
        def search(batch: list[int]) -> list[list[Completion]]:
            return beam_search(self.network, [requests[index] for index in batch], self.codec.stops, decoding.beams)

        return _in_batches(search, requests, decoding.batch_size)

    def rewrite(self, examples: Sequence[Example | str], decoding: Decoding | None = None) -> list[str]:
        """Rewrite each source. One that is too long for the policy is rewritten piece by piece."""
        rewrites = self.attempt([Example(row) if isinstance(row, str) else row for row in examples], decoding)
        if cut := sum(not rewrite.finished for rewrite in rewrites):
            log.warning(f"{cut} of {len(rewrites)} outputs reached the token limit or lost a part")
        return [rewrite.text for rewrite in rewrites]

    def attempt(self, examples: Sequence[Example], decoding: Decoding | None = None) -> list[Rewrite]:
        """As `rewrite`, and say whether each output ended of its own accord."""
        return [first for first, *_ in self.candidates(examples, decoding or Decoding(), 1)]

    def candidates(self, examples: Sequence[Example], decoding: Decoding, count: int) -> list[list[Rewrite]]:
        """`count` attempts at each source: the best beams, or samples."""
        splits = [split_source(self.codec, example) for example in examples]
        pieces = [
            replace(example, source=piece)
            for example, split in zip(examples, splits, strict=True)
            for piece, _ in split
            if piece
        ]
        requests = [self.codec.request(piece, decoding.max_new_tokens) for piece in pieces]
        if decoding.method == "beam":
            found = iter(self._beams(requests, decoding))
        else:
            keys = [(decoding.seed, zlib.crc32(repr(request.prompt).encode())) for request in requests]
            seeds = [(*key, number) if number else key for key in keys for number in range(count)]
            repeated = [request for request in requests for _ in range(count)]
            flat = self.complete(repeated, decoding, seeds if decoding.method == "sample" else None)
            found = (flat[first : first + count] for first in range(0, len(flat), count))
        rewrites = []
        for split in splits:
            options = [next(found) if piece else [Completion(finished=True)] for piece, _ in split]
            rewrites.append([self._joined(split, [some[n % len(some)] for some in options]) for n in range(count)])
        return rewrites

    def _joined(self, split: Sequence[tuple[str, str]], completions: Sequence[Completion]) -> Rewrite:
        pieces = zip(split, completions, strict=True)
        parts = [(piece, self.codec.text(one.tokens, piece), gap) for (piece, gap), one in pieces]
        parts = [(piece, text if self.accepts(piece, text) else piece, gap) for piece, text, gap in parts]
        lost_a_part = len({bool(text) for piece, text, _ in parts if piece}) > 1
        finished = all(completion.finished for completion in completions) and not lost_a_part
        return Rewrite("".join(text + gap for _, text, gap in parts), finished)


def _in_batches(search: Callable[[list[int]], list[T]], requests: Sequence[Request], size: int) -> list[T]:
    """Like lengths go together, and so do a prompt's samples."""
    order = sorted(range(len(requests)), key=lambda index: (-len(requests[index].prompt), requests[index].prompt))
    results = (result for first in range(0, len(order), size) for result in search(order[first : first + size]))
    done = dict(zip(order, results, strict=True))
    return [done[index] for index in range(len(requests))]
