"""Supervised fine-tuning: optional phases on unpaired text, then pairs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, Protocol

from morl import data
from morl.data import DataSpec, Example, noise
from morl.data.example import metric_inputs
from morl.errors import MorlError
from morl.policy import Policy, provenance, template
from morl.policy.codec import Pair, Tokens
from morl.policy.source import PolicySource
from morl.settings.training import SFT, Runtime
from morl.storage.fingerprints import paths_in
from morl.train import processes
from morl.train.engine import Engine, reseed
from morl.train.folders import StageFolder
from morl.train.identity import reward_identity, reward_inputs
from morl.train.imitation import WeightedPair, imitation
from morl.train.remarks import Remarks
from morl.train.rows import count_unwritable, encoded, holdout_share, train_and_dev
from morl.train.supervised import fit
from rewards import Reward


class Augmenter(Protocol):
    def check(self) -> None: ...

    def __call__(self, pairs: list[Example], synthetic: Sequence[Example], seed: int) -> list[Example]:
        """The user's pairs and model-written ones, with all that is made from them."""


class SampleLoss(Protocol):
    reward: Reward

    def __call__(
        self, policy: Policy, examples: dict[Tokens, Example], seed: int
    ) -> Callable[[list[WeightedPair], int], list[WeightedPair]]:
        """What adds the policy's own samples to a step's batch. `examples` has the row behind each prompt."""


@dataclass
class SFTJob:
    """Build one with `methods.fine_tuning.sft_job`, which supplies the last two fields from the settings."""

    start: PolicySource
    train_data: DataSpec | None
    dev_data: DataSpec | None
    settings: SFT
    runtime: Runtime
    output_dir: Path
    augment: Augmenter
    sample_loss: SampleLoss | None

    def check(self) -> None:
        settings, codec = self.settings, self.start.check()
        rates = [name for name, rate in codec.config.to_dict().items() if "drop" in name and type(rate) in (int, float)]
        for name in (settings.dropout or {}).keys() - rates:
            raise MorlError(f"sft.dropout.{name}: the rates of {self.start.model} are {', '.join(rates)}")
        if settings.reverse and not set(settings.reverse) & set(self._columns):
            raise MorlError(
                f"sft.reverse: policy.template must name {' or '.join(settings.reverse)}, to tell the directions apart"
            )
        self.augment.check()
        _ = self._unpaired(), self._dev  # Reading them is the check.
        reward_identity(self._reward, self._pairs, codec)

    def inputs(self) -> Iterable[Path]:
        yield from paths_in([self.start.model, self.train_data, self.dev_data, self.settings])
        yield from reward_inputs(self._reward)

    def identity(self) -> dict[str, Any]:
        return {
            "seed": self.runtime.seed,
            "data": {"train": self.train_data, "dev": self.dev_data},
            "policy": self.start.identity(),
            "sft": dict(self.settings) | {"seed": None},
            "reward": reward_identity(self._reward, self._pairs, self.start.codec) if self._reward else {},
        }

    def folder(self) -> StageFolder:
        return StageFolder(self.output_dir, self.identity(), self.inputs())

    def train(
        self, folder: StageFolder, synthetic: Sequence[Example] = (), save: Callable[[Path], None] = lambda _: None
    ) -> None:
        """Fine-tune on the pairs, and on any `synthetic` ones. `save` adds files to the export."""
        settings, seed, remarks = self.settings, self.runtime.seed, Remarks()
        pairs, dev = train_and_dev(self._pairs, self._dev, holdout_share(folder, settings.holdout), remarks)
        reseed(seed)
        policy = self.start.load(settings.dropout)
        policy.choose_trainable(settings, settings.lora)
        policy.codec.provenance.dev_sources |= {provenance.digest(row.source) for row in dev}
        count_unwritable(policy.codec, pairs, remarks)
        pairs = processes.on_main(lambda: self.augment(pairs, synthetic, seed))
        phases, examples = [], {}
        for rows, epochs in [*self._unpaired(), (pairs, settings.epochs)]:
            kept = tokenised(policy, rows, remarks)
            policy.remember(row for row, _ in kept)
            record = policy.codec.provenance
            record.longest_target = max(record.longest_target, *(len(pair.completion) for _, pair in kept))
            phases.append(([WeightedPair(pair, smoothing=settings.label_smoothing or 0.0) for _, pair in kept], epochs))
            examples = {pair.prompt: row for row, pair in kept}
        checked = [WeightedPair(pair) for _, pair in tokenised(policy, dev, remarks)]
        engine = Engine(policy.network, settings, self.runtime)
        add_samples = self.sample_loss(policy, examples, seed) if self.sample_loss else None
        fit(
            engine,
            imitation(policy, engine, phases, checked, add_samples, save),
            settings,
            folder,
            self.runtime,
            remarks,
        )

    @property
    def _reward(self) -> Reward | None:
        return self.sample_loss.reward if self.sample_loss else None

    @property
    def _columns(self) -> list[str]:
        return template.columns(self.start.codec.template)

    @cached_property
    def _pairs(self) -> list[Example]:
        needs = {"references", *self._columns, *(self.settings.reverse or ())}
        needs |= self._reward.needs if self._reward else set()
        return data.read(self.train_data, **metric_inputs(needs)) if self.train_data else []

    @cached_property
    def _dev(self) -> list[Example]:
        """Dev data may be only inputs, for PPO. SFT can be checked only on pairs."""
        rows = data.read(self.dev_data, needs=self._columns) if self.dev_data else []
        return [row for row in rows if row.references]

    def _unpaired(self) -> list[tuple[list[Example], int]]:
        """(examples, epochs) of the phases that come before the pairs."""
        settings, phases = self.settings, []
        if settings.copy_data:
            texts = data.read(settings.copy_data, needs=self._columns, texts=True)
            phases.append(([replace(text, references=(text.source,)) for text in texts], settings.copy_epochs))
        if settings.noise_data:
            texts = data.read(settings.noise_data, needs=self._columns, texts=True)
            phases.append((list(_noised(texts, self.runtime.seed)), 1))
        return phases


def _noised(texts: Sequence[Example], seed: int) -> Iterator[Example]:
    """Pairs whose targets are clean texts, and whose sources have a learner's faults in a tenth of their words."""
    for row, text in enumerate(texts):
        source = noise.changed(text.source, noise.learner, 0.1, Random(f"{seed} {row}"))
        yield replace(text, source=source, references=(text.source,))


def tokenised(policy: Policy, rows: Sequence[Example], remarks: Remarks) -> list[tuple[Example, Pair]]:
    """One pair for each reference."""
    codec = policy.codec

    def encode(row: Example) -> list[Pair | None]:
        prompt = codec.prompt(row)
        completions = map(codec.completion, row.references)
        return [Pair(prompt, tokens) if len(tokens) <= codec.room(prompt) else None for tokens in completions]

    return encoded(rows, encode, codec.window, remarks)
