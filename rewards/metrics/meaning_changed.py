"""Whether a rewrite changed the meaning: the verdict that comparisons report, and that PPO's watch follows."""

import os
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from rewards.checkpoint import Checkpoint
from rewards.coverage import Coverage
from rewards.errors import RewardError
from rewards.metric import Metric
from rewards.metrics.faithfulness import DEFAULT_MODEL, faithfulness

SECOND_MODEL = "cross-encoder/nli-deberta-v3-small"
"""Judges a policy that was trained under `faithfulness`, and may have learnt the first model's blind spots."""
BY_DESIGN = 0.8
"""If the references change the meaning of this share of rows, that is the task, as in reversing a sentiment."""


def meaning_changed(
    model: str = DEFAULT_MODEL,
    label: str | int = "entailment",
    language: Literal["english", "any"] = "english",
    **runtime: Any,
) -> Metric:
    """1 if the completion's faithfulness is under 0.5, so that its mean is the share of changed meanings."""
    kept = replace(faithfulness(model, label, language, **runtime), name="faithfulness")
    kept.coverage = Coverage(Checkpoint(model, trust_remote_code=runtime.get("trust_remote_code", False)))

    def measure(batch: dict[str, Any]) -> np.ndarray:
        return np.array(kept(**batch)) < 0.5

    def verify() -> None:
        _require_reachable(model)
        if kept.verify:
            kept.verify()

    return replace(kept, measure=measure, verify=verify, higher_is_better=False, binary=True, coverage=None)


def _require_reachable(model: str) -> None:
    """This metric is used unasked, so with no network it must not spend half a minute on the hub's retries."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    if (
        model not in (DEFAULT_MODEL, SECOND_MODEL)
        or os.path.isdir(model)
        or try_to_load_from_cache(model, "config.json")
    ):
        return
    try:
        get_hf_file_metadata(hf_hub_url(model, "config.json"), timeout=5)
    except Exception as error:
        raise RewardError(f"{model} is not downloaded, and the hub cannot be reached") from error


def judge_model(choice: str, trained_under_faithfulness: bool) -> str | None:
    """The model that a `meaning_judge` setting stands for."""
    usual = SECOND_MODEL if trained_under_faithfulness else DEFAULT_MODEL
    return {"auto": usual, "none": None}.get(choice, choice)
