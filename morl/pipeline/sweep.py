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

from morl import data
from morl.errors import MorlError
from morl.evaluate.comparison import INPUT, REFERENCE
from morl.evaluate.results import Results, check_folder
from morl.evaluate.runs import Model, Run
from morl.evaluate.tables import escaped
from morl.pipeline import evaluation
from morl.pipeline import stages as pipeline
from morl.policy.provenance import digest
from morl.recipe.schema import Recipe
from morl.settings.methods import Sweep, dotted
from morl.storage import owned
from morl.storage.fingerprints import fingerprint, paths_in
from morl.train import processes
from rewards.errors import suggest
from rewards.progress import progress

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
    sweep = recipe.sweep or Sweep()
    if not (sweep.values or sweep.variants):
        return sweep.model_copy(update={"variants": variants})
    log.info("The sweep section has trials of its own, so the ablation takes only its seeds.")
    baseline = sweep.baseline if sweep.baseline in variants else None
    return Sweep(variants=variants, seeds=sweep.seeds, reseed=sweep.reseed, baseline=baseline)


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
        found[escaped(" ".join([name, *words]), lines=True).strip() or "recipe"] = dict(dotted(settings)) | chosen
    return found


def plan(load: Loader, sweep: Sweep, folder_name: str = "sweep") -> dict[str, list[Recipe]]:
    """Each trial's runs, checked."""
    base = load([])
    runs: dict[str, list[Recipe]] = {}
    if sweep.choose and not base.data.dev:
        raise MorlError("sweep.choose needs data.dev")
    listed = evaluation.settings_of(base).systems
    if listed and not base.data.test:
        raise MorlError("evaluate.systems would have no effect: there is no data.test")
    for written in (evaluation.FOLDER, f"{folder_name}/dev", f"{folder_name}/test"):
        check_folder(base.output_dir / written, list(paths_in(base)))
    for name, settings in progress("Checking", trials(sweep, base.seed).items(), unit="trial"):
        if name in (INPUT, REFERENCE, *listed):
            raise MorlError(f"sweep.variants.{name}: the table already has a row of that name. Choose another")
        overrides = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
        suffix = hashlib.sha256(json.dumps(sorted(overrides)).encode()).hexdigest()[:8]
        folder = base.output_dir / "trials" / f"{re.sub(r'[^A-Za-z0-9.=-]+', '_', name)[:80]}-{suffix}"
        trial = load(overrides)
        shared = [(one.evaluate, one.data.test, one.sweep, one.output_dir) for one in (trial, base)]
        untrained = trial.last_policy == trial.policy.model and isinstance(evaluation.final(trial), Model)
        if shared[0] != shared[1] or (untrained and trial.policy.options != base.policy.options):
            raise MorlError(
                f"sweep: {name} would change nothing. All trials share the recipe's evaluate, sweep, output_dir and "
                "data.test, and an untrained model's template is swept as prompt.template"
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
                evaluation.check(_on(runs[name][0], split), {name: [evaluation.final(runs[name][0])]})
    if sweep.seeds > 1 and all(len(recipes) == 1 for recipes in runs.values()):
        raise MorlError("sweep.seeds would have no effect: no trial has a stage that sweep.reseed names")
    if sweep.seeds == 1 and sweep.reseed != Sweep().reseed:
        raise MorlError("sweep.reseed would have no effect: there is one run of each trial. Set sweep.seeds")
    if sweep.baseline not in (None, *runs):
        raise MorlError(f"sweep.baseline: {sweep.baseline!r} is not one of the trials, {', '.join(runs)}")
    if sweep.choose and not base.styles:  # Those are yet to write their data.
        _better(base, sweep.choose)
    return runs


def run(load: Loader, sweep: Sweep, folder_name: str = "sweep", overwrite: bool = False) -> None:
    base = load([])
    processes.start(base.deepspeed is not None)
    runs, folder = processes.on_main(lambda: plan(load, sweep, folder_name)), base.output_dir / folder_name
    pipeline.run(base, [pipeline.METRICS], overwrite)
    for name, recipes in runs.items():
        for recipe in recipes:
            log.info(f"Trial {escaped(name)}, in {recipe.output_dir}.")
            donors = processes.on_main(lambda: [base.output_dir, *sorted(base.output_dir.glob("trials/*/seed-*"))])
            pipeline.run(recipe, _stages(recipe), overwrite, donors)
    with pipeline.locked(base):
        best = _choose(base, sweep, runs, folder) if sweep.choose else None
        if base.data.test:
            finalists = {
                name: recipes for name, recipes in runs.items() if best is None or name in (sweep.baseline, best)
            }
            systems = evaluation.listed(base) | _systems(finalists)
            remarks = []
            if best and base.data.dev:
                remarks.append(f"{best} had the best {sweep.choose} on dev, of {len(runs):,} trials.")
                for one in systems[best]:
                    one.training[0].dev_sources |= {digest(row.source) for row in data.read(base.data.dev)}
            _compare(base, sweep, "test", systems, folder, remarks)
        processes.on_main(lambda: _discard_stale(folder, chose=best is not None, tested=base.data.test is not None))


def _discard_stale(folder: Path, chose: bool, tested: bool) -> None:
    """What an earlier sweep left would pass for this one's."""
    if not tested:
        owned.discard(folder / "test")
    if not chose:
        owned.discard(folder / "dev")
        if all(name.startswith("best.") for name in owned.ledger(folder)):
            owned.discard(folder)


def _choose(base: Recipe, sweep: Sweep, runs: dict[str, list[Recipe]], folder: Path) -> str:
    """Compare the trials on dev, and record the best in `best.json`."""
    metric = sweep.choose or ""
    remark = "These are the dev rows, which choose the best trial. Quote its scores on test."
    results, sign = _compare(base, sweep, "dev", _systems(runs), folder, [remark]), _better(base, metric)
    if metric not in results[INPUT]:
        raise MorlError(f"sweep.choose: {metric} could not be measured. Choose by another metric")
    best = max(runs, key=lambda name: sign * (results[name][metric].value or 0))
    folders = [str(recipe.output_dir) for recipe in runs[best]]
    record = {"version": FORMAT, "trial": best, "settings": trials(sweep, base.seed)[best], "folders": folders}
    text, inputs = json.dumps(record, indent=2), list(paths_in(base))
    file = processes.on_main(lambda: owned.write_text(folder / "best.json", text, inputs))
    log.info(escaped(f"The best {metric} on dev is from {best}, in {folders[0]}. Wrote {file}."))
    return best


def _compare(
    base: Recipe, sweep: Sweep, split: str, systems: dict[str, list[Run]], folder: Path, remarks: list[str]
) -> Results:
    """The sweep's baseline comes first, then the recipe's if the table has that row."""
    baseline = sweep.baseline or evaluation.settings_of(base).baseline
    if baseline not in (None, INPUT, *systems):
        remarks, baseline = [*remarks, f"evaluate.baseline names {baseline}, which this table does not test."], None
    return evaluation.compare(_on(base, split, baseline), systems, folder / split, remarks=remarks)


def _stages(recipe: Recipe) -> list[str]:
    training = pipeline.trainings_of(recipe)
    return [*training, pipeline.REWARD] if recipe.rerank else training


def _on(recipe: Recipe, split: str, baseline: str | None = None) -> Recipe:
    """The recipe with this split as its test data."""
    splits = recipe.data.model_copy(update={"test": getattr(recipe.data, split)})
    # Files of outputs are for the test rows.
    changes: dict[str, Any] = {"baseline": baseline} | ({"systems": {}} if split == "dev" else {})
    settings = evaluation.settings_of(recipe).model_copy(update=changes)
    return recipe.model_copy(update={"data": splits, "evaluate": settings})


def _better(recipe: Recipe, name: str) -> int:
    """1 if more of the metric is better, and else -1."""
    metrics = evaluation.check(_on(recipe, "dev"), {"trial": [evaluation.final(recipe)]}).metrics
    if name not in metrics.terms:
        known = list(metrics.terms)
        raise MorlError(f"sweep.choose: {name!r} is not one of {', '.join(known)}.{suggest(name, known)}")
    higher = metrics.column(name).higher_is_better
    if higher is None:
        raise MorlError(f"sweep.choose: neither more nor less {name} is better, so it cannot choose")
    return 1 if higher else -1


def _systems(runs: dict[str, list[Recipe]]) -> dict[str, list[Run]]:
    """What each trial ends with, after the SFT policy if all trials go on from it."""
    systems = {name: [evaluation.final(recipe) for recipe in recipes] for name, recipes in runs.items()}
    if all(recipe.sft and recipe.ppo and not recipe.self_training for recipes in runs.values() for recipe in recipes):
        starts = [{fingerprint(recipe.ppo_start): recipe for recipe in recipes} for recipes in runs.values()]
        if all(start.keys() == starts[0].keys() for start in starts):
            systems = {"sft": [evaluation.run_of(one, one.ppo_start) for one in starts[0].values()]} | systems
    return systems
