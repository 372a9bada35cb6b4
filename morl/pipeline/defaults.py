"""Work that is begun keeps the defaults that it began with."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from morl.recipe.schema import Recipe
from morl.train.folders import StageFolder

# (section, the last version of `stage.json` to have them, what it means by settings that the recipe leaves out)
FORMER: list[tuple[str, int, dict[str, Any]]] = [
    ("ppo", 1, {"group_size": 1, "limit_rate": 0.0, "momentum": 0.9}),
    ("rerank", 2, {"fluency": True}),
]


def as_begun(recipe: Recipe, name: str, path: Path, folder: Callable[[Recipe], StageFolder]) -> Recipe:
    """The recipe with one section's former defaults, if the work at `path` was made with those."""
    section, version = getattr(recipe, name), StageFolder(path, {}).version
    former = {key: value for of, last, some in FORMER if of == name and version <= last for key, value in some.items()}
    if not (section and former):
        return recipe
    unset = {key: value for key, value in former.items() if key not in section.model_fields_set}
    as_it_was = recipe.model_copy(update={name: section.model_copy(update=unset)})
    return recipe if folder(as_it_was).changes() else as_it_was
