"""Supervised fine-tuning: an optional stage of copying unpaired text, then pairs."""

from collections.abc import Sequence
from dataclasses import replace

from morl import data
from morl.data import Example
from morl.errors import MorlError
from morl.policy import Policy, template
from morl.policy.codec import Codec, Pair
from morl.policy.learning import imitate
from morl.recipe.schema import SFT, Recipe
from morl.stages.inputs import fitting
from morl.training import processes
from morl.training.engine import reseed
from morl.training.folders import StageFolder, fingerprint


def folder(recipe: Recipe) -> StageFolder:
    sft = recipe.sft or SFT()
    settings = {
        "seed": recipe.seeded(sft).seed,
        "data.train": recipe.data.train,
        "policy": {"model": fingerprint(recipe.policy.model), **recipe.policy.options},
        "sft": dict(sft) | {"seed": None},
    }
    return StageFolder(recipe.output_dir / "sft", settings)


def check(recipe: Recipe) -> None:
    _read(recipe, Codec(recipe.policy.model, **recipe.policy.options))


def run(recipe: Recipe, overwrite: bool = False) -> None:
    settings, stage = recipe.sft or SFT(), folder(recipe)
    if not processes.on_main(lambda: stage.claim(overwrite)):
        return
    recipe = recipe.seeded(settings)
    reseed(recipe.seed)
    policy = Policy.load(recipe.policy.model, **recipe.policy.options)
    policy.choose_trainable(settings, settings.lora)
    phases = [(_pairs(policy, examples), epochs) for examples, epochs in _read(recipe, policy.codec)]
    imitate(policy, phases, settings, stage, recipe)


def _read(recipe: Recipe, codec: Codec) -> list[tuple[list[Example], int]]:
    if recipe.data.train is None:
        raise MorlError("sft needs data.train: a file of pairs")
    settings, needs = recipe.sft or SFT(), template.columns(codec.template)
    phases = [(data.read(recipe.data.train, pairs=True, needs=needs), settings.epochs)]
    if settings.copy_data:
        texts = data.read(settings.copy_data, needs=needs)
        phases.insert(0, ([replace(text, references=(text.source,)) for text in texts], settings.copy_epochs))
    return phases


def _pairs(policy: Policy, examples: Sequence[Example]) -> list[Pair]:
    """One for each reference."""
    codec = policy.codec
    rows = (
        (example, (example, Pair(codec.prompt(example), codec.completion(reference))))
        for example in examples
        for reference in example.references
    )
    kept = fitting(rows, lambda row: len(row[1].completion) <= codec.room(row[1].prompt), codec.window)
    policy.remember(example for example, _ in kept)
    codec.provenance.longest_target = max(codec.provenance.longest_target, *(len(pair.completion) for _, pair in kept))
    return [pair for _, pair in kept]
