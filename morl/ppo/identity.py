"""What a PPO run is made from, and whether that is sound."""

from morl.errors import MorlError
from morl.pipeline.defaults import as_begun
from morl.pipeline.inputs import ppo_rows, prompts_of, term_identity
from morl.policy.codec import Codec
from morl.ppo import limits
from morl.recipe.schema import Recipe
from morl.settings.training import PPO
from morl.storage.fingerprints import fingerprint
from morl.train.folders import StageFolder


def settled(recipe: Recipe) -> Recipe:
    """The recipe with a `ppo` section and its seed."""
    ppo = recipe.ppo or PPO()
    return as_begun(recipe.seeded(ppo).model_copy(update={"ppo": ppo}), "ppo", recipe.output_dir / "ppo", _folder)


def folder(recipe: Recipe) -> StageFolder:
    return _folder(settled(recipe))


def _folder(recipe: Recipe) -> StageFolder:
    ppo = recipe.ppo or PPO()
    adaptive = limits.adaptive(recipe)
    # These change no weights, or are recorded only where they take effect.
    aside = dict.fromkeys(["steps", "seed", "audit", "watch"]) | {
        "limit_rate": ppo.limit_rate if adaptive else None,
        "momentum": None if ppo.momentum == 0.9 else ppo.momentum,
        "held_out": ppo.held_out or None,
    }
    settings = {
        "seed": recipe.seed,
        "data": {"prompts": prompts_of(recipe), "dev": recipe.data.dev},
        "sft" if recipe.sft or recipe.self_training else "policy.model": fingerprint(recipe.ppo_start),
        "policy": recipe.policy.options,
        "reward": {name: term_identity(spec, name in adaptive) for name, spec in recipe.reward.items()},
        "reward_units": None if recipe.reward_units == "published" else recipe.reward_units,
        "ppo": dict(ppo) | aside,
    }
    return StageFolder(recipe.output_dir / "ppo", settings, ppo.steps, may_stop=ppo.watch)


def check(recipe: Recipe) -> None:
    if not any(spec.strength for spec in recipe.reward.values()):
        raise MorlError("ppo needs a reward with at least one term whose weight is not 0")
    ppo_rows(recipe, Codec(recipe.policy.model, **recipe.policy.options))
