"""What the training stages ask of their inputs."""

import logging
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

from morl import data
from morl.data import DataSpec, Example
from morl.data.example import evenly, metric_inputs
from morl.errors import MorlError
from morl.policy import Policy, template
from morl.policy.codec import Codec
from morl.ppo.calibration import Survey, calibrated, needs_policy
from morl.recipe.schema import Recipe
from morl.settings.terms import TermSpec
from morl.storage.fingerprints import fingerprint
from rewards import Reward

T = TypeVar("T")
log = logging.getLogger(__name__)


def fitting(rows: Iterable[tuple[Example, T]], fits: Callable[[T], bool], window: int) -> list[T]:
    """The items that a model can read whole. The others are counted and reported, never cut."""
    kept, left_out = [], []
    for example, item in rows:
        if fits(item):
            kept.append(item)
        else:
            left_out.append(example.origin)
    if not kept:
        raise MorlError(f"{left_out[0]}: this row and all the others are too long for the model's {window} tokens")
    if left_out:
        log.warning(
            f"{len(left_out)} of {len(kept) + len(left_out)} rows are too long for the model's {window} tokens "
            f"and are left out. The first is {left_out[0]}."
        )
    return kept


def term_identity(spec: TermSpec, adaptive: bool = False) -> dict[str, Any]:
    """What decides a term's values: a model by its content, and a function by its source."""
    metric = spec.load()
    known = {"model": fingerprint(metric.model)} if metric.model else {"metric": metric.signature}
    others = {"other_models": " ".join(map(fingerprint, metric.other_models)) or None}
    return dict(spec) | known | others | {"device": None, "weight": spec.weight if adaptive else spec.strength}


def prompts_of(recipe: Recipe) -> DataSpec:
    if spec := recipe.data.prompts or recipe.data.train:
        return spec
    raise MorlError("ppo and its reward need inputs: set data.prompts or data.train")


def ppo_rows(recipe: Recipe, codec: Codec | None) -> tuple[list[Example], list[Example]]:
    """The prompts and the dev rows, with all that the template, the reward and the watch will read."""
    needs = {*recipe.load_metrics().needs, *(template.columns(codec.template) if codec else [])}
    on_dev = {"references"} & {anchor for spec in recipe.reward.values() for anchor in spec.anchors}
    for name in recipe.ppo.held_out if recipe.ppo else []:
        on_dev |= recipe.evaluate.metrics[name].load().needs if recipe.evaluate else set()
    dev = data.read(recipe.data.dev, **metric_inputs(needs | on_dev)) if recipe.data.dev else []
    return data.read(prompts_of(recipe), **metric_inputs(needs if dev else needs | on_dev)), dev


def survey_of(recipe: Recipe, spreads: bool = False) -> Survey:
    """Of the rows and the policy that PPO would start with."""
    policy = cache(lambda: Policy.load(recipe.ppo_start, **recipe.policy.options))
    if not (needs_policy(recipe) or spreads):
        return Survey(recipe, policy, *ppo_rows(recipe, None))
    codec = policy().codec
    return Survey(recipe, policy, *(list(filter(codec.fits, rows)) for rows in ppo_rows(recipe, codec)))


def reward_of(recipe: Recipe) -> Reward:
    """With numbers for its relative limits and its units."""
    if recipe.needs_calibration:
        return calibrated(recipe, survey_of(recipe).calibrate())
    return recipe.load_reward()


def audit_rows(survey: Survey, count: int) -> tuple[list[Example], list[str]]:
    """Rows with a good rewrite of each: a reference, or if there are none, what the starting policy writes."""
    if all(row.references for row in survey.rows):
        rows = evenly(survey.rows, count)
        return rows, [row.references[0] for row in rows]
    found = evenly(list(zip(survey.rows, survey.greedy, strict=True)), count)
    return [row for row, _ in found], [rollout.text for _, rollout in found]
