"""Sample from the policy, and measure what it wrote."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from morl.data import Example
from morl.policy import Policy
from morl.policy.codec import Pair
from morl.policy.decoding import Completion, Seed
from morl.policy.scoring import measure_texts
from morl.settings.sections import Decoding
from morl.train import processes
from rewards import Reward
from rewards.reward import OF_SOURCE

Values = dict[str, list[float]]
"""For each term, its metric's value on each row."""


@dataclass
class Rollout:
    """One output of the policy. Its completion covers the sampled tokens, EOS included."""

    source: str
    text: str
    pair: Pair
    completion: Completion
    metrics: dict[str, float]
    """Each term's metric, in its own units."""


def roll_out(
    policy: Policy, reward: Reward, examples: Sequence[Example], decoding: Decoding, seeds: Sequence[Seed] | None = None
) -> list[Rollout]:
    """An output for each example: sampled from its seed, or without seeds, greedy. The processes share the work."""

    def share(rows: list[int]) -> list[Rollout]:
        mine = [examples[row] for row in rows]
        requests = [policy.codec.request(example, decoding.max_new_tokens) for example in mine]
        # Greedy outputs choose the policy to export, so they must be the ones that the export will write.
        with policy.network.cast_once() if seeds else policy.network.in_fp32():
            completions = policy.complete(requests, decoding, [seeds[row] for row in rows] if seeds else None)
        texts = [policy.codec.text(completion.tokens) for completion in completions]
        values = measure_texts(reward, policy.codec, mine, texts, [completion.tokens for completion in completions])
        return [
            Rollout(
                source=mine[row].source,
                text=texts[row],
                pair=Pair(requests[row].prompt, tuple(completion.tokens), tuple(completion.shortlists)),
                completion=completion,
                metrics={name: column[row] for name, column in values.items()},
            )
            for row, completion in enumerate(completions)
        ]

    return processes.sharded(share, range(len(examples)))


def values_of(rollouts: Sequence[Rollout]) -> Values:
    return {name: [rollout.metrics[name] for rollout in rollouts] for name in rollouts[0].metrics}


def real_values(rollouts: Sequence[Rollout]) -> Values:
    """Without the empty outputs, unless all are. One has its metrics' worst values, which would swamp any mean."""
    return values_of([rollout for rollout in rollouts if rollout.text] or rollouts)


def penalised_scores(
    rollouts: Sequence[Rollout], reward: Reward, penalty: float, multipliers: Mapping[str, float] | None = None
) -> list[float]:
    """Each output's reward, less `penalty` if it was cut off.

    An empty output goes `penalty` below the worst real one, whatever the metrics made of it: a user's function may
    love it, and a perplexity in the thousands would drown the rest of the batch.
    """
    totals = reward.combine(values_of(rollouts), multipliers).total
    scores = [total - penalty * (not one.completion.finished) for total, one in zip(totals, rollouts, strict=True)]
    real = [score for score, rollout in zip(scores, rollouts, strict=True) if rollout.text]
    floor = min(real or scores) - penalty
    return [score if rollout.text else floor for score, rollout in zip(scores, rollouts, strict=True)]


def describe(rollouts: Sequence[Rollout], scores: Sequence[float]) -> dict[str, float]:
    """Means to log."""
    columns = {
        "reward": scores,
        **{f"metrics/{name}": values for name, values in values_of(rollouts).items() if not name.endswith(OF_SOURCE)},
        "length": [len(rollout.completion.tokens) for rollout in rollouts],
        "edit_rate": [Levenshtein.normalized_distance(r.source.split(), r.text.split()) for r in rollouts],
        "cut_off": [not rollout.completion.finished for rollout in rollouts],
        "empty": [not rollout.text for rollout in rollouts],
    }
    return {name: fmean(values) for name, values in columns.items()}
