"""A recipe's policy and reward, outside training."""

from collections.abc import Collection

from morl.errors import MorlError
from morl.policy.codec import Codec
from morl.policy.source import PolicySource
from morl.ppo.calibration import StartStatistics
from morl.ppo.job import PPOJob
from morl.recipe.schema import Recipe
from morl.settings.training import PPO
from rewards import Reward


def source_of(recipe: Recipe, model: str | None = None) -> PolicySource:
    """`policy.model`, or another model with the recipe's template."""
    return PolicySource(model or recipe.policy.model, **recipe.policy.options)


def codec_for(recipe: Recipe, needs: Collection[str]) -> Codec | None:
    """The policy's, if a metric reads what only a codec can give. The default policy's prompt is the source."""
    needed = "completion_ids" in needs or ("prompts" in needs and "policy" in recipe.model_fields_set)
    return source_of(recipe).codec if needed else None


def ppo_job(recipe: Recipe) -> PPOJob:
    if not (prompts := recipe.data.prompts or recipe.data.train):
        raise MorlError("ppo and its reward need inputs: set data.prompts or data.train")
    if not recipe.reward:
        raise MorlError("ppo needs a reward section")
    settings, metrics = recipe.ppo or PPO(), recipe.evaluate.metrics if recipe.evaluate else {}
    return PPOJob(
        source_of(recipe, recipe.ppo_start),
        recipe.load_reward(),
        prompts,
        recipe.data.dev,
        settings,
        recipe.runtime.seeded(settings),
        recipe.output_dir / "ppo",
        {name: metrics[name].load() for name in settings.held_out},
        recipe.data.train if settings.sft_coef else None,
    )


def start_statistics(recipe: Recipe, needs_policy: bool = False) -> StartStatistics:
    """Of the rows and the policy that PPO would start with."""
    job = ppo_job(recipe)
    return job.statistics(codec_for(recipe, job.reward.needs), needs_policy or "sft" in job.reward.anchors)


def reward_of(recipe: Recipe) -> Reward:
    """With numbers for its relative limits and its units."""
    return start_statistics(recipe).calibrated() if recipe.needs_calibration else recipe.load_reward()
