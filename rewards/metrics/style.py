"""Metrics of whether a text has the wanted style."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from rewards.checkpoint import Checkpoint
from rewards.errors import RewardError, RowError, unknown
from rewards.metric import Batch, Metric
from rewards.sentences import sentences as split_sentences
from rewards.sentences import words

Output = Literal["logit", "probability", "accuracy"]

# Wider than trained models go, so that in practice only a blank completion meets a bound.
LOGIT_BOUNDS = (-50.0, 50.0)
REWARD_BOUNDS = (-100.0, 100.0)
_THIRDS = ("opening", "middle", "ending")


def classifier(
    model: str,
    label: str | int | None = None,
    label_column: str | None = None,
    output: Output = "logit",
    **runtime: Any,
) -> Metric:
    """A text classifier's logit, probability or accuracy for the wanted label."""
    checkpoint = Checkpoint(model, **runtime)

    def measure(batch: Batch) -> np.ndarray:
        from rewards.neural.heads import class_logits

        wanted = _wanted(batch, label, label_column, class_names(checkpoint))
        logits = class_logits(checkpoint, [(text,) for text in batch["completions"]])
        config = checkpoint.config
        independent = config.num_labels == 1 or config.problem_type == "multi_label_classification"
        return _read_out(logits, wanted, output, independent)

    def verify() -> None:
        names = class_names(checkpoint)
        if label is not None:
            label_index(label, names)

    bounds = LOGIT_BOUNDS if output == "logit" else (0, 1)
    needs = _needs(label, label_column)
    kind: dict[str, Any] = {"binary": output == "accuracy", "is_log": output == "logit"}
    return Metric(measure, needs, aspect="style", bounds=bounds, model=model, verify=verify, **kind)


def cloze(
    labels: Annotated[tuple[str, ...], Field(min_length=2)],
    label: str | None = None,
    label_column: str | None = None,
    model: str = "FacebookAI/roberta-large",
    template: str = "The following text is {mask}: {completion}",
    output: Literal["probability", "accuracy"] = "probability",
    **runtime: Any,
) -> Metric:
    """Style without training: how much a masked language model prefers the label to the other labels."""
    checkpoint = Checkpoint(model, **runtime)
    if template.count("{mask}") != 1 or template.count("{completion}") != 1:
        raise RewardError("the template must hold {mask} and {completion}, once each")
    if label is not None:
        label_index(label, labels)

    def measure(batch: Batch) -> np.ndarray:
        from rewards.neural.choices import mask_logits

        wanted = _wanted(batch, label, label_column, labels)
        return _read_out(mask_logits(checkpoint, batch["completions"], template, labels), wanted, output)

    def verify() -> None:
        from rewards.neural.choices import mask_tokens

        mask_tokens(checkpoint, template, labels)

    needs = _needs(label, label_column)
    return Metric(
        measure, needs, aspect="style", bounds=(0, 1), binary=output == "accuracy", model=model, verify=verify
    )


def reward_model(model: str, context: Literal["sources", "prompts", "none"] = "sources", **runtime: Any) -> Metric:
    """The score of a one-output model for the completion as an answer to its context."""
    checkpoint = Checkpoint(model, **runtime)
    columns = ["completions"] if context == "none" else [context, "completions"]

    def verify() -> None:
        if checkpoint.config.num_labels != 1:
            raise RewardError(f"{model} has {checkpoint.config.num_labels} outputs; use the classifier metric")

    def measure(batch: Batch) -> np.ndarray:
        from rewards.neural.heads import class_logits

        verify()
        items = list(zip(*(batch[column] for column in columns), strict=True))
        return class_logits(checkpoint, items, as_chat=context != "none" and bool(checkpoint.tokenizer.chat_template))

    return Metric(measure, set(columns), aspect="style", bounds=REWARD_BOUNDS, model=model, verify=verify, is_log=True)


def ranker(
    model: str, sentences: Literal["all", "opening", "middle", "ending"] | None = None, **runtime: Any
) -> Metric:
    """A ranker's score for the text, or its mean over the text's sentences or a third of them."""
    whole = reward_model(model, "none", **runtime)

    def measure(batch: Batch) -> list[float]:
        texts = [split_sentences(text) for text in batch["completions"]]
        scores = iter(whole(completions=[sentence for text in texts for sentence in text]))
        # Each score three times, so that any number of sentences has thirds.
        thirds = [np.repeat([next(scores) for _ in text], 3).reshape(3, -1).mean(1) for text in texts]
        return [row.mean() if sentences == "all" else row[_THIRDS.index(sentences)] for row in thirds]

    return replace(whole, measure=measure) if sentences else whole


def readability() -> Metric:
    """The Automated Readability Index: a school grade, from letters a word and words a sentence."""

    def grade(text: str) -> float:
        count, letters = len(words(text)), sum(map(str.isalnum, text))
        return 4.71 * letters / count + 0.5 * count / len(split_sentences(text)) - 21.43

    return Metric(
        lambda batch: list(map(grade, batch["completions"])), higher_is_better=False, bounds=(-25, 100), aspect="style"
    )


def class_names(checkpoint: Checkpoint) -> list[str]:
    return [str(name) for _, name in sorted(checkpoint.config.id2label.items())]


def label_index(label: object, names: Sequence[str]) -> int:
    """Find a label by its name, then ignoring case, then as a class number."""
    for spellings, wanted in (
        (list(names), str(label)),
        ([name.lower() for name in names], str(label).lower()),
        ([str(index) for index in range(len(names))], str(label)),
    ):
        if wanted in spellings:
            return spellings.index(wanted)
    raise RewardError(unknown("label", label, names))


def softmax(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def _needs(label: object, label_column: str | None) -> set[str]:
    if (label is None) == (label_column is None):
        raise RewardError("give either 'label' or 'label_column'")
    return {"completions", label_column or "completions"}


def _wanted(batch: Batch, label: object, column: str | None, names: Sequence[str]) -> list[int]:
    if column is None:
        return [label_index(label, names)] * len(batch["completions"])
    indices = []
    for row, value in enumerate(batch[column]):
        try:
            indices.append(label_index(value, names))
        except RewardError as error:
            raise RowError(f"column {column!r}: {error}", row) from None
    return indices


def _read_out(logits: np.ndarray, wanted: list[int], output: Output, independent: bool = False) -> np.ndarray:
    """`independent` classes each have a sigmoid of their own, in place of a shared softmax."""
    rows = np.arange(len(wanted))
    chosen = logits[rows, wanted]
    if output == "logit":
        return chosen
    if output == "accuracy":
        return chosen > 0 if independent else logits.argmax(1) == wanted
    return np.exp(-np.logaddexp(0, -chosen)) if independent else softmax(logits)[rows, wanted]
