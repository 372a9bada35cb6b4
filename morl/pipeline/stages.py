"""Run a recipe's stages in order, after checking all of them."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from filelock import FileLock, Timeout

from morl.errors import MorlError
from morl.methods import self_training, styles
from morl.pipeline import evaluation as evaluate
from morl.ppo import stage as ppo
from morl.ppo.calibration import needs_policy
from morl.recipe.reading import dump_recipe
from morl.recipe.schema import Recipe
from morl.settings.terms import MetricSpec
from morl.storage.writing import atomically
from morl.train import processes, scorers, sft, zero
from morl.train.folders import StageFolder
from morl.train.journal import check_tracker
from rewards import RewardError

log = logging.getLogger(__name__)


Stage = tuple[ModuleType, tuple[Any, ...]]
"""A module with `check`, `folder` and `run`, and their arguments."""

TRAINING = ("sft", "self_training", "ppo")
# Beside the stages, these may be wanted: the scorers behind the reward, and those behind every reported metric.
REWARD, METRICS = "score", "measure"


def trainings_of(recipe: Recipe) -> list[str]:
    """The stages that train its policy."""
    return [name for name in TRAINING if (recipe.has_sft_policy if name == "sft" else getattr(recipe, name))]


def stages_of(recipe: Recipe) -> list[str]:
    """What `morl run` does."""
    stages = [name for name in ("styles", "scorers") if getattr(recipe, name)] + trainings_of(recipe)
    stages += ["evaluate"] * bool(recipe.data.test or recipe.evaluate)
    if not stages:
        raise MorlError("the recipe has nothing to run: give it scorers, sft, self_training, ppo or data.test")
    return stages


def check(recipe: Recipe, wanted: Collection[str], overwrite: bool = False) -> None:
    """Find every fault that can be found without loading weights or writing anything."""
    check_tracker(recipe.tracker)
    if recipe.deepspeed:
        zero.read_config(recipe.deepspeed)
    if recipe.styles:
        styles.check(recipe)
        if not overwrite:
            styles.folder(recipe).check()
        if not _is_current(styles.folder(recipe)):
            return  # The other stages read what this one is yet to write.
    stages = _training(recipe, wanted)
    for stage, arguments in stages:
        stage.check(*arguments)
    for setting, spec in _metrics(recipe, wanted).items():
        with _about(setting):
            scorers.check_metric(recipe, setting, spec)
    if "evaluate" in wanted:
        evaluate.check(recipe)
    if not overwrite:
        for stage, arguments in stages:
            stage.folder(*arguments).check()
    if "evaluate" in wanted:
        # A policy that another recipe made must not be reported as this one's.
        begun = [name for name in trainings_of(recipe) if (recipe.output_dir / name).exists()]
        for stage, arguments in _policies(recipe, begun):
            if (stage, arguments) not in stages:
                stage.folder(*arguments).check()


def run(
    recipe: Recipe, wanted: Collection[str] | None = None, overwrite: bool = False, donors: Collection[Path] = ()
) -> None:
    """Run the wanted stages, by default all, with the stages that they depend on.

    Finished ones are kept, or taken from the output folders of `donors`.
    """
    wanted = stages_of(recipe) if wanted is None else wanted
    processes.start(recipe.deepspeed is not None and bool(_training(recipe, wanted)))
    processes.on_main(lambda: check(recipe, wanted, overwrite))

    def make(stage: ModuleType, arguments: tuple[Any, ...]) -> None:
        folder = stage.folder(*arguments)
        twins = [donor / folder.path.relative_to(recipe.output_dir) for donor in donors]
        processes.on_main(partial(folder.adopt, twins, overwrite))
        if processes.on_main(partial(_is_current, folder)):
            log.info(f"{folder.path} is finished, and is kept.")
            return
        processes.on_main(partial(_save_recipe, recipe))
        stage.run(*arguments, overwrite=overwrite)
        log.info(f"Wrote {folder.path}.")

    with locked(recipe):
        if recipe.styles:
            make(styles, (recipe,))
            processes.on_main(lambda: check(recipe, wanted, overwrite))
        for stage, arguments in _training(recipe, wanted):
            make(stage, arguments)
        if "evaluate" in wanted:
            evaluate.run(processes.on_main(lambda: resolved(recipe)))


def prepare_reward(recipe: Recipe, policy: bool = False) -> None:
    """Train what the reward needs before it can score: its scorers, and the policy that it is measured on."""
    if not recipe.reward:
        raise MorlError("the recipe has no reward section")
    wanted = [REWARD, *(name for name in trainings_of(recipe) if name != "ppo" and (policy or needs_policy(recipe)))]
    (run if recipe.styles or _training(recipe, wanted) else check)(recipe, wanted)


def _is_current(folder: StageFolder) -> bool:
    return folder.finished and not folder.changes()


def _metrics(recipe: Recipe, wanted: Collection[str]) -> dict[str, MetricSpec]:
    specs: dict[str, MetricSpec] = {}
    training = {stage for stage, _ in _policies(recipe, wanted)}
    if {"ppo", "evaluate", REWARD, METRICS} & set(wanted) or self_training in training:
        specs |= {f"reward.{name}": spec for name, spec in recipe.reward.items()}
    elif sft in training:
        specs |= {f"reward.{name}": spec for name, spec in sft.reward_terms(recipe).items()}
    if recipe.self_training and self_training in training:
        specs |= {f"self_training.product.{name}": spec for name, spec in recipe.self_training.product.items()}
    watched = recipe.ppo.held_out if recipe.ppo and "ppo" in wanted else []
    for name, spec in recipe.evaluate.metrics.items() if recipe.evaluate else []:
        if {"evaluate", METRICS} & set(wanted) or name in watched:
            specs[f"evaluate.metrics.{name}"] = spec
    return specs


@contextmanager
def _about(setting: str) -> Iterator[None]:
    try:
        yield
    except RewardError as error:
        raise MorlError(f"{setting}: {error}") from error


def _training(recipe: Recipe, wanted: Collection[str]) -> list[Stage]:
    used = set()
    for setting, spec in _metrics(recipe, wanted).items():
        with _about(setting):
            used.update(scorers.behind(recipe, spec.load()))
    stages: list[Stage] = [(scorers, (recipe, name)) for name in recipe.scorers if "scorers" in wanted or name in used]
    return stages + _policies(recipe, wanted)


def _policies(recipe: Recipe, wanted: Collection[str]) -> list[Stage]:
    later = "ppo" in wanted or "self_training" in wanted
    stages: list[Stage] = [(sft, (recipe,))] if "sft" in wanted or (later and recipe.has_sft_policy) else []
    if later and recipe.self_training:
        stages += [(self_training, (recipe, number + 1)) for number in range(recipe.self_training.rounds)]
    return [*stages, (ppo, (recipe,))] if "ppo" in wanted else stages


def resolved(recipe: Recipe) -> Recipe:
    """The recipe with the settings that the work in its output folder really has."""
    recipe = self_training.settled(recipe) if recipe.self_training else recipe
    return recipe.model_copy(update={"ppo": ppo.settled(recipe).ppo}) if recipe.ppo else recipe


def _save_recipe(recipe: Recipe) -> None:
    with atomically(recipe.output_dir / "resolved.yaml") as draft:
        draft.write_text(dump_recipe(resolved(recipe)), encoding="utf-8")


@contextmanager
def locked(recipe: Recipe) -> Iterator[None]:
    """The system frees the lock when its holder dies, so a killed job leaves nothing to clean up."""
    lock = FileLock(recipe.output_dir / ".lock", blocking=False)

    def acquire() -> None:
        recipe.output_dir.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise MorlError(
                f"another job is using {recipe.output_dir}. Wait for it, or set another output_dir"
            ) from None

    processes.on_main(acquire)
    try:
        yield
    finally:
        lock.release()
