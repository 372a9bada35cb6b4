"""Which systems a recipe compares, and what is known of them without running a model."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from morl import data
from morl.data import Example
from morl.errors import MorlError
from morl.evaluate.results import INPUT, REFERENCE
from morl.recipe.schema import Recipe
from morl.settings.evaluation import Evaluate, PromptedModel
from morl.storage.formats import LOG, MANIFEST
from rewards.errors import suggest


@dataclass(frozen=True)
class Search:
    """A recipe's `prompt` and `rerank`: the first candidate, or if it is `ranked`, the best."""

    recipe: Recipe
    ranked: bool

    def __str__(self) -> str:
        recipe = self.recipe
        model = recipe.searched_model + (", prompted" if recipe.prompt else "")
        return f"{model}, best of {recipe.rerank.candidates}" if self.ranked and recipe.rerank else model


Origin = str | PromptedModel | Search
"""Where one run's outputs come from: a file, a policy's folder or hub name, an endpoint, or a search."""

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
# Hub names have dots too, as in Qwen2.5-0.5B, but do not end in a dot and letters alone.
_FILE_NAME = re.compile(r".*\.[a-z]+")


def settings_of(recipe: Recipe) -> Evaluate:
    return recipe.evaluate or Evaluate()


def own_policies(recipe: Recipe) -> dict[str, Path]:
    """This run's policies: those that are finished, and those that the recipe has yet to train."""
    folders = {"sft": (recipe.output_dir / "sft", recipe.has_sft_policy)}
    if recipe.self_training:
        folders["self_trained"] = Path(recipe.ppo_start), True
    folders["ppo"] = recipe.output_dir / "ppo", recipe.ppo is not None
    return {name: folder for name, (folder, planned) in folders.items() if planned or is_finished(folder)}


def final(recipe: Recipe) -> Origin:
    """What a recipe ends with."""
    trains = recipe.sft or recipe.self_training or recipe.ppo
    searches = not trains if recipe.prompt else recipe.rerank
    return Search(recipe, recipe.rerank is not None) if searches else recipe.last_policy


def is_finished(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def origins(recipe: Recipe, planned: bool = False) -> dict[str, list[Origin]]:
    """Each system's runs, in the order of the table. `planned` counts policies that are not trained yet."""
    systems: dict[str, list[Origin]] = {
        name: [str(folder)] for name, folder in own_policies(recipe).items() if planned or is_finished(folder)
    }
    ranked: dict[str, list[Origin]] = {"reranked": [Search(recipe, True)]} if recipe.rerank else {}
    if recipe.prompt:
        return {"prompted": [Search(recipe, False)], **ranked, **systems, **listed(recipe)}
    ready = planned or recipe.last_policy == recipe.policy.model or is_finished(Path(recipe.last_policy))
    return systems | (ranked if ready else {}) | listed(recipe)


def listed(recipe: Recipe) -> dict[str, list[Origin]]:
    """The systems of `evaluate.systems`."""
    systems: dict[str, list[Origin]] = {}
    for name, spec in settings_of(recipe).systems.items():
        if name in (INPUT, REFERENCE):
            raise MorlError(f"evaluate.systems.{name}: the table always has a row of that name. Choose another")
        runs = spec if isinstance(spec, list) else [spec]
        systems[name] = [
            str(Path(run).expanduser()) if isinstance(run, str) and run[:1] == "~" else run for run in runs
        ]
    return systems


def baseline(recipe: Recipe, systems: Sequence[str], examples: Sequence[Example]) -> str:
    chosen = settings_of(recipe).baseline
    if chosen is None:
        return "sft" if "sft" in systems else INPUT
    names = [INPUT, *systems, *[REFERENCE] * all(example.references for example in examples)]
    if chosen not in names:
        raise MorlError(f"evaluate.baseline: {chosen!r} is not one of {', '.join(names)}.{suggest(chosen, names)}")
    return chosen


def is_file(name: str, origin: str) -> bool:
    """Whether `origin` is a file of outputs, and not a policy. It is an error if it can be neither."""
    path = Path(origin)
    if path.exists():
        return not path.is_dir()
    if not _HUB_NAME.fullmatch(origin) or _FILE_NAME.fullmatch(origin) or Path(path.parts[0]).exists():
        raise MorlError(f"evaluate.systems.{name}: there is no file or folder {origin}")
    return False


def read_outputs(path: str, examples: Sequence[Example]) -> list[str]:
    """A file's outputs, which must line up with the test rows."""
    outputs = data.read_outputs(path)
    if len(outputs) != len(examples):
        raise MorlError(f"{path} has {len(outputs):,} outputs, but the test data has {len(examples):,} rows")
    try:
        theirs = [row.source for row in data.read(path, needs=["output"])]
    except MorlError:  # It has no sources to compare.
        return outputs
    ours = [example.source for example in examples]
    if theirs != ours and sorted(theirs) == sorted(ours):
        raise MorlError(f"{path} has the test data's sources in another order. Put its rows in the same order")
    return outputs


def read_log(folder: str) -> list[dict[str, Any]]:
    """The steps of the PPO run that made a policy, or none."""
    path = Path(folder, LOG)
    rows = []
    for line in path.read_bytes().splitlines() if path.is_file() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:  # A run that was killed may leave half a line.
            continue
    return [row for row in rows if isinstance(row, dict) and "step" in row]
