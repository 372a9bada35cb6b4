"""Sample from the policy, and score what it wrote."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from morl.data import Example, as_batch
from morl.policy import Policy
from morl.policy.codec import Pair
from morl.policy.decoding import Completion, Seed
from morl.recipe.sections import Decoding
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


def roll_out(
    policy: Policy, reward: Reward, examples: Sequence[Example], decoding: Decoding, seeds: Sequence[Seed] | None = None
) -> list[Rollout]:
    requests = [policy.codec.request(example, decoding.max_new_tokens) for example in examples]
    with policy.network.cast_once():
        completions = policy.complete(requests, decoding, seeds)
    texts = [policy.codec.text(completion.tokens) for completion in completions]
    written = {
        "completions": texts,
        "completion_ids": [list(completion.tokens) for completion in completions],
        "prompts": [policy.codec.prompt_text(example) for example in examples],
    }
    scores = reward.score(**as_batch(examples) | written)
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


def penalised_scores(rollouts: Sequence[Rollout], penalty: float) -> list[float]:
    """Each total, less `penalty` if it was cut off.

    An empty output goes `penalty` below the worst real one, whatever the metrics made of it: a user's function may
    love it, and a perplexity in the thousands would drown the rest of the batch.
    """
    scores = [rollout.total - penalty * (not rollout.completion.finished) for rollout in rollouts]
    real = [score for score, rollout in zip(scores, rollouts, strict=True) if rollout.text]
    floor = min(real or scores) - penalty
    return [score if rollout.text else floor for score, rollout in zip(scores, rollouts, strict=True)]


def describe(rollouts: Sequence[Rollout], scores: Sequence[float], prefix: str = "") -> dict[str, float]:
    """Means to log."""
    columns = {
        "reward": scores,
        **{f"metrics/{name}": [rollout.metrics[name] for rollout in rollouts] for name in rollouts[0].metrics},
        "length": [len(rollout.completion.tokens) for rollout in rollouts],
        "edit_rate": [Levenshtein.normalized_distance(r.source.split(), r.text.split()) for r in rollouts],
        "cut_off": [not rollout.completion.finished for rollout in rollouts],
        "empty": [not rollout.text for rollout in rollouts],
    }
    return {prefix + name: fmean(values) for name, values in columns.items()}
