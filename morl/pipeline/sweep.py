"""Run a recipe under several settings and seeds, and compare them in one table."""

import hashlib
import json
import logging
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

from morl.errors import MorlError
from morl.evaluate import columns, lineup
from morl.evaluate import comparing as evaluate
from morl.evaluate.results import INPUT, REFERENCE
from morl.pipeline import stages as pipeline
from morl.recipe.schema import Recipe
from morl.settings.methods import Sweep, dotted
from morl.storage.fingerprints import fingerprint
from morl.storage.writing import atomically
from morl.train import processes
from rewards.errors import suggest

log = logging.getLogger(__name__)

Loader = Callable[[Sequence[str]], Recipe]
"""The recipe, after more `key=value` overrides."""
MOST_RUNS = 1000
FORMAT = 1


def ablation(recipe: Recipe) -> Sweep:
    """The whole reward, and the reward without each of its terms."""
    terms = [name for name, spec in recipe.reward.items() if spec.strength]
    if len(terms) < 2 or not recipe.ppo:
        raise MorlError("an ablation needs a ppo section, and a reward with two terms or more")
    variants: dict[str, dict[str, Any]] = {"all terms": {}}
    variants |= {f"without {name}": {f"reward.{name}.weight": 0} for name in terms}
    baseline = recipe.sweep.baseline if recipe.sweep and recipe.sweep.baseline in variants else None
    return Sweep(
        variants=variants, **(recipe.sweep or Sweep()).model_dump(include={"seeds", "reseed"}), baseline=baseline
    )


def trials(sweep: Sweep, seed: int) -> dict[str, dict[str, Any]]:
    """The settings of each trial, by its name. A grid is counted through, never built."""
    variants = list((sweep.variants or {"": {}}).items())
    size = len(variants) * math.prod(map(len, sweep.values.values()))
    count = min(sweep.random or size, size)
    if count * sweep.seeds > MOST_RUNS:
        raise MorlError(f"the sweep has {count * sweep.seeds:,} runs, and may have {MOST_RUNS:,}. Set sweep.random")
    random, numbers = Random(seed), set(range(size) if count == size else [])
    while len(numbers) < count:  # One by one, so that a larger `random` keeps the trials already run.
        numbers.add(random.randrange(size))
    found = {}
    for number in sorted(numbers):
        chosen: dict[str, Any] = {}
        for key, values in reversed(sweep.values.items()):
            number, index = divmod(number, len(values))
            chosen = {key: values[index]} | chosen
        name, settings = variants[number]
        words = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in chosen.items()]
        found[" ".join([name, *words]).strip() or "recipe"] = dict(dotted(settings)) | chosen
    return found


def plan(load: Loader, sweep: Sweep) -> dict[str, list[Recipe]]:
    """Each trial's runs, checked."""
    base = load([])
    runs: dict[str, list[Recipe]] = {}
    if sweep.choose and not base.data.dev:
        raise MorlError("sweep.choose needs data.dev")
    for name, settings in trials(sweep, base.seed).items():
        if name in (INPUT, REFERENCE):
            raise MorlError(f"sweep.variants.{name}: the table always has a row of that name. Choose another")
        overrides = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
        digest = hashlib.sha256(json.dumps(sorted(overrides)).encode()).hexdigest()[:8]
        folder = base.output_dir / "trials" / f"{re.sub(r'[^A-Za-z0-9.=-]+', '_', name)[:80]}-{digest}"
        trial = load(overrides)
        judged = [(one.evaluate, one.data.test) for one in (trial, base)]
        untrained = lineup.final(trial) == trial.policy.model and trial.policy.options != base.policy.options
        if judged[0] != judged[1] or untrained:
            raise MorlError(
                f"sweep: {name} would change nothing. All trials share the recipe's evaluate section and data.test, "
                "and an untrained model's template is swept as prompt.template"
            )
        firsts = {stage: trial.seeded(section).seed for stage in sweep.reseed if (section := getattr(trial, stage))}
        runs[name] = []
        for offset in range(sweep.seeds if firsts else 1):
            place = json.dumps(str(folder / f"seed-{trial.seed + offset}"), ensure_ascii=False)
            seeds = [f"{stage}.seed={first + offset}" for stage, first in firsts.items()]
            runs[name].append(load([*overrides, f"output_dir={place}", *seeds]))
        pipeline.check(runs[name][0], _stages(trial), overwrite=True)
        for split in () if base.styles else ("dev", "test") if sweep.choose else ("test",):
            if getattr(base.data, split) or not sweep.choose:
                evaluate.check(_on(runs[name][0], split))
    if sweep.baseline not in (None, *runs):
        raise MorlError(f"sweep.baseline: {sweep.baseline!r} is not one of the trials, {', '.join(runs)}")
    if sweep.choose and not base.styles:  # Those are yet to write their data.
        _better(base, sweep.choose)
    return runs


def run(load: Loader, sweep: Sweep, folder_name: str = "sweep", overwrite: bool = False) -> None:
    base = load([])
    processes.start(base.deepspeed is not None)
    runs, folder = processes.on_main(lambda: plan(load, sweep)), base.output_dir / folder_name
    pipeline.run(base, [pipeline.METRICS], overwrite)
    for name, recipes in runs.items():
        for recipe in recipes:
            log.info(f"Trial {name}, in {recipe.output_dir}.")
            donors = processes.on_main(lambda: [base.output_dir, *sorted(base.output_dir.glob("trials/*/seed-*"))])
            pipeline.run(recipe, _stages(recipe), overwrite, donors)
    with pipeline.locked(base):
        if sweep.choose:
            values = evaluate.run(_on(base, "dev", sweep.baseline), _systems(runs), folder / "dev")
            sign = _better(base, sweep.choose)
            best = max(runs, key=lambda name: sign * values[name][sweep.choose or ""])
            log.info(f"The best {sweep.choose} on dev is from {best}, in {runs[best][0].output_dir}.")
            processes.on_main(lambda: _record(folder, best, trials(sweep, base.seed)[best], runs[best]))
            runs = {name: recipes for name, recipes in runs.items() if name in (sweep.baseline, best)}
        if base.data.test:
            evaluate.run(_on(base, "test", sweep.baseline), lineup.listed(base) | _systems(runs), folder / "test")


def _stages(recipe: Recipe) -> list[str]:
    training = pipeline.trainings_of(recipe)
    return [*training, pipeline.REWARD] if recipe.rerank else training


def _on(recipe: Recipe, split: str, baseline: str | None = None) -> Recipe:
    """The recipe with this split as its test data. Its own baseline is no row of a sweep's table."""
    data = recipe.data.model_copy(update={"test": getattr(recipe.data, split)})
    # Files of outputs are for the test rows.
    changes: dict[str, Any] = {"baseline": baseline} | ({"systems": {}} if split == "dev" else {})
    settings = lineup.settings_of(recipe).model_copy(update=changes)
    return recipe.model_copy(update={"data": data, "evaluate": settings})


def _better(recipe: Recipe, name: str) -> int:
    """1 if more of the metric is better, and else -1."""
    specs = columns.named(recipe) | columns.defaults(recipe, evaluate.test_rows(_on(recipe, "dev")))
    if name not in specs:
        raise MorlError(f"sweep.choose: {name!r} is not one of {', '.join(specs)}.{suggest(name, specs)}")
    higher = columns.describe(name, specs[name], specs[name].load(), []).higher_is_better
    if higher is None:
        raise MorlError(f"sweep.choose: neither more nor less {name} is better, so it cannot choose")
    return 1 if higher else -1


def _systems(runs: dict[str, list[Recipe]]) -> dict[str, list[lineup.Origin]]:
    """What each trial ends with, after the SFT policy if all trials go on from it."""
    systems = {name: [lineup.final(recipe) for recipe in recipes] for name, recipes in runs.items()}
    if all(recipe.sft and recipe.ppo and not recipe.self_training for recipes in runs.values() for recipe in recipes):
        starts = [{fingerprint(recipe.ppo_start): recipe.ppo_start for recipe in recipes} for recipes in runs.values()]
        if all(start.keys() == starts[0].keys() for start in starts):
            systems = {"sft": list[lineup.Origin](starts[0].values())} | systems
    return systems


def _record(folder: Path, name: str, settings: dict[str, Any], recipes: Sequence[Recipe]) -> None:
    best = {"version": FORMAT, "trial": name, "settings": settings, "folders": [str(r.output_dir) for r in recipes]}
    with atomically(folder / "best.json") as draft:
        draft.write_text(json.dumps(best, indent=2))
