"""What the training stages ask of their inputs."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from morl.data import Example
from morl.errors import MorlError
from morl.recipe.schema import Recipe

T = TypeVar("T")
log = logging.getLogger(__name__)

# A metric may name these beside the data's own columns.
SUPPLIED = {"completions", "completion_ids", "prompts", "sources", "references"}


def fitting(rows: Iterable[tuple[Example, T]], fits: Callable[[T], bool], window: int) -> list[T]:
    """The items that a model can read whole. The others are counted and reported, never cut."""
    kept, left_out = [], []
    for example, item in rows:
        if fits(item):
            kept.append(item)
        else:
            left_out.append(example.origin)
    if not kept:
        raise MorlError(f"{left_out[0]}: this row and all the others are too long for the model's {window} tokens")
    if left_out:
        log.warning(
            f"{len(left_out)} of {len(kept) + len(left_out)} rows are too long for the model's {window} tokens "
            f"and are left out. The first is {left_out[0]}."
        )
    return kept


def metric_inputs(needs: set[str]) -> dict[str, Any]:
    """Arguments for `read` that demand the columns that metrics need."""
    return {"pairs": "references" in needs, "needs": sorted(needs - SUPPLIED)}


def policy_options(recipe: Recipe) -> dict[str, Any]:
    return recipe.policy.model_dump(exclude={"model"})
