"""Compare systems on the test data: get their outputs, score them, and report."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from transformers import AutoConfig

import morl.policy
import morl.scoring
import rewards
from morl import data
from morl.comparison import cache, columns, files, lineup, terminal, wording
from morl.comparison.results import INPUT, REFERENCE, System, compare, groups
from morl.comparison.statistics import Measurement
from morl.data import Example
from morl.errors import MorlError
from morl.policy import Policy, provenance, template
from morl.policy.codec import Codec
from morl.recipe.evaluation import PromptedModel
from morl.recipe.schema import Recipe
from morl.recipe.terms import MetricSpec
from morl.scoring.rollouts import batch_of, codec_for
from morl.stages import exhibits, rerank
from morl.stages.caching import cached
from morl.stages.inputs import metric_inputs
from morl.training import processes
from morl.training.folders import fingerprint, flatten
from morl.training.pretrained import open_pretrained
from rewards.endpoint import Endpoint
from rewards.errors import RowError
from rewards.metric import Batch, select

log = logging.getLogger(__name__)

MOST_GROUPS = 50


def check(recipe: Recipe) -> None:
    """Find what would stop `run`, loading no weights. This run's policies and scorers need not exist yet."""
    exhibits.read(recipe)
    if _only_exhibits(recipe):
        return
    examples = test_rows(recipe)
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


def run(
    recipe: Recipe, instead: dict[str, list[lineup.Origin]] | None = None, folder: Path | None = None
) -> dict[str, dict[str, Any]]:
    """Print the comparison, write it to `output_dir/evaluation`, and return its values. Every process must call this.

    A sweep gives other systems `instead` of the recipe's, and another folder.
    """
    folder = folder or _folder(recipe)
    if _only_exhibits(recipe):
        processes.on_main(partial(_show_exhibits, recipe, folder))
        return {}
    settings = lineup.settings_of(recipe)
    examples = test_rows(recipe)
    origins = instead or lineup.origins(recipe)
    baseline = lineup.baseline(recipe, list(origins), examples)
    specs = columns.named(recipe) | processes.on_main(lambda: _usable(columns.defaults(recipe, examples)))
    plot = columns.plot_axes(recipe, specs)
    if processes.is_main():
        for name in lineup.origins(recipe, planned=True).keys() - origins.keys() if not instead else []:
            log.warning(f"{name} of {recipe.output_dir} is not trained yet, and is left out.")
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

    def report() -> dict[str, dict[str, Any]]:
        signatures = {spec.load().signature for spec in recipe.reward.values() if spec.strength}
        for system in systems:
            signatures |= _trace(system, origins.get(system.name, []), metrics, examples)
        headings = [columns.describe(name, specs[name], metric, signatures) for name, metric in metrics.items()]
        comparison = compare(examples, systems, headings, baseline, settings.by, settings.resamples, recipe.seed)
        comparison = replace(comparison, exhibits=exhibits.measure(recipe, specs))
        files.write(comparison, folder, recipe.output_dir.resolve().name, plot)
        terminal.show(comparison, settings.samples)
        log.info(f"Wrote {folder / 'report.html'}.")
        return {
            system: {name: cell.value for name, cell in row.items()} for system, row in comparison.table.cells.items()
        }

    return processes.on_main(report)


def _only_exhibits(recipe: Recipe) -> bool:
    return recipe.data.test is None and exhibits.wanted(recipe)


def _show_exhibits(recipe: Recipe, folder: Path) -> None:
    rated, *_ = exhibits.read(recipe)
    found = exhibits.measure(recipe, columns.named(recipe) | _usable(columns.defaults(recipe, rated)))
    files.write_exhibits(found, folder)
    for exhibit in found:
        terminal.show_grid(wording.exhibit(exhibit), Console())


def _folder(recipe: Recipe) -> Path:
    return recipe.output_dir / "evaluation"


def test_rows(recipe: Recipe) -> list[Example]:
    if recipe.data.test is None:
        raise MorlError("evaluation needs data.test")
    needs = {column for spec in columns.named(recipe).values() for column in spec.load().needs}
    return data.read(
        recipe.data.test, **metric_inputs(needs | rerank.needs(recipe) | set(lineup.settings_of(recipe).by))
    )


def _check_origin(recipe: Recipe, name: str, origin: lineup.Origin, examples: Sequence[Example]) -> str:
    """Check that a run's outputs can be had, and return the template that it will fill, if that is known."""
    if isinstance(origin, lineup.Search):
        if recipe.prompt:
            Codec(rerank.model_of(recipe), trust_remote_code=rerank.trusts(recipe, rerank.model_of(recipe)))
        return ""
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
    folders = [*lineup.own_policies(recipe).values(), recipe.output_dir / "trials"]
    return any(Path(origin).resolve().is_relative_to(folder.resolve()) for folder in folders)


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
    if isinstance(origin, lineup.Search):
        return [found[origin.ranked] for found in _searched(recipe, origin.recipe, examples)]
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


def _searched(recipe: Recipe, method: Recipe, examples: Sequence[Example]) -> list[tuple[str, str]]:
    """Each row's first candidate and its best."""
    decoding, model = lineup.settings_of(method).decoding, rerank.model_of(method)

    def search() -> list[tuple[str, str]]:
        log.info(f"Rewriting {len(examples):,} test rows with {model}.")
        choices = processes.sharded(rerank.rewriter(method, decoding, model).attempt, examples)
        return [(one.candidates[0]["output"] if one.candidates else one.text, one.text) for one in choices]

    inputs = [(example.source, example.references, example.columns) for example in examples]
    code = [cache.code_of(package) for package in (morl.policy, morl.scoring, rewards)]
    # Relative limits and units are measured on these.
    measured = (
        flatten({"data": method.data, "start": fingerprint(method.ppo_start)}) if method.needs_calibration else {}
    )
    return _cached(recipe, [rerank.identity(method, model), decoding.model_dump(), measured, code, inputs], search)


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
    return cached(_folder(recipe) / "cache", key, compute)


def _trace(
    system: System, origins: list[lineup.Origin], metrics: Mapping[str, rewards.Metric], examples: Sequence[Example]
) -> set[str]:
    """Note on a system where it came from and what it was trained on, and return its rewards' signatures."""
    system.origins = list(map(str, origins))
    models = [rerank.model_of(origin.recipe) if isinstance(origin, lineup.Search) else origin for origin in origins]
    folders = [model for model in models if isinstance(model, str) and Path(model).is_dir()]
    records = [provenance.read(folder) for folder in folders]
    signatures = {signature for record in records for signature in record.metrics.values()}
    seen = {digest for record in records for digest in record.sources}
    system.trained_on = {name for name, metric in metrics.items() if columns.is_among(metric, signatures)}
    system.seen_rows = [row for row, example in enumerate(examples) if provenance.digest(example.source) in seen]
    system.logs = [lineup.read_log(folder) for folder in folders]
    return signatures
