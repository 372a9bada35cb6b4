"""Supervised fine-tuning: optional stages on unpaired text, then pairs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from morl import data
from morl.data import Example
from morl.data.example import metric_inputs
from morl.errors import MorlError
from morl.methods import augmenting
from morl.pipeline.inputs import fitting, term_identity
from morl.policy import Policy, template
from morl.policy.codec import Codec, Pair
from morl.ppo import objectives
from morl.ppo.rollouts import penalised_scores, roll_out
from morl.recipe.schema import Recipe
from morl.settings.sections import Decoding
from morl.settings.terms import TermSpec
from morl.settings.training import SFT
from morl.storage.fingerprints import fingerprint
from morl.train import processes
from morl.train.engine import reseed
from morl.train.folders import StageFolder
from morl.train.learning import Lesson, imitate
from rewards import Reward
from rewards.errors import suggest


def folder(recipe: Recipe) -> StageFolder:
    sft = recipe.sft or SFT()
    settings = {
        "seed": recipe.seeded(sft).seed,
        "data.train": recipe.data.train,
        "policy": {"model": fingerprint(recipe.policy.model), **recipe.policy.options},
        "sft": dict(sft) | {"seed": None},
        "reward": {name: term_identity(spec) for name, spec in reward_terms(recipe).items()},
    }
    return StageFolder(recipe.output_dir / "sft", settings)


def reward_terms(recipe: Recipe) -> dict[str, TermSpec]:
    """Those in the loss."""
    if not (recipe.sft and recipe.sft.reward_loss):
        return {}
    weighted = [name for name, spec in recipe.reward.items() if spec.strength and not spec.is_limit]
    if not (names := recipe.sft.reward_loss.terms or weighted):
        raise MorlError("sft.reward_loss needs a reward section with a weighted term")
    if len(names) > 1 and recipe.reward_units == "spread":
        raise MorlError(
            "sft.reward_loss.terms: name one term. Spread units are measured after SFT, so cannot weigh more"
        )
    for name in names:
        if name not in recipe.reward or recipe.reward[name].anchors:
            raise MorlError(
                f"sft.reward_loss.terms: {name!r} must be a term with no relative limit.{suggest(name, weighted)}"
            )
    return {name: recipe.reward[name] for name in names}


def check(recipe: Recipe) -> None:
    if recipe.data.train is None:
        raise MorlError("sft needs data.train: a file of pairs")
    check_settings(recipe)


def check_settings(recipe: Recipe) -> None:
    settings, codec = recipe.sft or SFT(), Codec(recipe.policy.model, **recipe.policy.options)
    _phases(recipe, codec)
    rates = [
        name for name, value in codec.config.to_dict().items() if "drop" in name and isinstance(value, int | float)
    ]
    for name in (settings.dropout or {}).keys() - rates:
        raise MorlError(f"sft.dropout.{name}: the rates of {recipe.policy.model} are {', '.join(rates)}")
    if settings.reverse and not set(settings.reverse) & set(template.columns(codec.template)):
        raise MorlError(
            f"sft.reverse: policy.template must name {' or '.join(settings.reverse)}, to tell the directions apart"
        )
    if settings.augment:
        augmenting.check(settings.augment)


def run(recipe: Recipe, overwrite: bool = False) -> None:
    stage = folder(recipe)
    if processes.on_main(lambda: stage.claim(overwrite)):
        train(recipe, stage)


def train(
    recipe: Recipe, stage: StageFolder, more: Sequence[Example] = (), save: Callable[[Path], None] = lambda _: None
) -> None:
    """Fine-tune on the recipe's pairs and `more`. `save` adds files to the export."""
    settings = recipe.sft or SFT()
    recipe = recipe.seeded(settings)
    reseed(recipe.seed)
    policy = Policy.load(recipe.policy.model, **recipe.policy.options, config=settings.dropout)
    policy.choose_trainable(settings, settings.lora)
    *unpaired, (pairs, epochs) = _phases(recipe, policy.codec)
    if settings.reverse:
        pairs, more = ([*rows, *augmenting.reversed_pairs(rows, settings.reverse)] for rows in (pairs, more))
    if augment := settings.augment:
        pairs += processes.on_main(lambda: augmenting.augmented(pairs, augment, recipe.seed))
    sources: dict[tuple[int, ...], Example] = {}
    phases = [(_lessons(policy, rows, settings, {}), passes) for rows, passes in unpaired]
    phases.append((_lessons(policy, [*pairs, *more], settings, sources), epochs))
    practice = _practice(recipe, policy, sources) if settings.reward_loss else None
    imitate(policy, phases, settings, stage, recipe, practice, save)


def _phases(recipe: Recipe, codec: Codec) -> list[tuple[list[Example], int]]:
    """(examples, epochs). The last has the pairs."""
    settings, columns = recipe.sft or SFT(), template.columns(codec.template)
    phases = []
    if settings.copy_data:
        texts = data.read(settings.copy_data, needs=columns)
        phases.append(([replace(text, references=(text.source,)) for text in texts], settings.copy_epochs))
    if settings.noise_data:
        texts = data.read(settings.noise_data, needs=columns)
        phases.append((augmenting.noised_pairs(texts, recipe.seeded(settings).seed), 1))
    needs = {column for spec in reward_terms(recipe).values() for column in spec.load().needs}
    wanted = metric_inputs({"references", *needs, *columns, *(settings.reverse or ())})
    return [*phases, (data.read(recipe.data.train, **wanted) if recipe.data.train else [], settings.epochs)]


def _lessons(
    policy: Policy, examples: Sequence[Example], settings: SFT, sources: dict[tuple[int, ...], Example]
) -> list[Lesson]:
    """One for each reference. `sources` gains the example behind each prompt."""
    codec = policy.codec
    rows = (
        (example, (example, Pair(codec.prompt(example), codec.completion(reference))))
        for example in examples
        for reference in example.references
    )
    kept = fitting(rows, lambda row: len(row[1].completion) <= codec.room(row[1].prompt), codec.window)
    policy.remember(example for example, _ in kept)
    codec.provenance.longest_target = max(codec.provenance.longest_target, *(len(pair.completion) for _, pair in kept))
    sources.update((pair.prompt, example) for example, pair in kept)
    return [Lesson(pair, smoothing=settings.label_smoothing or 0.0) for _, pair in kept]


def _practice(
    recipe: Recipe, policy: Policy, sources: dict[tuple[int, ...], Example]
) -> Callable[[list[Lesson], int], list[Lesson]]:
    """Add to each batch a sample for each of its prompts, weighted by its normalised reward: REINFORCE."""
    assert recipe.sft and recipe.sft.reward_loss
    share, reward = recipe.sft.reward_loss.weight, Reward({n: spec.term() for n, spec in reward_terms(recipe).items()})

    def practice(batch: list[Lesson], step: int) -> list[Lesson]:
        rows = [
            (sources[one.pair.prompt], (recipe.seed, step, row))
            for row, one in enumerate(batch)
            if one.pair.prompt in sources
        ]
        if not rows:
            return batch
        rollouts = processes.sharded(
            lambda mine: roll_out(policy, reward, [row for row, _ in mine], Decoding(), [seed for _, seed in mine]),
            rows,
        )
        scores = torch.tensor(penalised_scores(rollouts, 1.0), dtype=torch.float64)
        advantages = objectives.whiten(scores, torch.ones_like(scores, dtype=torch.bool)).tolist()
        samples = [Lesson(one.pair, share * gain) for one, gain in zip(rollouts, advantages, strict=True) if gain]
        return [*(one._replace(weight=1 - share) for one in batch), *samples]

    return practice
