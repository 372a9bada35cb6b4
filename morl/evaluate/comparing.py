"""Compare systems on the test data: get their outputs, score them, and report."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

import rewards
from morl import data
from morl.data import Example
from morl.data.example import groups, metric_inputs
from morl.errors import MorlError
from morl.evaluate import columns, files, lineup, measuring, outputs, terminal, wording
from morl.evaluate import exhibit_inputs as exhibits
from morl.evaluate.files import FOLDER
from morl.evaluate.results import INPUT, REFERENCE, System, compare
from morl.pipeline import rerank
from morl.policy import template
from morl.recipe.schema import Recipe
from morl.settings.terms import MetricSpec
from morl.train import processes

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
            prompt = outputs.check(recipe, name, origin, examples)
            for example in examples if prompt else []:
                template.render(prompt, example)


def run(
    recipe: Recipe, instead: dict[str, list[lineup.Origin]] | None = None, folder: Path | None = None
) -> dict[str, dict[str, Any]]:
    """Print the comparison, write it to `output_dir/evaluation`, and return its values. Every process must call this.

    A sweep gives other systems `instead` of the recipe's, and another folder.
    """
    folder = folder or recipe.output_dir / FOLDER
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
    systems += [
        System(name, [outputs.of(recipe, name, run, examples) for run in runs]) for name, runs in origins.items()
    ]
    if all(example.references for example in examples):
        systems.append(
            System(REFERENCE, [[measuring.held_out(row, example)[0] for row, example in enumerate(examples)]])
        )
    metrics = {name: spec.load() for name, spec in specs.items()}
    for name, metric in metrics.items():
        measuring.score(recipe, name, specs[name], metric, systems, examples)

    def report() -> dict[str, dict[str, Any]]:
        signatures = {spec.load().signature for spec in recipe.reward.values() if spec.strength}
        for system in systems:
            signatures |= measuring.trace(system, origins.get(system.name, []), metrics, examples)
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


def test_rows(recipe: Recipe) -> list[Example]:
    if recipe.data.test is None:
        raise MorlError("evaluation needs data.test")
    needs = {column for spec in columns.named(recipe).values() for column in spec.load().needs}
    return data.read(
        recipe.data.test, **metric_inputs(needs | rerank.needs(recipe) | set(lineup.settings_of(recipe).by))
    )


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
