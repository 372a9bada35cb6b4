"""A round of self-training: a teacher rewrites unpaired text, and a fresh model learns from the best of it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from morl import data
from morl.data import Example
from morl.data.example import groups, metric_inputs
from morl.errors import MorlError
from morl.methods.ranking import product_of
from morl.pipeline import rerank
from morl.pipeline.defaults import as_begun
from morl.pipeline.inputs import term_identity
from morl.policy import template
from morl.policy.codec import Codec
from morl.policy.scoring import score_texts
from morl.ppo.rollouts import codec_for
from morl.recipe.schema import Recipe
from morl.settings.methods import SelfTraining
from morl.settings.sections import Decoding
from morl.storage.fingerprints import flatten
from morl.storage.writing import write_rows
from morl.train import processes, sft
from morl.train.cache import cached
from morl.train.folders import StageFolder

log = logging.getLogger(__name__)

PAIRS = "pairs.jsonl"


def _settings(recipe: Recipe) -> SelfTraining:
    assert recipe.self_training
    return recipe.self_training


def _teacher(recipe: Recipe, number: int) -> tuple[Recipe, str]:
    """How the round's teacher is run, and its model."""
    if number == 1:
        return recipe, recipe.searched_model if recipe.prompt else str(recipe.output_dir / "sft")
    trained = recipe.model_copy(update={"prompt": None, "rerank": None}) if recipe.prompt else recipe
    return trained, str(recipe.round_folder(number - 1))


def _pairs_identity(recipe: Recipe, number: int) -> dict[str, object]:
    settings = _settings(recipe)
    terms = {name: term_identity(spec) for name, spec in (settings.product or recipe.reward).items()}
    mine = dict(settings) | {"rounds": None, "product": bool(settings.product), "terms": terms}
    return flatten({"self_training": mine, "teacher": rerank.identity(*_teacher(recipe, number))})


def settled(recipe: Recipe) -> Recipe:
    return as_begun(recipe, "rerank", recipe.round_folder(1), partial(_folder, number=1))


def folder(recipe: Recipe, number: int) -> StageFolder:
    return _folder(settled(recipe), number)


def _folder(recipe: Recipe, number: int) -> StageFolder:
    return StageFolder(recipe.round_folder(number), sft.folder(recipe).settings | _pairs_identity(recipe, number))


def check(recipe: Recipe, number: int) -> None:
    settings = _settings(recipe)
    if not (recipe.prompt or recipe.data.train):
        raise MorlError("self_training needs a teacher: a prompt section, or pairs in data.train")
    if not (settings.product or recipe.reward):
        raise MorlError("self_training needs something to rank pairs by: its own product, or a reward section")
    if any(spec.anchors for spec in settings.product.values()):
        raise MorlError("self_training.product: give its limits in plain numbers")
    ranks_by_reward = not settings.product or (recipe.rerank and not rerank.by_paper(recipe))
    if ranks_by_reward and recipe.needs_calibration:
        raise MorlError(
            "the reward is measured on the policy that self_training makes, so it cannot rank that policy's pairs. "
            "Set self_training.product and rerank.by=paper, or give its limits and weights in plain numbers"
        )
    if number == 1:
        sft.check_settings(recipe)
        _sources(recipe)


def run(recipe: Recipe, number: int, overwrite: bool = False) -> None:
    stage, recipe = folder(recipe, number), settled(recipe)
    if not processes.on_main(lambda: stage.claim(overwrite)):
        return
    sources = _sources(recipe)
    # Kept, so that a round that is stopped resumes on the same pairs without writing them again.
    kept = cached(stage.path.parent / "cache", _pairs_identity(recipe, number), partial(_best, recipe, number, sources))
    pairs = [replace(sources[row], references=(text,)) for row, text, _ in kept]

    records = [
        {**sources[row].columns, "source": sources[row].source, "target": text, "total": total}
        for row, text, total in kept
    ]
    sft.train(recipe, stage, pairs, lambda target: write_rows(target / PAIRS, records))


def _sources(recipe: Recipe) -> list[Example]:
    settings = _settings(recipe)
    needs = {column for spec in (settings.product or recipe.reward).values() for column in spec.load().needs}
    needs |= {*template.columns(Codec(recipe.policy.model, **recipe.policy.options).template), *rerank.needs(recipe)}
    needs |= set((recipe.sft and recipe.sft.reverse) or ())
    return data.read(settings.data, **metric_inputs(needs | set(filter(None, [settings.balance]))))


def _best(recipe: Recipe, number: int, sources: Sequence[Example]) -> list[tuple[int, str, float]]:
    """(row, rewrite, total) of the pairs to keep."""
    settings, (method, model) = _settings(recipe), _teacher(recipe, number)
    log.info(f"Rewriting {len(sources):,} sources with {model}.")
    choices = processes.sharded(rerank.rewriter(method, Decoding(), model).attempt, sources)
    texts = {row: choice.text for row, choice in enumerate(choices) if choice.finished and choice.text.strip()}
    if not texts:
        raise MorlError(f"self_training: {model} finished none of its rewrites, so there is nothing to learn from")
    reward = product_of(settings.product) if settings.product else recipe.load_reward()
    codec = codec_for(recipe, reward.needs)

    def score(rows: list[int]) -> list[float]:
        return score_texts(reward, codec, [sources[row] for row in rows], [texts[row] for row in rows]).total

    totals = dict(zip(texts, processes.sharded(score, list(texts)), strict=True))
    parts = [rows.tolist() for rows in groups(sources, settings.balance or "").values()]
    share = -(-settings.keep // len(parts))
    kept = [row for rows in parts for row in sorted(totals.keys() & rows, key=lambda row: (-totals[row], row))[:share]]
    log.info(f"Kept {len(kept):,} of them.")
    return [(row, texts[row], totals[row]) for row in sorted(kept)]
