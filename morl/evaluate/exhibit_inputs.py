"""What an evaluation shows beside its systems: metrics against ratings and rankings, and style against style."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

import rewards
from morl import data
from morl.data import Example
from morl.data.example import evenly, groups
from morl.data.ratings import number
from morl.errors import MorlError
from morl.evaluate import exhibits, lineup
from morl.evaluate.results import Cell, Exhibit
from morl.policy.scoring import score_texts
from morl.ppo.rollouts import codec_for
from morl.recipe.schema import Recipe
from morl.settings.terms import MetricSpec

TEXTS_A_STYLE = 200
MOST_STYLES = 50


def wanted(recipe: Recipe) -> bool:
    settings = lineup.settings_of(recipe)
    return bool(settings.ratings or settings.rankings or settings.styles)


def read(recipe: Recipe) -> tuple[list[Example], list[Example], dict[str, list[str]]]:
    """The rated outputs, the ranked lists, and each style's texts."""
    settings = lineup.settings_of(recipe)
    rated = data.read(settings.ratings, needs=["output", "rating"]) if settings.ratings else []
    if rated and len({number(row, "rating") for row in rated}) < 2:
        raise MorlError(f"evaluate.ratings: {settings.ratings} has only one rating, so nothing can correlate with it")
    texts = data.read(settings.styles, needs=["label"]) if settings.styles else []
    styles = {
        name: evenly([texts[row].source for row in rows], TEXTS_A_STYLE)
        for name, rows in groups(texts, "label").items()
    }
    if len(styles) > MOST_STYLES:
        raise MorlError(f"evaluate.styles: there are {len(styles):,} labels, and there may be {MOST_STYLES}")
    return rated, data.read_ranked(settings.rankings) if settings.rankings else [], styles


def measure(recipe: Recipe, specs: Mapping[str, MetricSpec]) -> list[Exhibit]:
    (rated, ranked, styles), found = read(recipe), []
    draws = lineup.settings_of(recipe).resamples, recipe.seed
    if rated:
        values = _values(recipe, specs, rated, [str(row.columns["output"]) for row in rated])
        found.append(exhibits.correlations(values, [number(row, "rating") for row in rated], *draws))
    if ranked:
        lists = [(row.source, *row.references) for row in ranked]
        rows = [replace(row, references=()) for row, texts in zip(ranked, lists, strict=True) for _ in texts]
        alone = {name: spec for name, spec in specs.items() if "sources" not in spec.load().needs}
        found.append(
            exhibits.orderings(_values(recipe, alone, rows, [t for texts in lists for t in texts]), lists, *draws)
        )
    if styles:
        models = {k: v for spec in specs.values() if spec.metric == "perplexity" for k, v in _models(spec).items()}
        perplexities = {f"model of {style}": _perplexities(model, styles) for style, model in models.items()}
        found += [Exhibit("Median perplexity of each style's texts", list(styles), perplexities)] * bool(models)
        found += [exhibits.overlap(styles, n) for n in (1, 2)]
    return found


def _values(
    recipe: Recipe, specs: Mapping[str, MetricSpec], rows: Sequence[Example], texts: list[str]
) -> dict[str, list[float]]:
    """Of each metric that these rows have the columns for."""
    given = {*data.as_batch(rows), "completions", "prompts"}
    metrics = {name: metric for name, spec in specs.items() if (metric := spec.load()).needs <= given}
    reward = rewards.Reward(metrics) if metrics else None
    return score_texts(reward, codec_for(recipe, reward.needs), rows, texts).values if reward else {}


def _models(spec: MetricSpec) -> dict[str, str]:
    return (spec.model_extra or {}).get("models") or {}


def _perplexities(model: str, styles: Mapping[str, list[str]]) -> list[Cell]:
    metric = rewards.load("perplexity", model=model)
    return [Cell(median(metric(completions=texts))) for texts in styles.values()]
