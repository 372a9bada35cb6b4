"""Compare systems on the test data: get their outputs, score them, and report."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoConfig

import morl.policy
import rewards
from morl import data
from morl.comparison import cache, columns, files, lineup, terminal
from morl.comparison.results import INPUT, REFERENCE, System, compare, groups
from morl.comparison.statistics import Measurement
from morl.data import Example
from morl.errors import MorlError
from morl.policy import Policy, provenance, template
from morl.recipe.evaluation import PromptedModel
from morl.recipe.schema import Recipe
from morl.recipe.terms import MetricSpec
from morl.scoring.rollouts import batch_of, codec_for
from morl.stages.inputs import metric_inputs
from morl.training import processes
from morl.training.folders import fingerprint
from morl.training.pretrained import open_pretrained
from rewards.endpoint import Endpoint
from rewards.errors import RowError
from rewards.metric import Batch, select

log = logging.getLogger(__name__)

MOST_GROUPS = 50


def check(recipe: Recipe) -> None:
    """Find what would stop `run`, loading no weights. This run's policies and scorers need not exist yet."""
    examples = _test_rows(recipe)
    systems = lineup.origins(recipe, planned=True)
    lineup.baseline(recipe, list(systems), examples)
    columns.plot_axes(recipe, columns.named(recipe) | columns.defaults(recipe, examples))
    for column in lineup.settings_of(recipe).by:
        if (count := len(groups(examples, column))) > MOST_GROUPS:
            raise MorlError(f"evaluate.by: {column!r} has {count:,} values, and a breakdown may have {MOST_GROUPS}")
    for name, origins in systems.items():
        for origin in origins:
            prompt = _check_origin(recipe, name, origin, examples)
            for example in examples if prompt else []:
                template.render(prompt, example)


def run(recipe: Recipe) -> None:
    """Print the comparison, and write it to `output_dir/evaluation`. Every process must call this."""
    settings = lineup.settings_of(recipe)
    examples = _test_rows(recipe)
    origins = lineup.origins(recipe)
    baseline = lineup.baseline(recipe, list(origins), examples)
    specs = columns.named(recipe) | processes.on_main(lambda: _usable(columns.defaults(recipe, examples)))
    plot = columns.plot_axes(recipe, specs)
    if processes.is_main():
        for name in lineup.origins(recipe, planned=True).keys() - origins.keys():
            log.warning(f"{recipe.output_dir / name} is not trained yet, and is left out.")
        for name in recipe.reward.keys() - specs.keys():
            log.warning(f"reward.{name} needs completion_ids, and is left out: evaluation compares texts.")

    # Every policy has come and gone before the first metric's model takes up memory.
    systems = [System(INPUT, [[example.source for example in examples]])]
    systems += [System(name, [_outputs(recipe, name, run, examples) for run in runs]) for name, runs in origins.items()]
    if all(example.references for example in examples):
        systems.append(System(REFERENCE, [[_held_out(row, example)[0] for row, example in enumerate(examples)]]))
    metrics = {name: spec.load() for name, spec in specs.items()}
    for name, metric in metrics.items():
        _score(recipe, name, specs[name], metric, systems, examples)

    def report() -> None:
        signatures = {spec.load().signature for spec in recipe.reward.values() if spec.strength}
        for system in systems:
            signatures |= _trace(system, origins.get(system.name, []), metrics, examples)
        headings = [columns.describe(name, specs[name], metric, signatures) for name, metric in metrics.items()]
        comparison = compare(examples, systems, headings, baseline, settings.by, settings.resamples, recipe.seed)
        files.write(comparison, _folder(recipe), recipe.output_dir.resolve().name, plot)
        terminal.show(comparison, settings.samples)
        log.info(f"Wrote {_folder(recipe) / 'report.html'}.")

    processes.on_main(report)


def _folder(recipe: Recipe) -> Path:
    return recipe.output_dir / "evaluation"


def _test_rows(recipe: Recipe) -> list[Example]:
    if recipe.data.test is None:
        raise MorlError("evaluation needs data.test")
    needs = {column for spec in columns.named(recipe).values() for column in spec.load().needs}
    return data.read(recipe.data.test, **metric_inputs(needs | set(lineup.settings_of(recipe).by)))


def _check_origin(recipe: Recipe, name: str, origin: lineup.Origin, examples: Sequence[Example]) -> str:
    """Check that a run's outputs can be had, and return the template that it will fill, if that is known."""
    if isinstance(origin, PromptedModel):
        _endpoint(recipe, origin)
        return origin.template
    if _is_own(recipe, origin) and not lineup.is_finished(Path(origin)):
        return recipe.policy.template or provenance.read(recipe.policy.model).template or ""
    if lineup.is_file(name, origin):
        lineup.read_outputs(origin, examples)
        return ""
    options = _policy_options(recipe, origin)
    open_pretrained(AutoConfig, origin, options.get("trust_remote_code", False))
    return options.get("template") or provenance.read(origin).template or ""


def _is_own(recipe: Recipe, origin: str) -> bool:
    return Path(origin).resolve() in [folder.resolve() for folder in lineup.own_policies(recipe).values()]


def _policy_options(recipe: Recipe, origin: str) -> dict[str, Any]:
    """The `policy` section speaks for its own model, and its trust extends to no one else's code."""
    if origin == recipe.policy.model:
        return recipe.policy.options
    return {"trust_remote_code": recipe.policy.trust_remote_code} if _is_own(recipe, origin) else {}


def _endpoint(recipe: Recipe, system: PromptedModel) -> Endpoint:
    return Endpoint(**system.model_dump(exclude={"template"}), cache=_folder(recipe) / "cache" / "replies")


def _usable(specs: Mapping[str, MetricSpec]) -> dict[str, MetricSpec]:
    """Metrics that nobody asked for must not stop an evaluation, as they would with no network."""
    usable = {}
    for name, spec in specs.items():
        try:
            spec.load().check()
            usable[name] = spec
        except rewards.RewardError as error:
            log.warning(f"Left out {error}")
    return usable


def _outputs(recipe: Recipe, name: str, origin: lineup.Origin, examples: Sequence[Example]) -> list[str]:
    if isinstance(origin, PromptedModel):
        prompts = [template.render(origin.template, example) for example in examples]
        return [reply.strip() for reply in processes.on_main(lambda: _endpoint(recipe, origin).complete(prompts))]
    if lineup.is_file(name, origin):
        return lineup.read_outputs(origin, examples)
    decoding, options = lineup.settings_of(recipe).decoding, _policy_options(recipe, origin)

    def rewrite(rows: list[Example]) -> list[str]:
        if processes.is_main():
            log.info(f"Rewriting {len(examples):,} test rows with {origin}.")
        return Policy.load(origin, **options).rewrite(rows, decoding)

    inputs = [(example.source, example.columns) for example in examples]
    how = [options, decoding.model_dump(exclude={"batch_size", "draft"}), cache.code_of(morl.policy)]
    return _cached(recipe, [fingerprint(origin), how, inputs], partial(processes.sharded, rewrite, examples))


def _held_out(row: int, example: Example) -> tuple[str, Example]:
    """One reference, and the example with the others. They take turns, so that no one writer stands for all."""
    others = list(example.references)
    return others.pop(row % len(others)), replace(example, references=tuple(others))


def _score(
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
        key = [metric.signature, models, cache.code_of(rewards), batch]
        # A user's function may read anything, so no key could show that its scores are still good.
        return np.array(measure() if users_own else _cached(recipe, key, measure))

    for system in systems:
        rows = examples if system.name != REFERENCE else [_held_out(*row)[1] for row in enumerate(examples)]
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


def _cached(recipe: Recipe, key: object, compute: Callable[[], list[Any]]) -> list[Any]:
    entry = cache.Entry(_folder(recipe) / "cache", key)
    # One process decides for all: those on other machines may not see the folder, and cannot compute alone.
    if (kept := processes.on_main(entry.read)) is not None:
        return kept
    rows = compute()
    processes.on_main(partial(entry.write, rows))
    return rows


def _trace(
    system: System, origins: list[lineup.Origin], metrics: Mapping[str, rewards.Metric], examples: Sequence[Example]
) -> set[str]:
    """Note on a system where it came from and what it was trained on, and return its rewards' signatures."""
    system.origins = [origin if isinstance(origin, str) else f"{origin.model} at {origin.url}" for origin in origins]
    folders = [origin for origin in origins if isinstance(origin, str) and Path(origin).is_dir()]
    records = [provenance.read(folder) for folder in folders]
    signatures = {signature for record in records for signature in record.metrics.values()}
    seen = {digest for record in records for digest in record.sources}
    system.trained_on = {name for name, metric in metrics.items() if columns.is_among(metric, signatures)}
    system.seen_rows = [row for row, example in enumerate(examples) if provenance.digest(example.source) in seen]
    system.logs = [lineup.read_log(folder) for folder in folders]
    return signatures
