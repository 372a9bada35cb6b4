"""A recipe's prompted model, and its best-of-k."""

from collections.abc import Sequence
from typing import Any

import rewards
from morl.data import Example
from morl.errors import MorlError
from morl.methods.ranking import Rewriter, paper_reward
from morl.pipeline.inputs import codec_for, reward_of
from morl.policy import Policy
from morl.policy.prompting import STYLES, Prompter
from morl.recipe.schema import Recipe
from morl.settings.sections import Decoding
from morl.storage.fingerprints import fingerprint, flatten
from morl.train.identity import reward_identity


def by_paper(recipe: Recipe) -> bool:
    by = recipe.rerank.by if recipe.rerank else None
    return by == "paper" or (by == "auto" and recipe.prompt is not None)


def trusts(recipe: Recipe, prompted: str) -> bool:
    """The `policy` section's trust extends to no one else's code."""
    return recipe.policy.trust_remote_code and prompted == recipe.policy.model


def needs(recipe: Recipe) -> set[str]:
    """The columns that rows must have, apart from those of a trained policy's template."""
    found = set(Prompter(recipe.prompt).needs if recipe.prompt else [])
    if by_paper(recipe):
        return found | {name for name in STYLES if not getattr(recipe.prompt, name, None)}
    if recipe.rerank and not recipe.reward:
        raise MorlError("rerank needs something to rank by: a reward section, or rerank.by=paper")
    return found | (recipe.load_reward().needs if recipe.rerank else set())


def reward_for(recipe: Recipe) -> rewards.Reward:
    return paper_reward(recipe.rerank) if recipe.rerank and by_paper(recipe) else reward_of(recipe)


def rewriter(recipe: Recipe, decoding: Decoding, model: str) -> Rewriter:
    """`model` is prompted and reranked as the recipe says."""
    prompter = Prompter(recipe.prompt) if recipe.prompt else None
    policy = prompter.load(model, trusts(recipe, model)) if prompter else Policy.load(model, **recipe.policy.options)
    if not recipe.rerank:
        return Rewriter(policy, decoding, prompter)
    return Rewriter(policy, recipe.rerank.decoding(decoding), prompter, reward_for(recipe), recipe.rerank.candidates)


def identity(recipe: Recipe, model: str, rows: Sequence[Example] = ()) -> dict[str, Any]:
    """All that decides what `rewriter` writes, apart from decoding. A user's function is tried on some `rows`."""
    settings = {
        "model": fingerprint(model),
        "policy": recipe.policy.options,
        "prompt": recipe.prompt,
        "rerank": recipe.rerank,
    }
    if recipe.rerank and not by_paper(recipe):
        reward = recipe.load_reward()
        settings["reward"] = reward_identity(reward, rows, codec_for(recipe, reward.needs))
        settings["reward_units"] = recipe.reward_units
    return flatten(settings)
