"""What each command does. Heavy imports wait until the arguments are known to be good."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import rewards
from morl.cli import launch
from morl.cli.corpus import corpus
from morl.cli.outputs import check_output
from morl.cli.rewriting import options_of, rewrite
from morl.data.bundled import bundled_folder
from morl.errors import MorlError
from morl.recipe.reading import dump_recipe, load_recipe
from morl.recipe.schema import Recipe
from morl.storage.fingerprints import paths_in

# With `--data`, NAME=PATH is a system even if it is named after the method that made it.
METHODS = {"sft", "ppo", "prompt", "rerank", "self_training", "styles", "sweep"}


def dispatch(arguments: Namespace, words: list[str]) -> None:
    if arguments.command == "init":
        return init(arguments.folder)
    if arguments.command == "metrics":
        return list_metrics()
    options = options_of(arguments) if arguments.command == "rewrite" else None
    recipe = _recipe(arguments)
    if "output" in arguments:
        check_output(arguments, recipe)
    if arguments.command == "corpus":
        return corpus(arguments)
    if launch.is_launcher(getattr(arguments, "processes", None)) and not getattr(arguments, "dry_run", False):
        sys.exit(launch.launch(arguments.processes, words))
    launch.reuse_memory()
    if options:
        rewrite(arguments, options, recipe)
    elif recipe:
        run_recipe(recipe, arguments)
    from morl.train import processes

    processes.stop()


def run_recipe(recipe: Recipe, arguments: Namespace) -> None:
    if arguments.command in ("sweep", "ablate"):
        sweep(recipe, arguments)
    elif arguments.command == "score":
        from morl.pipeline import score

        score.run(recipe, arguments.input, arguments.output)
    elif arguments.command == "audit":
        from morl.pipeline import audit

        audit.run(recipe, arguments.rows)
    else:
        run_stages(recipe, arguments)


def _recipe(arguments: Namespace) -> Recipe | None:
    if "recipe" not in arguments:
        return load_recipe(arguments.reward) if getattr(arguments, "reward", None) else None
    name, overrides = arguments.recipe, arguments.overrides
    test, ratings = getattr(arguments, "data", None), getattr(arguments, "ratings", None)
    if name is None or ("=" in name and not Path(name).exists()):
        if test is None and ratings is None:
            raise MorlError("give a recipe, or --data FILE and systems as NAME=DIR or NAME=FILE")
        name, overrides = None, ["output_dir=runs/comparison", *filter(None, [name]), *overrides]
    if test is not None:
        overrides = [f"data.test={test}", *map(_system_or_setting, overrides)]
    return load_recipe(name, [*overrides, *[f"evaluate.ratings={ratings}"] * bool(ratings)])


def _system_or_setting(word: str) -> str:
    """NAME=PATH is a system, even if it is called `sft` or `ppo`. `seed=1` and `sft.epochs=1` are settings."""
    key = word.split("=")[0]
    is_setting = key.split(".")[0] in Recipe.model_fields and key not in METHODS
    return word if is_setting else f"evaluate.systems.{word}"


def run_stages(recipe: Recipe, arguments: Namespace) -> None:
    if arguments.command == "evaluate" and arguments.overwrite and not (recipe.scorers or recipe.styles):
        raise MorlError("--overwrite retrains stages, and this comparison trains none. It is always written afresh")
    from morl.pipeline import stages as pipeline

    wanted = pipeline.stages_of(recipe) if arguments.command == "run" else [arguments.command]
    if arguments.dry_run:
        with redirect_stdout(sys.stderr):  # A reward's file may print as it loads.
            pipeline.check(recipe, wanted, arguments.overwrite)
        print(dump_recipe(recipe), end="")
    else:
        pipeline.run(recipe, wanted, arguments.overwrite, inputs=list(paths_in(arguments.recipe)))


def sweep(recipe: Recipe, arguments: Namespace) -> None:
    from morl.pipeline import sweep as stage

    def load(more: Sequence[str]) -> Recipe:
        return load_recipe(arguments.recipe, [*arguments.overrides, *more])

    settings, name = (recipe.sweep, "sweep") if arguments.command == "sweep" else (stage.ablation(recipe), "ablation")
    if settings is None:
        raise MorlError("the recipe has no sweep section. Add one, or give its settings, as in sweep.seeds=3")
    if arguments.dry_run:
        for trial, runs in stage.plan(load, settings).items():
            print(trial, *(f"    {run.output_dir}" for run in runs), sep="\n")
    else:
        stage.run(load, settings, name, arguments.overwrite)


def init(folder: Path) -> None:
    bundled = bundled_folder()
    files = {folder / file.name: file for file in (bundled / "starter").glob("*.*")}
    files |= {folder / "data" / file.name: file for file in (bundled / "sample").iterdir()}
    for target in files:
        if os.path.lexists(target):
            raise MorlError(f"{target} exists already, and init overwrites nothing. Choose another folder")
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for target, file in files.items():
        target.write_bytes(file.read_bytes())
    print(f"Wrote {folder}. Edit it, then: morl run {folder / 'recipe.yaml'}")


def list_metrics() -> None:
    for entry in rewards.catalog():
        options = ", ".join(f"{name}={default}" for name, default in entry["options"].items())
        print(f"{entry['name']}  [{entry['range']}; {entry['direction']}]")
        print(f"    {entry['summary']}\n    options: {options or 'none'}")
