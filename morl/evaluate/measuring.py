"""Each system's scores, and what it was trained on."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import rewards
from morl.data import Example
from morl.errors import MorlError
from morl.evaluate import columns, lineup
from morl.evaluate.files import CACHE
from morl.evaluate.results import REFERENCE, System
from morl.evaluate.statistics import Measurement
from morl.policy import provenance
from morl.policy.scoring import batch_of
from morl.ppo.rollouts import codec_for
from morl.recipe.schema import Recipe
from morl.settings.terms import MetricSpec
from morl.storage.fingerprints import fingerprint
from morl.train import processes
from morl.train.cache import cached, code_of
from rewards.errors import RowError
from rewards.metric import Batch, select

log = logging.getLogger(__name__)


def held_out(row: int, example: Example) -> tuple[str, Example]:
    """One reference, and the example with the others. They take turns, so that no one writer stands for all."""
    others = list(example.references)
    return others.pop(row % len(others)), replace(example, references=tuple(others))


def score(
    recipe: Recipe, name: str, spec: MetricSpec, metric: rewards.Metric, systems: list[System], examples: list[Example]
) -> None:
    """Give each system its statistics under one metric."""
    models = [fingerprint(path) for path in _paths([metric.model, spec.model_extra])]
    codec = codec_for(recipe, metric.needs)
    users_own = ":" in spec.metric

    def statistics(system: str, rows: list[Example], outputs: list[str]) -> np.ndarray:
        batch = batch_of(codec, rows, outputs)
        one_share = partial(_measure, metric, batch, f"{name} cannot score {system}")
        measure = partial(processes.sharded, one_share, list(enumerate(rows)))
        key = [metric.signature, models, code_of(rewards), batch]
        # A user's function may read anything, so no key could show that its scores are still good.
        return np.array(measure() if users_own else cached(recipe.output_dir / CACHE, key, measure))

    for system in systems:
        rows = examples if system.name != REFERENCE else [held_out(*row)[1] for row in enumerate(examples)]
        lone_reference = system.name == REFERENCE and not all(row.references for row in rows)
        if lone_reference and "references" in metric.needs:
            continue
        try:
            runs = [statistics(system.name, rows, outputs) for outputs in system.runs]
        except MorlError as error:
            if not (lone_reference and users_own):  # Such a function may take references through **kwargs.
                raise
            if processes.is_main():
                log.warning(f"{error}. That cell is left empty.")
            continue
        system.scores[name] = Measurement(runs, metric.aggregate, metric.binary)
        system.row_values[name] = [metric.row_values(run).tolist() for run in runs]


def _measure(metric: rewards.Metric, batch: Batch, failure: str, share: list[tuple[int, Example]]) -> list[list[float]]:
    try:
        return metric.statistics(**select(batch, [row for row, _ in share])).tolist()
    except rewards.RewardError as error:
        if isinstance(cause := error.__cause__, RowError):  # Its row counts from the start of this share.
            raise MorlError(f"{share[cause.row][1].origin}: {failure}: {cause}") from error
        raise MorlError(f"{failure}: {error}") from error


def _paths(options: object) -> Iterator[str]:
    """Every file or folder among a metric's options, since any of them may be a model."""
    if isinstance(options, str) and os.path.exists(path := os.path.expanduser(options)):
        yield path
    elif isinstance(options, dict | list):
        for option in options.values() if isinstance(options, dict) else options:
            yield from _paths(option)


def trace(
    system: System, origins: list[lineup.Origin], metrics: Mapping[str, rewards.Metric], examples: Sequence[Example]
) -> set[str]:
    """Note on a system where it came from and what it was trained on, and return its rewards' signatures."""
    system.origins = list(map(str, origins))
    models = [origin.recipe.searched_model if isinstance(origin, lineup.Search) else origin for origin in origins]
    folders = [model for model in models if isinstance(model, str) and Path(model).is_dir()]
    records = [provenance.read(folder) for folder in folders]
    signatures = {signature for record in records for signature in record.metrics.values()}
    seen = {digest for record in records for digest in record.sources}
    system.trained_on = {name for name, metric in metrics.items() if columns.is_among(metric, signatures)}
    system.seen_rows = [row for row, example in enumerate(examples) if provenance.digest(example.source) in seen]
    system.logs = [lineup.read_log(folder) for folder in folders]
    return signatures
