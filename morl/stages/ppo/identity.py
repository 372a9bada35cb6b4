"""What a PPO run is made from, and whether that is sound."""

from morl.errors import MorlError
from morl.policy.codec import Codec
from morl.recipe.schema import PPO, Recipe
from morl.scoring import limits
from morl.scoring.inputs import ppo_rows, prompts_of, term_identity
from morl.training.folders import StageFolder, fingerprint

# What a version 1 `stage.json` means by a setting that the recipe leaves out.
DEFAULTS_OF_VERSION_1 = {"group_size": 1, "limit_rate": 0.0, "momentum": 0.9}


def settled(recipe: Recipe) -> Recipe:
    """The recipe with a `ppo` section and its seed. A folder keeps the defaults that it was started under."""
    ppo = recipe.ppo or PPO()
    recipe = recipe.seeded(ppo).model_copy(update={"ppo": ppo})
    if StageFolder(recipe.output_dir / "ppo", {}).version == 1:
        unset = {key: value for key, value in DEFAULTS_OF_VERSION_1.items() if key not in ppo.model_fields_set}
        as_it_was = recipe.model_copy(update={"ppo": ppo.model_copy(update=unset)})
        return recipe if _folder(as_it_was).changes() else as_it_was
    return recipe


def resolved(recipe: Recipe) -> Recipe:
    """The recipe with the settings that its `ppo` section really has."""
    old = recipe.ppo and StageFolder(recipe.output_dir / "ppo", {}).version == 1
    return recipe.model_copy(update={"ppo": settled(recipe).ppo}) if old else recipe


def folder(recipe: Recipe) -> StageFolder:
    return _folder(settled(recipe))


def _folder(recipe: Recipe) -> StageFolder:
    ppo = recipe.ppo or PPO()
    adaptive = limits.adaptive(recipe)
    # These change no weights, or are recorded only where they take effect.
    aside = dict.fromkeys(["steps", "seed", "audit", "watch"]) | {
        "limit_rate": ppo.limit_rate if adaptive else None,
        "momentum": None if ppo.momentum == DEFAULTS_OF_VERSION_1["momentum"] else ppo.momentum,
        "average": ppo.average or None,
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
