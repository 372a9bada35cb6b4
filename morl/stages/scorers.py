"""The small models that a reward needs: style classifiers, and language models of a style."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

import rewards
from morl import data
from morl.data import Example
from morl.errors import MorlError, suggest
from morl.policy import Policy
from morl.policy.codec import Pair
from morl.policy.learning import Lesson, imitate
from morl.recipe.schema import Recipe, Scorer
from morl.recipe.terms import MetricSpec
from morl.stages.inputs import fitting
from morl.training import processes
from morl.training.engine import Engine, reseed
from morl.training.folders import StageFolder, fingerprint
from morl.training.pretrained import open_pretrained
from morl.training.supervised import Task, fit
from rewards.checkpoint import window_of

Labelled = tuple[list[int], int]


def path(recipe: Recipe, name: str) -> Path:
    return recipe.output_dir / "scorers" / name


def folder(recipe: Recipe, name: str) -> StageFolder:
    scorer = recipe.scorers[name]
    settings = dict(scorer) | {"model": fingerprint(scorer.model), "seed": None}
    return StageFolder(path(recipe, name), {"seed": recipe.seeded(scorer).seed, f"scorers.{name}": settings})


def behind(recipe: Recipe, metric: rewards.Metric) -> str | None:
    """The scorer of this recipe that a metric runs on, if any."""
    model = Path(metric.model).resolve() if metric.model else None
    return next((name for name in recipe.scorers if path(recipe, name).resolve() == model), None)


def check(recipe: Recipe, name: str) -> None:
    scorer = recipe.scorers[name]
    _read(name, scorer)
    config = open_pretrained(AutoConfig, scorer.model)
    if scorer.kind == "language_model" and config.is_encoder_decoder:
        raise MorlError(f"scorers.{name}.model: a language model must be decoder-only, and {scorer.model} is not")


def check_metric(recipe: Recipe, setting: str, spec: MetricSpec) -> None:
    """Check a metric, whose model may be a scorer that is yet to be trained."""
    metric = spec.load()
    name = behind(recipe, metric)
    if name is None:
        return metric.check()
    label = (spec.model_extra or {}).get("label")
    if recipe.scorers[name].kind == "classifier" and label is not None:
        _require_label(f"{setting}.label", str(label), _labels(_read(name, recipe.scorers[name])))


def run(recipe: Recipe, name: str, overwrite: bool = False) -> None:
    scorer, stage = recipe.scorers[name], folder(recipe, name)
    if processes.on_main(lambda: stage.claim(overwrite)):
        recipe = recipe.seeded(scorer)
        reseed(recipe.seed)
        train = _train_classifier if scorer.kind == "classifier" else _train_language_model
        train(_read(name, scorer), scorer, stage, recipe)


def _read(name: str, scorer: Scorer) -> list[Example]:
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
    policy.choose_trainable(scorer, None)
    codec = policy.codec
    texts = ((row, Pair((codec.bos,), codec.plain(row.source))) for row in rows if row.source)
    pairs = fitting(texts, lambda pair: pair.size <= codec.window, codec.window)
    imitate(policy, [([Lesson(pair) for pair in pairs], scorer.epochs)], scorer, stage, recipe)


def _train_classifier(rows: list[Example], scorer: Scorer, stage: StageFolder, recipe: Recipe) -> None:
    numbers = {label: number for number, label in enumerate(_labels(rows))}
    tokenizer = open_pretrained(AutoTokenizer, scorer.model)
    model = open_pretrained(
        AutoModelForSequenceClassification,
        scorer.model,
        dtype=torch.float32,
        label2id=numbers,
        id2label=dict(enumerate(numbers)),
        ignore_mismatched_sizes=True,
    )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(model.config.pad_token_id)
    model.config.pad_token_id = tokenizer.pad_token_id
    model.get_input_embeddings().requires_grad_(not scorer.freeze_embeddings)
    window = window_of(model.config, tokenizer, model)
    encoded = tokenizer([row.source for row in rows], split_special_tokens=True, verbose=False).input_ids
    labelled = ((row, (ids, numbers[_label(row)])) for row, ids in zip(rows, encoded, strict=True))
    items = fitting(labelled, lambda item: len(item[0]) <= window, window)

    def losses(module: nn.Module, batch: list[Labelled]) -> dict[str, Tensor]:
        inputs = tokenizer.pad({"input_ids": [ids for ids, _ in batch]}, padding_side="right", return_tensors="pt")
        logits = module(**inputs.to(processes.device())).logits.float()
        labels = torch.tensor([label for _, label in batch], device=logits.device)
        loss = nn.functional.cross_entropy(logits, labels, reduction="sum")
        return {"loss": loss, "accuracy": (logits.argmax(1) == labels).sum()}

    def save(target: Path) -> None:
        model.save_pretrained(target)
        tokenizer.save_pretrained(target)

    task = Task[Labelled](losses, targets=lambda _: 1, size=lambda item: len(item[0]), padded=True, save=save)
    fit(Engine(model, scorer, recipe), task, [(items, scorer.epochs)], scorer, stage, recipe)
