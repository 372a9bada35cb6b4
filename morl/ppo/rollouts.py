"""Sample from the policy, and score what it wrote."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from morl.data import Example
from morl.policy import Policy
from morl.policy.codec import Codec, Pair
from morl.policy.decoding import Completion, Seed
from morl.policy.scoring import batch_of
from morl.recipe.schema import Recipe
from morl.settings.sections import Decoding
from rewards import Reward


@dataclass
class Rollout:
    """One output and all that PPO needs of it. Its token lists cover the sampled tokens, EOS included."""

    source: str
    text: str
    pair: Pair
    completion: Completion
    total: float
    """The reward's value for the text."""
    metrics: dict[str, float]
    reference_logprobs: list[float] = field(default_factory=list)


def codec_for(recipe: Recipe, needs: Collection[str]) -> Codec | None:
    """The policy's, if a metric reads what only a codec can give. The default policy's prompt is the source."""
    needed = "completion_ids" in needs or ("prompts" in needs and "policy" in recipe.model_fields_set)
    return Codec(recipe.policy.model, **recipe.policy.options) if needed else None


def roll_out(
    policy: Policy, reward: Reward, examples: Sequence[Example], decoding: Decoding, seeds: Sequence[Seed] | None = None
) -> list[Rollout]:
    requests = [policy.codec.request(example, decoding.max_new_tokens) for example in examples]
    with policy.network.cast_once():
        completions = policy.complete(requests, decoding, seeds)
    texts = [policy.codec.text(completion.tokens) for completion in completions]
    ids = {"completion_ids": [list(completion.tokens) for completion in completions]}
    scores = reward.score(**batch_of(policy.codec, examples, texts) | ids)
    return [
        Rollout(
            source=examples[row].source,
            text=texts[row],
            pair=Pair(requests[row].prompt, tuple(completion.tokens)),
            completion=completion,
            total=scores.total[row],
            metrics={name: values[row] for name, values in scores.values.items()},
        )
        for row, completion in enumerate(completions)
    ]


def columns_of(rollouts: Sequence[Rollout]) -> dict[str, list[float]]:
    return {name: [rollout.metrics[name] for rollout in rollouts] for name in rollouts[0].metrics}


def repriced(rollouts: Sequence[Rollout], reward: Reward) -> list[Rollout]:
    """With their totals under other weights."""
    totals = reward.combine(columns_of(rollouts)).total
    return [replace(rollout, total=total) for rollout, total in zip(rollouts, totals, strict=True)]


def penalised_scores(rollouts: Sequence[Rollout], penalty: float) -> list[float]:
    """Each total, less `penalty` if it was cut off.

    An empty output goes `penalty` below the worst real one, whatever the metrics made of it: a user's function may
    love it, and a perplexity in the thousands would drown the rest of the batch.
    """
    scores = [rollout.total - penalty * (not rollout.completion.finished) for rollout in rollouts]
    real = [score for score, rollout in zip(scores, rollouts, strict=True) if rollout.text]
    floor = min(real or scores) - penalty
    return [score if rollout.text else floor for score, rollout in zip(scores, rollouts, strict=True)]


def describe(rollouts: Sequence[Rollout], scores: Sequence[float]) -> dict[str, float]:
    """Means to log."""
    columns = {
        "reward": scores,
        **{f"metrics/{name}": values for name, values in columns_of(rollouts).items()},
        "length": [len(rollout.completion.tokens) for rollout in rollouts],
        "edit_rate": [Levenshtein.normalized_distance(r.source.split(), r.text.split()) for r in rollouts],
        "cut_off": [not rollout.completion.finished for rollout in rollouts],
        "empty": [not rollout.text for rollout in rollouts],
    }
    return {name: fmean(values) for name, values in columns.items()}
