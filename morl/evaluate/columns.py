"""Which metrics a recipe reports, and how each is to be read."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from morl.data import Example
from morl.errors import MorlError
from morl.evaluate.lineup import settings_of
from morl.evaluate.results import Column
from morl.recipe.schema import Recipe
from morl.settings.terms import MetricSpec, TermSpec
from rewards import Metric
from rewards.errors import suggest

_WITH_REFERENCES: dict[str, dict[str, Any]] = {
    "bleu": {"metric": "bleu", "against": "references"},
    "chrf": {"metric": "chrf", "against": "references"},
    "sari": {"metric": "sari"},
}
_WITH_MODELS: dict[str, dict[str, Any]] = {
    "perplexity": {"metric": "perplexity", "average": "median"},
    "similarity": {"metric": "similarity"},
}
_ALWAYS: dict[str, dict[str, Any]] = {
    "edits": {"metric": "edit_distance"},
    "length": {"metric": "length_ratio"},
    "repetition": {"metric": "repetition"},
}
# The kinds of metric that the plot prefers on each axis, best first.
_STYLE = (
    "classifier",
    "cloze",
    "ranker",
    "reward_model",
    "perplexity",
    "log_likelihood",
    "sari",
    "gleu",
    "edit_distance",
)
_MEANING = (
    "similarity",
    "bertscore",
    "bartscore",
    "entailment",
    "summary_match",
    "chrf",
    "bleu",
    "preservation",
)


def named(recipe: Recipe) -> dict[str, MetricSpec]:
    """The metrics that the recipe asks for. A file of outputs has no token ids, so terms on those are left out."""
    asked = settings_of(recipe).metrics
    for name, spec in asked.items():
        if "completion_ids" in spec.load().needs:
            raise MorlError(f"evaluate.metrics.{name}: evaluation compares texts, and has no completion_ids to give")
    terms = {name: spec for name, spec in recipe.reward.items() if "completion_ids" not in spec.load().needs}
    return {**terms, **asked}


def defaults(recipe: Recipe, examples: Sequence[Example]) -> dict[str, MetricSpec]:
    """Metrics to add when `evaluate.metrics` is empty."""
    if settings_of(recipe).metrics:
        return {}
    options = dict(_WITH_REFERENCES) if all(example.references for example in examples) else {}
    # A recipe that trains has chosen its models, and should not end by downloading others.
    if not (recipe.reward or recipe.sft or recipe.ppo):
        options |= _WITH_MODELS
    taken = {spec.load().signature for spec in recipe.reward.values()}
    specs = {name: MetricSpec(**spec) for name, spec in (options | _ALWAYS).items() if name not in recipe.reward}
    return {name: spec for name, spec in specs.items() if spec.load().signature not in taken}


def describe(name: str, spec: MetricSpec, metric: Metric, trained_on: Collection[str]) -> Column:
    """`trained_on` holds the signatures of reward terms."""
    return Column(
        name,
        metric.signature,
        _direction(spec, metric),
        against="references" if "references" in metric.needs else "sources" if "sources" in metric.needs else None,
        trained_on=is_among(metric, trained_on),
    )


def is_among(metric: Metric, signatures: Collection[str]) -> bool:
    """A model counts however it is read: its accuracy is no check on a policy that was paid for its logit."""
    return metric.signature in signatures or any(f"|model:{metric.model}|" in f"{other}|" for other in signatures)


def plot_axes(recipe: Recipe, specs: Mapping[str, MetricSpec]) -> tuple[str, str]:
    """The style metric and the meaning metric. Of two alike, the later wins: it is not from the reward."""
    if chosen := settings_of(recipe).plot:
        for name in chosen:
            if name not in specs:
                raise MorlError(f"evaluate.plot: {name!r} is not one of {', '.join(specs)}.{suggest(name, specs)}")
        return chosen

    def best(kinds: Sequence[str], names: Sequence[str]) -> str:
        return next((name for kind in kinds for name in reversed(names) if specs[name].metric == kind), names[0])

    style = best(_STYLE, list(specs))
    return style, best(_MEANING, [name for name in specs if name != style] or [style])


def _direction(spec: MetricSpec, metric: Metric) -> bool | None:
    """Whether higher is better: as the reward has it for a term, else as the metric does."""
    amount_of_change = spec.metric in ("edit_distance", "exact_match") and "sources" in metric.needs
    if spec.metric == "length_ratio" or amount_of_change:
        return None
    if not isinstance(spec, TermSpec):
        return metric.higher_is_better
    if not spec.is_limit:
        return metric.higher_is_better != (spec.strength < 0)
    return None if spec.at_least is not None and spec.at_most is not None else spec.at_most is None
