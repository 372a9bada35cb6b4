"""The small models that a reward needs: classifiers, rankers, language models, channels and judges of meaning."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from morl import data
from morl.data import DataSpec, Example
from morl.errors import MorlError
from morl.policy import Policy
from morl.policy.codec import Pair
from morl.policy.pretrained import check_model
from morl.policy.source import PolicySource
from morl.settings.training import Runtime, Scorer
from morl.storage.fingerprints import fingerprint, paths_in
from morl.train import heads, meaning
from morl.train.engine import Engine, reseed
from morl.train.folders import StageFolder
from morl.train.imitation import WeightedPair, imitation
from morl.train.remarks import Remarks
from morl.train.rows import encoded, holdout_share, train_and_dev
from morl.train.supervised import fit
from rewards.errors import suggest


class ListWriter(Protocol):
    """Has a model write a ranker's lists from plain texts."""

    def check(self) -> None: ...

    def identity(self) -> Mapping[str, Any]: ...

    def __call__(self, texts: Sequence[Example]) -> tuple[list[Example], Callable[[Path], None]]:
        """The lists, and what saves them with the ranker."""


@dataclass
class ScorerJob:
    settings: Scorer
    runtime: Runtime
    output_dir: Path
    lists: ListWriter | None = None

    def check(self) -> None:
        kind, model, _, dev = self.settings.kind, self.settings.model, self._rows, self._dev
        if kind == "classifier" and len(self.labels) < 2:
            raise MorlError(f"a classifier needs two labels or more, and its data has only {self.labels}")
        for label in set(map(_label, dev)) - set(self.labels) if kind == "classifier" else ():
            require_label("dev", label, self.labels)
        if self.lists:
            self.lists.check()
        if kind == "faithfulness":
            return meaning.check(self.settings, self._rows)
        if kind in ("classifier", "ranker"):
            return check_model(model, "classifier")
        if PolicySource(model).check().seq2seq != (kind == "channel"):
            family = "an encoder-decoder" if kind == "channel" else "decoder-only"
            raise MorlError(f"a {kind.replace('_', ' ')} must be {family}, and {model} is not")

    def inputs(self) -> Iterable[Path]:
        return paths_in(self.settings)

    def folder(self) -> StageFolder:
        settings = dict(self.settings) | {"model": fingerprint(self.settings.model), "seed": None}
        settings["lists"] = self.lists and self.lists.identity()
        if self.settings.kind != "faithfulness":
            # So that scorers trained before these settings existed are still current.
            del settings["examples"], settings["masked_model"]
        return StageFolder(self.output_dir, {"seed": self.runtime.seed, "scorer": settings}, self.inputs())

    def train(self, folder: StageFolder) -> None:
        settings, remarks = self.settings, Remarks()
        reseed(self.runtime.seed)
        rows, save = self.lists(self._rows) if self.lists else (self._rows, lambda _: None)
        rows, dev = train_and_dev(rows, self._dev, holdout_share(folder, settings.holdout), remarks)
        task: Any
        if settings.kind in ("classifier", "ranker"):
            labels = self.labels if settings.kind == "classifier" else []
            model, task = heads.task(rows, dev, labels, settings, remarks, save)
            engine = Engine(model, settings, self.runtime)
        elif settings.kind == "faithfulness":
            model, task = meaning.task(rows, dev, settings, self.runtime, remarks)
            engine = Engine(model, settings, self.runtime)
        else:
            # `bartscore` gives a channel the bare text.
            policy = Policy.load(settings.model, *(("{source}", "") if settings.kind == "channel" else ()))
            policy.choose_trainable(settings, settings.lora)
            items, checked = (self._pairs(policy, some, remarks) for some in (rows, dev))
            engine = Engine(policy.network, settings, self.runtime)
            task = imitation(policy, engine, [(items, settings.epochs)], checked)
        fit(engine, task, settings, folder, self.runtime, remarks)

    @property
    def labels(self) -> list[str]:
        return sorted(set(map(_label, self._rows)))

    @cached_property
    def _rows(self) -> list[Example]:
        if self.settings.data:
            return self._read(self.settings.data)
        classes = (self.settings.classes or {}).items()
        rows = [replace(row, columns={"label": name}) for name, spec in classes for row in data.read(spec, texts=True)]
        return self._of_the_label(rows)

    @cached_property
    def _dev(self) -> list[Example]:
        return self._read(self.settings.dev) if self.settings.dev else []

    def _read(self, spec: DataSpec) -> list[Example]:
        kind = self.settings.kind
        if kind == "ranker" and not self.lists:
            return data.read_ranked(spec)
        if kind in ("channel", "faithfulness"):
            return data.read(spec, pairs=True)
        needs = ["label"] if kind == "classifier" or self.settings.label else []
        return self._of_the_label(data.read(spec, needs=needs, texts=True))

    def _of_the_label(self, rows: list[Example]) -> list[Example]:
        if (label := self.settings.label) is None:
            return rows
        require_label("label", label, sorted(set(map(_label, rows))))
        return [row for row in rows if _label(row) == label]

    def _pairs(self, policy: Policy, rows: Sequence[Example], remarks: Remarks) -> list[WeightedPair]:
        """A language model writes each text from nothing, and a channel writes each source from its references."""
        codec = policy.codec

        def encode(row: Example) -> list[Pair | None]:
            if self.settings.kind == "channel":
                pairs = [Pair(codec.prompt(Example(text)), codec.completion(row.source)) for text in row.references]
            else:
                pairs = [Pair((codec.bos,), codec.plain(row.source))]
            return [pair if len(pair.completion) <= codec.room(pair.prompt) else None for pair in pairs]

        return [WeightedPair(pair) for _, pair in encoded(rows, encode, codec.window, remarks)]


def _label(row: Example) -> str:
    if not (label := str(row.columns["label"]).strip()):
        raise MorlError(f"{row.origin}: the label is empty")
    return label


def require_label(setting: str, label: str, labels: list[str]) -> None:
    if label not in labels:
        raise MorlError(f"{setting}: {label!r} is not among the data's labels, {labels}.{suggest(label, labels)}")
