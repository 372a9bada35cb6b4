"""The library's training jobs, as a recipe asks for them."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

import rewards
from morl.errors import MorlError
from morl.methods.fine_tuning import sft_job, terms_in_loss
from morl.methods.self_training import SelfTrainingJob, Teacher
from morl.methods.styles import StylesJob
from morl.methods.writing import GradedLists
from morl.pipeline import rerank
from morl.pipeline.inputs import ppo_job, source_of
from morl.recipe.schema import Recipe
from morl.settings.sections import Decoding
from morl.settings.terms import MetricSpec
from morl.settings.training import SFT
from morl.train.jobs import Job
from morl.train.scorers import ScorerJob
from morl.train.sft import SFTJob

# Beside the stages, these may be wanted: the scorers behind the reward, and those behind every reported metric.
REWARD, METRICS = "score", "measure"


def styles_job(recipe: Recipe) -> StylesJob | None:
    folder = recipe.output_dir
    return StylesJob(recipe.styles, recipe.runtime, folder / "styles", folder / "cache") if recipe.styles else None


def scorer_job(recipe: Recipe, name: str) -> ScorerJob:
    scorer = recipe.scorers[name]
    lists = GradedLists(scorer.lists, recipe.output_dir / "cache") if scorer.lists else None
    return ScorerJob(scorer, recipe.runtime.seeded(scorer), recipe.output_dir / "scorers" / name, lists)


def scorers_behind(recipe: Recipe, metric: rewards.Metric) -> list[str]:
    """The scorers of this recipe that a metric runs on, or that a user's function is pointed to."""
    named = (metric.model, *metric.other_models, *metric.options.values())
    models = {Path(model).resolve() for model in named if isinstance(model, str) and "scorers" in model}
    return [name for name in recipe.scorers if (recipe.output_dir / "scorers" / name).resolve() in models]


def policy_jobs(recipe: Recipe, wanted: Collection[str]) -> list[Job]:
    """Those that are wanted, after those that they go on from."""
    later = "ppo" in wanted or "self_training" in wanted
    jobs: list[Job] = []
    if "sft" in wanted or (later and recipe.has_sft_policy):
        if recipe.data.train is None:
            raise MorlError("sft needs data.train: a file of pairs")
        jobs.append(_sft_job(recipe))
    if later and recipe.self_training:
        jobs += [_round(recipe, number + 1) for number in range(recipe.self_training.rounds)]
    return [*jobs, ppo_job(recipe)] if "ppo" in wanted else jobs


def metrics_used(recipe: Recipe, wanted: Collection[str]) -> dict[str, MetricSpec]:
    """By their place in the recipe."""
    self_trains = recipe.self_training and {"ppo", "self_training"} & set(wanted)
    names = list(recipe.reward) if {"ppo", "evaluate", REWARD, METRICS} & set(wanted) or self_trains else []
    if not names and "sft" in wanted and recipe.sft and recipe.sft.reward_loss:
        names = list(terms_in_loss(recipe.sft.reward_loss, recipe.load_reward() if recipe.reward else None).terms)
    specs: dict[str, MetricSpec] = {f"reward.{name}": recipe.reward[name] for name in names}
    if recipe.self_training and self_trains:
        specs |= {f"self_training.product.{name}": spec for name, spec in recipe.self_training.product.items()}
    watched = recipe.ppo.held_out if recipe.ppo and "ppo" in wanted else []
    for name, spec in recipe.evaluate.metrics.items() if recipe.evaluate else []:
        if {"evaluate", METRICS} & set(wanted) or name in watched:
            specs[f"evaluate.metrics.{name}"] = spec
    return specs


def _sft_job(recipe: Recipe) -> SFTJob:
    settings, data = recipe.sft or SFT(), recipe.data
    reward = recipe.load_reward() if settings.reward_loss and recipe.reward else None
    return sft_job(source_of(recipe), data.train, data.dev, settings, recipe.runtime, recipe.output_dir / "sft", reward)


def _round(recipe: Recipe, number: int) -> SelfTrainingJob:
    settings = recipe.self_training
    assert settings
    if not (recipe.prompt or recipe.data.train):
        raise MorlError("self_training needs a teacher: a prompt section, or pairs in data.train")
    if not (settings.product or recipe.reward):
        raise MorlError("self_training needs something to rank pairs by: its own product, or a reward section")
    if any(spec.anchors for spec in settings.product.values()):
        raise MorlError("self_training.product: give its limits in plain numbers")
    if (not settings.product or (recipe.rerank and not rerank.by_paper(recipe))) and recipe.needs_calibration:
        raise MorlError(
            "the reward is measured on the policy that self_training makes, so it cannot rank that policy's pairs. "
            "Set self_training.product and rerank.by=paper, or give its limits and weights in plain numbers"
        )
    method, model = recipe, recipe.searched_model if recipe.prompt else str(recipe.output_dir / "sft")
    if number > 1:  # The teacher is the round before, which needs no prompt.
        method = recipe.model_copy(update={"prompt": None, "rerank": None}) if recipe.prompt else recipe
        model = str(recipe.round_folder(number - 1))
    load = partial(rerank.rewriter, method, Decoding(), model)
    teacher = Teacher(model, load, partial(rerank.identity, method, model), rerank.needs(recipe))
    product = {name: spec.term() for name, spec in settings.product.items()}
    reward = rewards.Product(product) if product else recipe.load_reward()
    student = _sft_job(recipe)
    return SelfTrainingJob(settings, teacher, reward, student, student.runtime, recipe.round_folder(number))
