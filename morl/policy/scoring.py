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


def score_texts(reward: Reward, codec: Codec | None, examples: Sequence[Example], texts: Sequence[str]) -> Scores:
    ids = {"completion_ids": [list(codec.completion(text)) for text in texts]} if codec else {}
    return reward.score(**ids | batch_of(codec, examples, texts))
