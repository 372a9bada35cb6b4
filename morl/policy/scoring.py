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
    reward: Reward, codec: Codec | None, examples: Sequence[Example], texts: Sequence[str]
) -> dict[str, list[float]]:
    """Each term's metric on each text."""
    wants_ids = codec and any(not term.metric.kind for term in reward.terms.values())
    ids = {"completion_ids": [list(codec.completion(text)) for text in texts]} if codec and wants_ids else {}
    return reward.measure(**ids | batch_of(codec, examples, texts))


def score_texts(reward: Reward, codec: Codec | None, examples: Sequence[Example], texts: Sequence[str]) -> Scores:
    return reward.combine(measure_texts(reward, codec, examples, texts))
