"""One interface to encoder-decoder and decoder-only rewriters."""

import logging
import os
import reprlib
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, overload

from morl.data import Example
from morl.errors import MorlError
from morl.policy import adapters, meaning, provenance
from morl.policy.beams import beam_search
from morl.policy.codec import Codec, Request
from morl.policy.decoding import Completion, Seed, decode
from morl.policy.devices import device
from morl.policy.history import TrainingLog
from morl.policy.network import Network
from morl.policy.pieces import split_source
from morl.policy.pretrained import opened
from morl.policy.restoring import LossyText
from morl.settings.keywords import parse
from morl.settings.sections import Decoding, Lora, Optimisation
from morl.storage import owned
from morl.storage.formats import RECORD
from rewards.checking import Checked
from rewards.checkpoint import quietly
from rewards.neural.linear import patch_layers
from rewards.progress import progress

Row = str | Mapping[str, Any] | Example
T = TypeVar("T")
log = logging.getLogger(__name__)


class Rewrite(NamedTuple):
    text: str
    finished: bool

    @property
    def usable(self) -> bool:
        """Whether it may stand in for its source. Half a rewrite would lose the rest of the author's text."""
        return self.finished and bool(self.text.strip())


class Policy:
    """A model that rewrites texts, with its tokenizer and prompt template. `Policy.load` opens one."""

    def __init__(self, network: Network, codec: Codec) -> None:
        self.network = network
        self.codec = codec
        self.log = TrainingLog()
        """What was logged at each step of the training that made it."""
        self._usual_limits = [meaning.MeaningLimit()]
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
        with opened(model, trust_remote_code) as checkpoint:
            weights = checkpoint.load(codec.head, False, **(config or {}))
        if codec.chat:
            # Some chat models end a turn with a token that only their generation config names.
            ends = weights.generation_config.eos_token_id
            codec.stops |= set(ends) if isinstance(ends, list) else set()
        weights.generation_config = codec.generation_config()
        policy = cls(Network(patch_layers(weights), codec.start).to(device()).eval(), codec)
        policy.log = TrainingLog.read(codec.name)
        for limit in policy.meaning_limits:
            limit.trust_remote_code = trust_remote_code
        return policy

    def __repr__(self) -> str:
        model = self.network.model
        size = f"{model.num_parameters() / 1e6:.3g}M parameters"
        trained = f", trained for {len(self.log)} steps" if self.log else ""
        return f"<Policy {self.codec.name!r}: {model.config.model_type}, {size}, on {model.device}{trained}>"

    @property
    def meaning_limits(self) -> list[meaning.MeaningLimit]:
        """The limits on meaning that it was trained under, if any."""
        return self.codec.provenance.meaning_limits

    def choose_trainable(self, settings: Optimisation, lora: Lora | None) -> None:
        if lora:
            adapters.inject(self.network.model, lora)
        if settings.freeze_embeddings:
            self.network.model.get_input_embeddings().requires_grad_(False)

    def remember(self, examples: Iterable[Example]) -> None:
        """Record training rows, so that evaluation can spot them and `rewrite` knows what lengths are familiar."""
        record, counts = self.codec.provenance, []
        record.meaning_limits = []  # They were for its last task.
        for example in examples:
            counts.append(provenance.full_sentences(example.source))
            record.sources.add(provenance.digest(example.source))
            record.longest_source = max(record.longest_source, len(self.codec.plain(example.source)))
        record.usual_sentences = max(record.usual_sentences, sorted(counts)[len(counts) * 9 // 10], 1)

    def save(self, folder: str | Path) -> None:
        """Save as a plain Hugging Face folder. Only files that MORL wrote are replaced, once the new ones are whole."""
        folder = Path(folder).expanduser()
        if (folder / RECORD).exists():
            raise MorlError(f"{folder} holds a stage of a run, which only training replaces. Save to another folder")
        if os.environ.get("RANK", "0") == "0":
            with owned.replacing(folder, "save to another folder") as draft:
                self.write(draft)

    def write(self, folder: Path) -> None:
        """Write the model's files straight into a new folder, with any adapters merged."""
        model = self.network.model
        with quietly():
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
            return decode(
                self.network, some, self.codec.stops, their_seeds, decoding.temperature, decoding.draft, decoding.top_k
            )

        return _in_batches(search, requests, decoding.batch_size)

    def _beams(self, requests: Sequence[Request], decoding: Decoding) -> list[list[Completion]]:
        def search(batch: list[int]) -> list[list[Completion]]:
            return beam_search(self.network, [requests[index] for index in batch], self.codec.stops, decoding.beams)

        return _in_batches(search, requests, decoding.batch_size)

    @overload
    def rewrite(self, examples: str, decoding: Decoding | None = None, **settings: Any) -> str: ...

    @overload
    def rewrite(self, examples: Iterable[Row], decoding: Decoding | None = None, **settings: Any) -> list[str]: ...

    def rewrite(
        self, examples: Any, decoding: Decoding | None = None, check: bool | None = None, **settings: Any
    ) -> str | list[str]:
        """Rewrite a text, or each of many texts or rows. A row has a `source`, and any columns that the template names.

        A long text is rewritten piece by piece. Where a rewrite is empty or cut off, the source is returned.

        Args:
            examples: What to rewrite.
            decoding: The settings below, as one object.
            check: Undo the edits that change the meaning. By default, if the policy has `meaning_limits`.
            settings: Those of `Decoding`: `beams=4` asks for beam search, and `temperature=0.8` for sampling.
        """
        single = isinstance(examples, str | Mapping | Example)
        rows = [_example(row, number) for number, row in enumerate([examples] if single else examples, 1)]
        rewrites = self.attempt(rows, _decoding(decoding, settings))
        if failed := [row for row, one in zip(rows, rewrites, strict=True) if row.source.strip() and not one.usable]:
            log.warning(
                f"{len(failed)} of {len(rows)} rewrites were empty, reached the token limit or lost a part, "
                f"so those texts are left as they were. The first is {reprlib.repr(failed[0].source)}."
            )
        texts = [one.text if one.usable else row.source for row, one in zip(rows, rewrites, strict=True)]
        if self.checks(check):
            checked = self.check([row.source for row in rows], texts)
            texts, undone = [one.text for one in checked], sum(len(one.undone) for one in checked)
            if undone:
                log.warning(meaning.summary(sum(len(one.kept) for one in checked), undone))
        return texts[0] if single else texts

    def checks(self, asked: bool | None = None) -> bool:
        """Whether rewrites are to be checked, given the user's choice or None."""
        return bool(self.meaning_limits) if asked is None else asked

    def check(self, sources: Sequence[str], rewrites: Sequence[str]) -> list[Checked]:
        """Each rewrite without the edits that break a meaning limit, as `text`, with the edits `kept` and `undone`.

        A policy that has no limit of its own uses a `faithfulness` of 0.5.
        """
        return meaning.check(self.meaning_limits or self._usual_limits, sources, rewrites)

    def attempt(self, examples: Sequence[Example], decoding: Decoding | None = None) -> list[Rewrite]:
        """The policy's output for each source, even if empty or cut off, and whether it ended of its own accord."""
        return [first for first, *_ in self.candidates(examples, decoding or Decoding(), 1)]

    def candidates(self, examples: Sequence[Example], decoding: Decoding, count: int) -> list[list[Rewrite]]:
        """`count` attempts at each source: the best beams, or samples."""
        splits = [split_source(self.codec, example) for example in progress("Tokenising", examples)]
        lossy = {
            piece: LossyText(piece, self.codec.round_trip)
            for split in splits
            for piece, _ in split
            if piece and self.codec.round_trip(piece) != piece
        }
        pieces = [
            replace(example, source=lossy[piece].readable if piece in lossy else piece)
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
            chosen = ([some[number % len(some)] for some in options] for number in range(count))
            rewrites.append([self._joined(split, completions, lossy) for completions in chosen])
        return rewrites

    def _joined(
        self, split: Sequence[tuple[str, str]], completions: Sequence[Completion], lossy: Mapping[str, LossyText]
    ) -> Rewrite:
        """One rewrite from those of a source's pieces."""
        whole, finished, written = "", True, set()
        for (piece, gap), completion in zip(split, completions, strict=True):
            text = self.codec.text(completion.tokens, piece)
            if piece in lossy and not lossy[piece].readable:
                text, completion = piece, Completion(finished=True)
            elif piece in lossy and text:
                if (restored := lossy[piece].restore(text)) is None and completion.finished:
                    log.warning(
                        f"{reprlib.repr(piece)} is left as it was: its rewrite changed what the model cannot write."
                    )
                text = restored or piece
            text = text if self.accepts(piece, text) else piece
            finished &= completion.finished and self.codec.unknown.isdisjoint(completion.tokens)
            written |= {bool(text)} if piece else set()
            whole += text + gap
        lost_a_part = len(written) > 1
        return Rewrite(whole, finished and not lost_a_part)


def _example(row: Row, number: int) -> Example:
    if isinstance(row, Example):
        return row
    columns = dict(row) if isinstance(row, Mapping) else {"source": row}
    source = columns.pop("source" if "source" in columns else "text", None)
    if not isinstance(source, str):
        raise MorlError(f"row {number}: expected a text, or a dict with a text as 'source', not {reprlib.repr(row)}")
    return Example(source, columns=columns, origin=f"row {number}")


def _decoding(given: Decoding | None, settings: dict[str, Any]) -> Decoding:
    implied = [
        method
        for name, method in {"beams": "beam", "temperature": "sample", "top_k": "sample"}.items()
        if name in settings
    ]
    methods = {*implied, settings["method"]} if "method" in settings else set(implied)
    if len(methods) > 1:
        raise MorlError("beams is for beam search and temperature for sampling: choose one method")
    return parse(Decoding, dict(given or {}) | settings | ({"method": methods.pop()} if methods else {}))


def _in_batches(search: Callable[[list[int]], list[T]], requests: Sequence[Request], size: int) -> list[T]:
    """Like lengths go together, and so do a prompt's samples."""
    order = sorted(range(len(requests)), key=lambda index: (-len(requests[index].prompt), requests[index].prompt))
    done: dict[int, T] = {}
    with progress("Rewriting", total=len(order)) as bar:
        for first in range(0, len(order), size):
            batch = order[first : first + size]
            done.update(zip(batch, search(batch), strict=True))
            bar.update(len(batch))
    return [done[index] for index in range(len(requests))]
