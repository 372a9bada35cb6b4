"""Metrics of how natural a text is to a causal language model."""

from typing import Any, Literal

import numpy as np

from rewards.checkpoint import Checkpoint
from rewards.errors import RewardError, RowError, unknown
from rewards.metric import Batch, Metric, mean, median

DEFAULT_MODEL = "openai-community/gpt2"

# Uniform guessing over 50,000 tokens gives -10.8, or a perplexity of 50,000.
LOG_LIKELIHOOD_BOUNDS = (-20.0, 0.0)
WORST_PERPLEXITY = 1e6
# In nats: the whole of a paragraph. Unbounded, a blank would gain the most.
GAIN_BOUNDS = (-1000.0, 1000.0)


def perplexity(
    model: str = DEFAULT_MODEL,
    average: Literal["mean", "median", "tokens"] = "mean",
    start_token: bool = True,
    models: dict[str, str] | None = None,
    model_column: str | None = None,
    **runtime: Any,
) -> Metric:
    """Perplexity under a language model, or under one model for each style in a column."""
    if bool(models) != bool(model_column):
        raise RewardError("give both 'models', from style to model, and 'model_column', or neither")
    checkpoints = {style: Checkpoint(name, **runtime) for style, name in (models or {"": model}).items()}

    def measure(batch: Batch) -> np.ndarray:
        texts = [text if text.strip() else "" for text in batch["completions"]]
        styles = [str(style) for style in batch[model_column]] if model_column else [""] * len(texts)
        for row, style in enumerate(styles):
            if style not in checkpoints:
                raise RowError(unknown(str(model_column), style, checkpoints), row)
        sums, counts = np.zeros((2, len(texts)))
        for key, checkpoint in checkpoints.items():
            if rows := [row for row, style in enumerate(styles) if style == key]:
                sums[rows], counts[rows] = _score(checkpoint, [texts[row] for row in rows], start_token)
        values = np.exp(-_per_token(sums, counts, counts)).clip(max=WORST_PERPLEXITY)
        return np.stack([values, counts.clip(1)], axis=1)

    return Metric(
        measure,
        {"completions", model_column or "completions"},
        higher_is_better=False,
        aspect="fluency",
        pool={"mean": mean, "median": median, "tokens": _over_all_tokens}[average],
        model=None if models else model,
        other_models=tuple((models or {}).values()),
        verify=lambda: _verify(*checkpoints.values()),
    )


def log_likelihood(
    model: str = DEFAULT_MODEL,
    per: Literal["completion", "source", "shorter", "text", "gain"] = "completion",
    **runtime: Any,
) -> Metric:
    """Log-likelihood per token (its own, its source's or the fewer), per text, or as a gain over the source."""
    checkpoint = Checkpoint(model, **runtime)

    def measure(batch: Batch) -> np.ndarray:
        if per == "gain":
            # In one call, so that each distinct text is scored once and a copy gains exactly 0.
            after, before = _score(checkpoint, batch["completions"] + batch["sources"])[0].reshape(2, -1)
            return after - before
        sums, counts = _score(checkpoint, batch["completions"])
        if per == "text":
            return sums
        if per == "completion":
            return _per_token(sums, counts, counts)
        sources = checkpoint.encode(batch["sources"], add_special_tokens=False)["input_ids"]
        lengths = np.array([len(ids) for ids in sources])
        return _per_token(sums, counts, lengths if per == "source" else np.minimum(counts, lengths))

    needs = {"completions", "sources"} if per in ("source", "shorter", "gain") else {"completions"}
    bounds = {"text": (-1e6, 0.0), "gain": GAIN_BOUNDS}.get(per, LOG_LIKELIHOOD_BOUNDS)
    return Metric(
        measure, needs, bounds=bounds, model=model, verify=lambda: _verify(checkpoint), is_log=True, aspect="fluency"
    )


def _score(checkpoint: Checkpoint, texts: list[str], start_token: bool = True) -> tuple[np.ndarray, np.ndarray]:
    from rewards.neural.likelihood import causal

    _verify(checkpoint)
    return causal(checkpoint, texts, start_token)


def _over_all_tokens(statistics: np.ndarray) -> float:
    values, counts = statistics.T
    return float(np.exp(np.log(values) @ counts / counts.sum()))


def _per_token(sums: np.ndarray, counts: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """A text with no token to score gets the worst value."""
    means = np.where(counts > 0, sums / divisors.clip(1), -np.inf)
    return means.clip(*LOG_LIKELIHOOD_BOUNDS)


def _verify(*checkpoints: Checkpoint) -> None:
    """transformers would load BERT or BART as a causal model too, and score nonsense."""
    for checkpoint in checkpoints:
        config = checkpoint.config
        if config.is_encoder_decoder or any("MaskedLM" in name for name in config.architectures or []):
            raise RewardError(f"{checkpoint.name} is not a causal language model, such as GPT-2")
