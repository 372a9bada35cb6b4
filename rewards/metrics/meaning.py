"""Metrics of whether a completion says what its source or references say."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from rewards.checkpoint import Checkpoint
from rewards.errors import RewardError
from rewards.metric import Against, Metric, Pair, best_match, refuse_longer
from rewards.metrics.fluency import LOG_LIKELIHOOD_BOUNDS
from rewards.metrics.style import class_names, label_index, softmax

# Forward goes from the source or reference to the completion.
Direction = Literal["forward", "backward", "both"]

LONGEST_MATCHED = 100_000  # Characters. BERTScore holds a cosine for every pair of tokens.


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

    return best_match(against, score, aspect="meaning", bounds=(-1, 1), model=model, verify=lambda: checkpoint.config)


def bertscore(
    model: str = "FacebookAI/roberta-large",
    against: Against = "sources",
    output: Literal["f1", "precision", "recall"] = "f1",
    layer: NonNegativeInt | None = None,
    **runtime: Any,
) -> Metric:
    """BERTScore: each token's cosine with its best match in the other text. No IDF, no rescaling."""
    checkpoint = Checkpoint(model, **runtime)

    def chosen_layer() -> int:
        from rewards.neural.matching import choose_layer

        return choose_layer(checkpoint, layer)

    def score(pairs: list[Pair]) -> np.ndarray:
        refuse_longer(LONGEST_MATCHED, "characters", pairs)
        from rewards.neural.matching import precision_recall_f1

        return precision_recall_f1(checkpoint, pairs, chosen_layer())[:, ("precision", "recall", "f1").index(output)]

    return best_match(against, score, aspect="meaning", bounds=(0, 1), model=model, verify=chosen_layer)


def bartscore(
    model: str = "facebook/bart-large-cnn",
    against: Against = "sources",
    direction: Direction = "forward",
    **runtime: Any,
) -> Metric:
    """BARTScore: mean token log-likelihood of the completion given the source, or the reverse."""
    checkpoint = Checkpoint(model, **runtime)

    def verify() -> None:
        _require_encoder_decoder(checkpoint)

    def score(pairs: list[Pair]) -> np.ndarray:
        from rewards.neural.likelihood import conditional

        verify()
        return conditional(checkpoint, _directed(pairs, direction)).reshape(-1, len(pairs)).mean(0)

    return best_match(
        against, score, aspect="meaning", bounds=LOG_LIKELIHOOD_BOUNDS, model=model, verify=verify, is_log=True
    )


def entailment(
    model: str = "facebook/bart-large-mnli",
    against: Against = "sources",
    direction: Direction = "both",
    label: str | int = "entailment",
    **runtime: Any,
) -> Metric:
    """Probability that the source entails the completion, the reverse, or the lower of the two."""
    checkpoint = Checkpoint(model, **runtime)

    def entailed() -> int:
        return label_index(label, class_names(checkpoint))

    def score(pairs: list[Pair]) -> np.ndarray:
        from rewards.neural.heads import class_logits

        probabilities = softmax(class_logits(checkpoint, _directed(pairs, direction)))[:, entailed()]
        return probabilities.reshape(-1, len(pairs)).min(0)

    return best_match(against, score, aspect="meaning", bounds=(0, 1), model=model, verify=entailed)


def summary_match(
    model: str = "facebook/bart-large-cnn",
    against: Against = "sources",
    prefix: str = "",
    tokens: Annotated[int, Field(gt=0, le=1024)] = 64,
    scorer: str = "FacebookAI/roberta-large",
    **runtime: Any,
) -> Metric:
    """BERTScore between summaries of the two texts, which leave their styles behind."""
    checkpoint, match = Checkpoint(model, **runtime), bertscore(scorer, **runtime)

    def verify() -> None:
        match.check()
        _require_encoder_decoder(checkpoint)

    def score(pairs: list[Pair]) -> list[float]:
        from rewards.neural.summaries import summarise

        verify()
        summaries = summarise(checkpoint, [text for pair in pairs for text in pair], prefix, tokens)
        return match(sources=summaries[::2], completions=summaries[1::2])

    return best_match(
        against, score, aspect="meaning", bounds=(0, 1), model=model, other_models=(scorer,), verify=verify
    )


def _require_encoder_decoder(checkpoint: Checkpoint) -> None:
    if not checkpoint.config.is_encoder_decoder:
        raise RewardError(f"{checkpoint.name} is not an encoder-decoder model, such as BART")


def _directed(pairs: list[Pair], direction: Direction) -> list[Pair]:
    backward = [(second, first) for first, second in pairs]
    return {"forward": pairs, "backward": backward, "both": pairs + backward}[direction]
