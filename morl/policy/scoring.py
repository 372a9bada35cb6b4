"""Give texts to a reward, with the columns that it gets in training."""

from collections.abc import Sequence
from typing import Any

from morl.data import Example, as_batch
from morl.policy.codec import Codec
from rewards import Reward, Scores


def batch_of(codec: Codec | None, examples: Sequence[Example], texts: Sequence[str]) -> dict[str, Any]:
    """What a metric is given, in training and out of it."""
    batch = as_batch(examples) | {"completions": list(texts)}
    if codec is None:
        return {"prompts": batch["sources"]} | batch
    return batch | {"prompts": [codec.prompt_text(example) for example in examples]}


def measure_texts(
    reward: Reward,
    codec: Codec | None,
    examples: Sequence[Example],
    texts: Sequence[str],
    sampled_ids: Sequence[Sequence[int]] = (),
) -> dict[str, list[float]]:
    """Each term's metric on each text."""
    batch = batch_of(codec, examples, texts)
    if codec and any(not term.metric.kind for term in reward.terms.values()):  # Only users' functions read ids.
        batch["completion_ids"] = [list(ids) for ids in sampled_ids or map(codec.completion, texts)]
        if any(term.gate for term in reward.terms.values()):
            batch["source_ids"] = [list(codec.completion(example.source)) for example in examples]
    return reward.measure(**batch)


def score_texts(reward: Reward, codec: Codec | None, examples: Sequence[Example], texts: Sequence[str]) -> Scores:
    return reward.combine(measure_texts(reward, codec, examples, texts))
