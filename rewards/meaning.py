"""Metrics of whether a completion says what its source or references say."""

from typing import Any, Literal

import numpy as np

from rewards.checkpoint import Checkpoint
from rewards.errors import RewardError
from rewards.fluency import LOG_LIKELIHOOD_BOUNDS
from rewards.metric import Against, Metric, Pair, best_match

# Forward goes from the source or reference to the completion.
Direction = Literal["forward", "backward", "both"]


def similarity(
    model: str = "sentence-transformers/all-MiniLM-L6-v2",
    against: Against = "sources",
    **runtime: Any,
) -> Metric:
    """Cosine of sentence embeddings."""
    checkpoint = Checkpoint(model, **runtime)

    def score(pairs: list[Pair]) -> np.ndarray:
        from rewards.neural.embeddings import cosines

        return cosines(checkpoint, pairs)

    return best_match(against, score, bounds=(-1, 1), model=model, verify=lambda: checkpoint.config)


def bartscore(
    model: str = "facebook/bart-large-cnn",
    against: Against = "sources",
    direction: Direction = "forward",
    **runtime: Any,
) -> Metric:
    """BARTScore: mean token log-likelihood of the completion given the source, or the reverse."""
    checkpoint = Checkpoint(model, **runtime)

    def verify() -> None:
        if not checkpoint.config.is_encoder_decoder:
            raise RewardError(f"{model} is not an encoder-decoder model, such as BART")

    def score(pairs: list[Pair]) -> np.ndarray:
        from rewards.neural.likelihood import conditional

        verify()
        return conditional(checkpoint, _directed(pairs, direction)).reshape(-1, len(pairs)).mean(0)

    return best_match(against, score, bounds=LOG_LIKELIHOOD_BOUNDS, model=model, verify=verify)


def _directed(pairs: list[Pair], direction: Direction) -> list[Pair]:
    backward = [(second, first) for first, second in pairs]
    return {"forward": pairs, "backward": backward, "both": pairs + backward}[direction]
