"""Which metrics are reported, and each system's scores on them."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import rewards
from morl.data import Example
from morl.errors import MorlError
from morl.evaluate.comparison import REFERENCE, Column, System
from morl.evaluate.statistics import Measurement, clusters_of
from morl.evaluate.systems import held_out
from morl.evaluate.tables import escaped
from morl.policy.codec import Codec
from morl.policy.scoring import batch_of
from morl.storage.fingerprints import paths_in
from morl.train import processes
from morl.train.cache import cached, code_of, version_of
from rewards import Metric, Reward, RewardError, Term
from rewards.errors import RowError, Unreadable
from rewards.metrics.meaning_changed import judge_model
from rewards.progress import progress

_WITH_REFERENCES: dict[str, dict[str, Any]] = {
    "bleu": {"metric": "bleu", "against": "references"},
    "chrf": {"metric": "chrf", "against": "references"},
    "sari": {"metric": "sari"},
}
_WITH_MODELS: dict[str, dict[str, Any]] = {
    "perplexity": {"metric": "perplexity", "average": "median"},
    "similarity": {"metric": "similarity"},
}
_ALWAYS = {"edits": "edit_distance", "length": "length_ratio", "repetition": "repetition"}
MEANING = "meaning_changed"
# Rows measured between updates of the progress bar.
_CHUNK = 256


@dataclass
class Metrics:
    """The table's columns: the reward's terms, then the metrics that were asked for, or else some defaults."""

    terms: dict[str, Term]
    reward: dict[str, Term]
    defaults: set[str] = field(default_factory=set)
    """Nobody asked for these, so one that cannot be measured is left out and stops nothing."""
    omissions: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, metrics: Any, reward: Any) -> "Metrics":
        """From any of the forms that `evaluate` takes."""
        asked, terms = _named(metrics), {} if reward is None else rewards.as_reward(reward).terms
        chosen = cls(terms | asked, terms)
        for name, term in list(chosen.terms.items()):
            if "completion_ids" in term.metric.needs and name in asked:
                raise MorlError(
                    f"evaluate.metrics.{name}: evaluation compares texts, and has no completion_ids to give"
                )
            if "completion_ids" in term.metric.needs:
                chosen.drop(name, "it needs completion_ids, and evaluation compares texts")
            elif name in terms and terms[name].metric.signature != term.metric.signature:
                chosen.omissions.append(f"The reward's term {name} is left out: another metric has its name.")
        return chosen

    @property
    def needs(self) -> set[str]:
        return {column for term in self.terms.values() for column in term.metric.needs}

    def add_defaults(self, examples: Sequence[Example], with_models: bool) -> None:
        specs = dict(_WITH_REFERENCES) if examples and all(example.references for example in examples) else {}
        taken = {term.metric.signature for term in self.reward.values()}
        for name, term in Reward({**specs, **(_WITH_MODELS if with_models else {}), **_ALWAYS}).terms.items():
            if name not in self.terms and term.metric.signature not in taken:
                self.terms[name] = term
                self.defaults.add(name)

    def add_meaning_changed(self, choice: str, trained_under_faithfulness: bool) -> None:
        """Make it the first column, unless the user has asked for one of their own."""
        in_reward = any(term.metric.kind == "faithfulness" for term in self.reward.values())
        model = judge_model(choice, trained_under_faithfulness or in_reward)
        if model and not any(name == MEANING or term.metric.kind == MEANING for name, term in self.terms.items()):
            self.terms = {MEANING: Term(rewards.load(MEANING, model=model)), **self.terms}
            self.defaults |= {MEANING} if choice == "auto" else set()

    def drop(self, name: str, reason: str) -> None:
        del self.terms[name]
        self.omissions.append(f"The metric {name} is left out: {reason.removeprefix(f'{name}: ').rstrip('.')}.")

    def check_models(self) -> None:
        """Find a missing model before any policy has spent time on its outputs."""

        def fault(name: str) -> str | None:
            try:
                self.terms[name].metric.check()
            except RewardError as error:
                if name not in self.defaults:
                    raise
                return str(error)
            return None

        for name in list(self.terms):
            if reason := processes.on_main(partial(fault, name)):
                self.drop(name, reason)

    def column(self, name: str, trained_on: bool = False) -> Column:
        term, metric = self.terms[name], self.terms[name].metric
        higher: bool | None = metric.higher_is_better != (term.weight < 0)
        if metric.neutral or (term.at_least is not None and term.at_most is not None):
            higher = None
        elif term.is_limit:
            higher = term.at_most is None
        against: Any = next((texts for texts in ("references", "sources") if texts in metric.needs), None)
        in_reward = [term.metric for term in self.reward.values() if term.weight]
        trained_on |= is_among(metric, [m.signature for m in in_reward], [n for m in in_reward for n in _models(m)])
        return Column(name, metric.signature, higher, against, trained_on, metric.aspect)

    def plot_axes(self) -> tuple[str, str]:
        """A style metric and a meaning metric. Of two alike, the later wins: it is not from the reward."""

        def best(names: list[str], *aspects: str) -> str:
            def rank(name: str) -> tuple[int, bool, bool]:
                metric = self.terms[name].metric
                return (*aspects, metric.aspect).index(metric.aspect), metric.model is None, metric.neutral

            return min(reversed(names), key=rank)

        style = best([name for name in self.terms if name != MEANING] or [MEANING], "style", "fluency", "", "edits")
        return style, best([name for name in self.terms if name != style] or [style], "meaning")

    def score(
        self, name: str, systems: list[System], examples: list[Example], codec: Codec | None, cache: Path | None
    ) -> None:
        """Give each system its statistics under one metric."""
        metric, clusters = self.terms[name].metric, clusters_of(example.source for example in examples)
        may_read_references = "references" in metric.needs or not metric.kind  # A function may take **kwargs.
        first_scores: dict[tuple[int, str], list[float]] = {}
        found = {}
        for system in progress(escaped(name), systems, unit="system"):
            rows, shared = examples, first_scores
            if system.name == REFERENCE and may_read_references:
                rows, shared = [held_out(*row)[1] for row in enumerate(examples)], {}
            lone_reference = system.name == REFERENCE and not all(row.references for row in rows)
            if lone_reference and "references" in metric.needs:
                continue
            try:
                runs = [self.measure(name, system.name, rows, outputs, codec, cache) for outputs in system.runs]
            except MorlError as error:
                if not (lone_reference and may_read_references):
                    raise
                self.omissions.append(f"{error}. That cell is left empty.")
                continue
            if name not in self.terms:
                return
            # Batching moves a model's last digits, which must not make one text beat itself.
            found[system.name] = [
                np.array([shared.setdefault(key, values) for key, values in zip(enumerate(texts), run, strict=True)])
                for texts, run in zip(system.runs, runs, strict=True)
            ]
        for system in systems:
            if statistics := found.get(system.name):
                system.scores[name] = Measurement(statistics, metric.aggregate, metric.binary, clusters)
                system.row_values[name] = [metric.row_values(run).tolist() for run in statistics]

    def measure(
        self, name: str, what: str, rows: list[Example], texts: list[str], codec: Codec | None, cache: Path | None
    ) -> list[list[float]]:
        """A metric's statistics for each row. A default metric that cannot read the texts is dropped, and has none."""
        if name not in self.terms:
            return []
        metric = self.terms[name].metric

        def measure_share(share: list[tuple[Example, str]]) -> list[Any]:
            found: list[Any] = []
            size = _CHUNK if metric.kind else len(share)
            for first in progress(escaped(f"{name} of {what}"), range(0, len(share), size), unit="batch"):
                some, outputs = zip(*share[first : first + size], strict=True)
                try:
                    found += metric.statistics(**batch_of(codec, some, outputs)).tolist()
                except RewardError as error:
                    if isinstance(error, Unreadable) and name in self.defaults:
                        return [str(error)]
                    cause = error.__cause__
                    place, fault = (
                        (f"{some[cause.row].origin}: ", cause) if isinstance(cause, RowError) else ("", error)
                    )
                    raise MorlError(escaped(f"{place}{name} cannot score {what}: {fault}")) from error
            return found

        compute = partial(processes.sharded, measure_share, list(zip(rows, texts, strict=True)))
        if cache and metric.kind:  # A user's function may read anything, so no key shows that its scores still hold.
            files = [version_of(name) for name in (*_models(metric), *map(str, paths_in(metric.options)))]
            found = cached(cache, [metric.signature, files, code_of(rewards), batch_of(codec, rows, texts)], compute)
        else:
            found = compute()
        if reason := next((row for row in found if isinstance(row, str)), None):
            self.drop(name, reason)
        return [] if reason else found


def is_among(metric: Metric, signatures: Collection[str], models: Collection[str]) -> bool:
    """A model counts however it is read: its accuracy is no check on a policy that was paid for its logit."""
    shares_a_model = not set(map(os.path.realpath, _models(metric))).isdisjoint(map(os.path.realpath, models))
    return shares_a_model or (bool(metric.signature) and metric.signature in signatures)


def _models(metric: Metric) -> list[str]:
    return [os.path.expanduser(model) for model in (metric.model, *metric.other_models) if model]


def _named(metrics: Any) -> dict[str, Term]:
    """A metric in a list takes its own name, with a number if that is taken."""
    if isinstance(metrics, Mapping | Reward):
        return dict(rewards.as_reward(metrics).terms) if metrics else {}
    terms: dict[str, Term] = {}
    for metric in metrics if isinstance(metrics, list | tuple) else [] if metrics is None else [metrics]:
        (term,) = Reward({"metric": metric}).terms.values()
        name = term.metric.name.rpartition(":")[2].strip("<>")
        terms[f"{name}_{len(terms) + 1}" if name in terms else name] = term
    return terms
