"""Run a recipe's stages in order, after checking all of them."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from morl.errors import MorlError
from morl.pipeline import evaluation
from morl.pipeline.inputs import source_of
from morl.pipeline.jobs import METRICS, REWARD, metrics_used, policy_jobs, scorer_job, scorers_behind, styles_job
from morl.ppo.job import PPOJob
from morl.recipe.reading import dump_recipe
from morl.recipe.schema import Recipe
from morl.settings.terms import MetricSpec
from morl.storage import owned
from morl.train import jobs, processes
from morl.train.folders import StageFolder
from morl.train.jobs import Job
from morl.train.scorers import ScorerJob, require_label
from rewards import RewardError

__all__ = ["METRICS", "REWARD", "check", "locked", "prepare_reward", "run", "stages_of", "trainings_of"]

log = logging.getLogger(__name__)


def trainings_of(recipe: Recipe) -> list[str]:
    """The stages that train its policy."""
    present = {"sft": recipe.has_sft_policy, "self_training": recipe.self_training, "ppo": recipe.ppo}
    return [name for name, section in present.items() if section]


def stages_of(recipe: Recipe) -> list[str]:
    """What `morl run` does."""
    stages = [name for name in ("styles", "scorers") if getattr(recipe, name)] + trainings_of(recipe)
    stages += ["evaluate"] * bool(recipe.data.test or recipe.evaluate)
    if not stages:
        raise MorlError("the recipe has nothing to run: give it scorers, sft, self_training, ppo or data.test")
    return stages


def run(
    recipe: Recipe,
    wanted: Collection[str] | None = None,
    overwrite: bool = False,
    donors: Collection[Path] = (),
    inputs: Collection[Path] = (),
) -> None:
    """Run the wanted stages, by default all, with the stages that they depend on.

    Finished ones are kept, or taken from the output folders of `donors`. `inputs` are the files that the recipe came
    from, which `resolved.yaml` must not replace.
    """
    wanted = stages_of(recipe) if wanted is None else wanted
    training = _jobs(recipe, wanted)
    processes.start(recipe.deepspeed is not None and bool(training))
    processes.on_main(lambda: check(recipe, wanted, overwrite, training))

    def save_recipe(folder: StageFolder | None = None) -> None:
        """While a stage is being replaced, the recipe on disk stays the one that made it."""
        usual = recipe.output_dir / "resolved.yaml"
        if folder and folder.home != folder.path:
            return
        if (path := owned.write_text(usual, dump_recipe(recipe), inputs)) != usual and not folder:
            log.info(f"{usual} is left as it is, and this job's settings are in {path.name}.")

    def make(job: Job) -> None:
        twins = [donor / job.output_dir.relative_to(recipe.output_dir) for donor in donors]
        if jobs.run_job(job, overwrite, twins, starting=save_recipe):
            processes.on_main(save_recipe)

    with locked(recipe):
        if styles := styles_job(recipe):
            make(styles)
            processes.on_main(lambda: check(recipe, wanted, overwrite, training))
        for job in training:
            make(job)
        if "evaluate" in wanted:
            evaluation.run(recipe)


def check(
    recipe: Recipe, wanted: Collection[str], overwrite: bool = False, training: Sequence[Job] | None = None
) -> None:
    """Find every fault that can be found without training or writing anything."""
    training = _jobs(recipe, wanted) if training is None else training
    if training:
        jobs.check_runtime(recipe.runtime)
    if styles := styles_job(recipe):
        styles.check()
        styles.folder().check(overwrite)
        if not styles.folder().current:
            return  # The other stages read what this one is yet to write.
    for setting, spec in metrics_used(recipe, wanted).items():
        with _about(setting):
            _check_metric(recipe, setting, spec)
    for job in training:
        with _unless_waiting(recipe), _about(f"scorers.{job.output_dir.name}" if isinstance(job, ScorerJob) else ""):
            # PPO's starting policy may not exist yet. It will have the tokenizer of the model that it is trained from.
            (replace(job, start=source_of(recipe)) if isinstance(job, PPOJob) else job).check()
    if "evaluate" in wanted:
        evaluation.check(recipe)
    _check_folders(recipe, training, overwrite)
    if "evaluate" in wanted:
        # A policy that another recipe made must not be reported as this one's.
        begun = [name for name in trainings_of(recipe) if (recipe.output_dir / name).exists()]
        folders = {job.output_dir for job in training}
        _check_folders(recipe, [job for job in policy_jobs(recipe, begun) if job.output_dir not in folders], False)


def prepare_reward(recipe: Recipe, policy: bool = False) -> None:
    """Train what the reward needs before it can score: its scorers, and the policy that it is measured on."""
    if not recipe.reward:
        raise MorlError("the recipe has no reward section")
    policy = policy or recipe.reward_units == "spread" or any("sft" in spec.anchors for spec in recipe.reward.values())
    wanted = [REWARD, *(name for name in trainings_of(recipe) if name != "ppo" and policy)]
    (run if recipe.styles or _jobs(recipe, wanted) else check)(recipe, wanted)


def locked(recipe: Recipe) -> AbstractContextManager[None]:
    return jobs.locked(recipe.output_dir)


def _jobs(recipe: Recipe, wanted: Collection[str]) -> list[Job]:
    used = set()
    for setting, spec in metrics_used(recipe, wanted).items():
        with _about(setting):
            used.update(scorers_behind(recipe, spec.load()))
    scorers = [scorer_job(recipe, name) for name in recipe.scorers if "scorers" in wanted or name in used]
    return [*scorers, *policy_jobs(recipe, wanted)]


def _check_metric(recipe: Recipe, setting: str, spec: MetricSpec) -> None:
    """Check a metric, whose model may be a scorer that is yet to be trained."""
    metric = spec.load()
    if not (names := scorers_behind(recipe, metric)):
        return metric.check()
    if recipe.scorers[names[0]].kind == metric.kind == "classifier" and "label" in metric.options:
        require_label("label", str(metric.options["label"]), scorer_job(recipe, names[0]).labels)


def _check_folders(recipe: Recipe, training: Sequence[Job], overwrite: bool) -> None:
    """No stage may be mixed with other work, or replace what an earlier stage of this job reads."""
    inputs: list[Path] = []
    policy_changes = False
    for job in training:
        inputs += job.inputs()
        folder = StageFolder(job.output_dir, {})
        if policy_changes:  # What this stage will start from is not known yet.
            owned.check_folder(folder.path)
            folder.protect(inputs)
            continue
        with _unless_waiting(recipe):
            folder = job.folder() if job.output_dir.exists() else folder
            folder.inputs = inputs
            folder.check(overwrite)
        policy_changes = not (isinstance(job, ScorerJob) or folder.current)


@contextmanager
def _about(setting: str) -> Iterator[None]:
    try:
        yield
    except (RewardError, MorlError) as error:
        if not setting:
            raise
        raise MorlError(f"{setting}: {error}") from error


@contextmanager
def _unless_waiting(recipe: Recipe) -> Iterator[None]:
    """A user's function may open a model that an earlier stage has yet to write. It is tried again in its own turn."""
    try:
        yield
    except RewardError as error:
        folders = [recipe.output_dir / "scorers" / name for name in recipe.scorers] + [recipe.output_dir / "sft"]
        if not any(str(folder) in str(error) and not (folder / "config.json").exists() for folder in folders):
            raise
