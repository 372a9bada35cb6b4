"""The small models that a reward needs: classifiers, rankers, language models of a style, and channels."""

from dataclasses import replace
from pathlib import Path

from transformers import AutoConfig

import rewards
from morl import data
from morl.data import Example
from morl.errors import MorlError
from morl.methods import writing
from morl.pipeline.inputs import fitting
from morl.policy import Policy
from morl.policy.codec import Pair
from morl.policy.pretrained import open_pretrained
from morl.recipe.schema import Recipe
from morl.settings.terms import MetricSpec
from morl.settings.training import Scorer
from morl.storage.fingerprints import fingerprint, flatten
from morl.storage.writing import write_rows
from morl.train import heads, processes
from morl.train.cache import cached
from morl.train.engine import reseed
from morl.train.folders import StageFolder
from morl.train.learning import Lesson, imitate
from rewards.errors import suggest


def path(recipe: Recipe, name: str) -> Path:
    return recipe.output_dir / "scorers" / name


def folder(recipe: Recipe, name: str) -> StageFolder:
    scorer = recipe.scorers[name]
    settings = dict(scorer) | {"model": fingerprint(scorer.model), "seed": None}
    settings["lists"] = scorer.lists and writing.identity(scorer.lists)
    return StageFolder(path(recipe, name), {"seed": recipe.seeded(scorer).seed, f"scorers.{name}": settings})


def behind(recipe: Recipe, metric: rewards.Metric) -> list[str]:
    """The scorers of this recipe that a metric runs on."""
    models = {Path(model).resolve() for model in (metric.model, *metric.other_models) if model}
    return [name for name in recipe.scorers if path(recipe, name).resolve() in models]


def check(recipe: Recipe, name: str) -> None:
    scorer = recipe.scorers[name]
    _read(name, scorer)
    if scorer.lists:
        writing.check(scorer.lists)
    config = open_pretrained(AutoConfig, scorer.model)
    if scorer.kind == "language_model" and config.is_encoder_decoder:
        raise MorlError(f"scorers.{name}.model: a language model must be decoder-only, and {scorer.model} is not")
    if scorer.kind == "channel" and not config.is_encoder_decoder:
        raise MorlError(f"scorers.{name}.model: a channel must be an encoder-decoder, and {scorer.model} is not")


def check_metric(recipe: Recipe, setting: str, spec: MetricSpec) -> None:
    """Check a metric, whose model may be a scorer that is yet to be trained."""
    metric = spec.load()
    if not (names := behind(recipe, metric)):
        return metric.check()
    name = names[0]
    label = (spec.model_extra or {}).get("label")
    if recipe.scorers[name].kind == "classifier" and label is not None:
        _require_label(f"{setting}.label", str(label), _labels(_read(name, recipe.scorers[name])))


def run(recipe: Recipe, name: str, overwrite: bool = False) -> None:
    scorer, stage = recipe.scorers[name], folder(recipe, name)
    if processes.on_main(lambda: stage.claim(overwrite)):
        recipe = recipe.seeded(scorer)
        reseed(recipe.seed)
        rows = _read(name, scorer)
        if scorer.kind == "classifier":
            heads.train(rows, _labels(rows), scorer, stage, recipe)
        else:
            train = {"ranker": _train_ranker, "language_model": _train_language_model, "channel": _train_channel}
            train[scorer.kind](rows, scorer, stage, recipe)


def _read(name: str, scorer: Scorer) -> list[Example]:
    if scorer.kind == "ranker" and scorer.data and not scorer.lists:
        return data.read_ranked(scorer.data)
    if scorer.kind == "channel" and scorer.data:
        return data.read(scorer.data, pairs=True)
    if scorer.data:
        rows = data.read(scorer.data, needs=["label"] if scorer.kind == "classifier" or scorer.label else [])
    else:
        classes = (scorer.classes or {}).items()
        rows = [replace(row, columns={"label": label}) for label, texts in classes for row in data.read(texts)]
    if scorer.label is not None:
        _require_label(f"scorers.{name}.label", scorer.label, _labels(rows))
        return [row for row in rows if _label(row) == scorer.label]
    if scorer.kind == "classifier" and len(_labels(rows)) < 2:
        raise MorlError(f"scorers.{name}: a classifier needs two labels or more, and its data has only {_labels(rows)}")
    return rows


def _label(row: Example) -> str:
    if not (label := str(row.columns["label"]).strip()):
        raise MorlError(f"{row.origin}: the label is empty")
    return label


def _labels(rows: list[Example]) -> list[str]:
    return sorted(set(map(_label, rows)))


def _require_label(setting: str, label: str, labels: list[str]) -> None:
    if label not in labels:
        raise MorlError(f"{setting}: {label!r} is not among the data's labels, {labels}.{suggest(label, labels)}")


def _train_language_model(rows: list[Example], scorer: Scorer, stage: StageFolder, recipe: Recipe) -> None:
    policy = Policy.load(scorer.model)
    policy.choose_trainable(scorer, scorer.lora)
    codec = policy.codec
    texts = ((row, Pair((codec.bos,), codec.plain(row.source))) for row in rows if row.source)
    pairs = fitting(texts, lambda pair: pair.size <= codec.window, codec.window)
    imitate(policy, [([Lesson(pair) for pair in pairs], scorer.epochs)], scorer, stage, recipe)


def _train_channel(rows: list[Example], scorer: Scorer, stage: StageFolder, recipe: Recipe) -> None:
    policy = Policy.load(scorer.model, "{source}", "")  # `bartscore` gives it the bare text.
    policy.choose_trainable(scorer, scorer.lora)
    codec = policy.codec
    backwards = (
        (row, Pair(codec.prompt(Example(text)), codec.completion(row.source)))
        for row in rows
        for text in row.references
    )
    pairs = fitting(backwards, lambda pair: len(pair.completion) <= codec.room(pair.prompt), codec.window)
    imitate(policy, [([Lesson(pair) for pair in pairs], scorer.epochs)], scorer, stage, recipe)


def _train_ranker(rows: list[Example], scorer: Scorer, stage: StageFolder, recipe: Recipe) -> None:
    if not scorer.lists:
        return heads.train(rows, [], scorer, stage, recipe)
    # Kept, so that a stopped run resumes on the same lists.
    settings, cache = scorer.lists, recipe.output_dir / "cache"
    key = flatten({"data": scorer.data, "lists": writing.identity(settings)})
    lists, summary = cached(cache, key, lambda: list(writing.graded_lists(settings, rows, cache)))

    def save(target: Path) -> None:
        write_rows(target / "lists.jsonl", ({"ranked": texts} for texts in lists))
        (target / "lists.md").write_text(f"{summary}\n", encoding="utf-8")

    ranked = [
        Example(first, tuple(rest), origin=f"model-written list {n}") for n, (first, *rest) in enumerate(lists, 1)
    ]
    heads.train(ranked, [], scorer, stage, recipe, save)
