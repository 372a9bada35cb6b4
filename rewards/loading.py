"""From a name and options to a `Metric`.

A built-in metric is a factory: a function of its options that returns a `Metric`. Its annotations
are the schema of those options, and `**runtime` stands for the options of a `Checkpoint`.
"""

import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from rewards.checkpoint import Checkpoint
from rewards.coverage import Coverage
from rewards.errors import RewardError, describe, unknown
from rewards.fingerprint import Walk, digest
from rewards.functions import find, from_function, source_hash, stable_repr
from rewards.isolation import READ, isolated
from rewards.metric import Metric
from rewards.metrics import edits, faithfulness, fluency, judge, meaning, meaning_changed, overlap, preservation, style

Factory = Callable[..., Metric]

ENTRY_POINT_GROUP = "morl.metrics"

# name: (factory, range, which way is better)
BUILT_IN: dict[str, tuple[Factory, str, str]] = {
    "classifier": (style.classifier, "-50 to 50, or 0 to 1", "higher"),
    "cloze": (style.cloze, "0 to 1", "higher"),
    "reward_model": (style.reward_model, "-100 to 100", "higher"),
    "ranker": (style.ranker, "-100 to 100", "higher"),
    "readability": (style.readability, "-25 to 100", "lower"),
    "perplexity": (fluency.perplexity, "1 to 1e6", "lower"),
    "log_likelihood": (fluency.log_likelihood, "-20 to 0", "higher"),
    "faithfulness": (faithfulness.faithfulness, "0 to 1", "higher"),
    "meaning_changed": (meaning_changed.meaning_changed, "0 or 1", "lower"),
    "similarity": (meaning.similarity, "-1 to 1", "higher"),
    "bertscore": (meaning.bertscore, "0 to 1", "higher"),
    "bartscore": (meaning.bartscore, "-20 to 0", "higher"),
    "entailment": (meaning.entailment, "0 to 1", "higher"),
    "summary_match": (meaning.summary_match, "0 to 1", "higher"),
    "preservation": (preservation.preservation, "0 to 1", "higher"),
    "bleu": (overlap.bleu, "0 to 100", "higher"),
    "chrf": (overlap.chrf, "0 to 100", "higher"),
    "sari": (edits.sari, "0 to 100", "higher"),
    "gleu": (edits.gleu, "0 to 100", "higher"),
    "exact_match": (overlap.exact_match, "0 to 1", "higher"),
    "edit_distance": (overlap.edit_distance, "0 to 1", "lower"),
    "length_ratio": (overlap.length_ratio, "0 or more", "higher"),
    "repetition": (overlap.repetition, "0 to 1", "lower"),
    "judge": (judge.judge, "1 to 5, or your scale", "higher"),
}

# Options that say where or how the work is done, and so stay out of a built-in's signature.
_NOT_IN_SIGNATURE = {"device", "trust_remote_code", "key_env", "cache", "concurrency"}

# Options that would have no effect: (metric, another option, whether that one is given, the options).
_UNUSED = [
    ("perplexity", "models", True, ["model"]),
    ("judge", "url", True, ["device", "dtype", "trust_remote_code"]),
    ("judge", "url", False, ["key_env", "cache", "concurrency"]),
]


def load(name: str, /, **options: Any) -> Metric:
    """Build a built-in or installed metric, `file.py:function` or `module:function`.

    Options are validated now. Weights load on first use.
    """
    # Listing entry points reads every installed package's metadata.
    installed = EntryPoints() if name in BUILT_IN or ":" in name else entry_points(group=ENTRY_POINT_GROUP)
    if name not in BUILT_IN and name not in installed.names and ":" not in name:
        if name.endswith(".py"):
            raise RewardError(f"name a function in the file, as in {name}:my_function")
        raise RewardError(unknown("metric", name, [*BUILT_IN, *sorted(installed.names)]))
    try:
        if name in BUILT_IN:
            metric, settings = _build(BUILT_IN[name][0], options)
            _refuse_unused(name, options)
            if metric.model:
                trust = settings.get("trust_remote_code", False)
                metric.coverage = Coverage(Checkpoint(metric.model, trust_remote_code=trust))
            settings = {k: v for k, v in settings.items() if k not in _NOT_IN_SIGNATURE}
        else:
            found = find(name) if ":" in name else _load_point(installed[name])
            metric, settings = _adopt(found, options)
    except Exception as error:
        raise RewardError(f"{name}: {describe(error)}") from error
    parts = [f"{key}:{_spelled(value)}" for key, value in settings.items() if value is not None]
    kind = name if name in BUILT_IN else ""
    return replace(metric, name=name, signature="|".join([name, *parts]), kind=kind, options=options)


def catalog() -> list[dict[str, Any]]:
    """Name, summary, options with their defaults, range and direction of each known metric."""
    rows = [_entry(name, *details) for name, details in BUILT_IN.items()]
    for point in entry_points(group=ENTRY_POINT_GROUP):
        if point.name not in BUILT_IN:
            try:
                rows.append(_entry(point.name, _load_point(point), "", ""))
            except Exception as error:  # One broken package must not hide the other metrics.
                summary = f"Cannot be loaded: {describe(error)}"
                rows.append(_entry(point.name, lambda: None, "", "") | {"summary": summary})
    return rows


def _refuse_unused(name: str, options: dict[str, Any]) -> None:
    for metric, other, is_given, unused in _UNUSED:
        if metric == name and bool(options.get(other)) == is_given:
            for option in (option for option in unused if options.get(option) is not None):
                raise RewardError(f"{option} has no effect {'with' if is_given else 'without'} {other}. Remove it")


def _load_point(point: EntryPoint) -> Any:
    with isolated():
        return point.load()


def _spelled(value: Any) -> str:
    return stable_repr(value) if str(value) == repr(value) else f"{value}"


def _entry(name: str, found: Any, values: str, direction: str) -> dict[str, Any]:
    if _is_factory(found):
        parameters = list(_options(found).values())
    else:  # A plain function's required arguments are columns.
        parameters = [p for p in inspect.signature(found).parameters.values() if _has_default(p)]
    return {
        "name": name,
        "summary": (inspect.getdoc(found) or "").split("\n")[0],
        "options": {p.name: p.default if _has_default(p) else "required" for p in parameters},
        "range": values,
        "direction": direction,
    }


def _adopt(found: Any, options: dict[str, Any]) -> tuple[Metric, dict[str, Any]]:
    """Someone else's `Metric`, factory or plain function, and the settings for its signature."""
    if isinstance(found, Metric):
        if options:
            raise RewardError(f"takes no options, but was given {', '.join(options)}")
        metric = replace(found, fingerprint=found.fingerprint or (lambda: Walk(found).with_files()))
        return metric, {"code": found.signature or source_hash(found.measure)}
    if _is_factory(found):
        key = (found, stable_repr(options), os.getcwd())
        with isolated(key):
            built, settings = _build(found, options)
        if not isinstance(built, Metric):
            raise RewardError(f"is annotated to return a Metric, but returned {type(built).__name__}")

        def fingerprint() -> str:
            walk = Walk(partial(found, **options), built)
            walk.files |= READ[key]
            return digest(walk.with_files(), built.fingerprint and built.fingerprint())

        metric = replace(built, fingerprint=fingerprint)
    else:
        metric, settings = from_function(found, options), dict(sorted(options.items()))
    return metric, settings | {"code": source_hash(found)}


def _is_factory(found: Any) -> bool:
    if not inspect.isfunction(found):
        return False
    return found.__annotations__.get("return") in (Metric, "Metric", "rewards.Metric")


def _has_default(parameter: inspect.Parameter) -> bool:
    return parameter.default is not parameter.empty


def _options(factory: Factory) -> dict[str, inspect.Parameter]:
    options = dict(inspect.signature(factory, eval_str=True).parameters)
    if options.pop("runtime", None):
        options |= list(inspect.signature(Checkpoint).parameters.items())[1:]
    return options


def _build(factory: Factory, given: dict[str, Any]) -> tuple[Metric, dict[str, Any]]:
    options = _options(factory)
    for key in given:
        if key not in options:
            raise RewardError(unknown("option", key, options))
    settings = {}
    for key, option in options.items():
        if key in given:
            settings[key] = _validated(option, given[key])
        elif _has_default(option):
            settings[key] = option.default
        else:
            raise RewardError(f"the option {key!r} is required")
    return factory(**settings), settings


def _validated(option: inspect.Parameter, value: Any) -> Any:
    if isinstance(value, dict):
        value = {key: _path_as_text(item) for key, item in value.items()}
    kind = Any if option.annotation is option.empty else option.annotation
    try:
        return TypeAdapter(kind).validate_python(_path_as_text(value))
    except ValidationError as error:
        if get_origin(kind) is Literal:
            raise RewardError(unknown(option.name, value, map(str, get_args(kind)))) from None
        raise RewardError(f"{option.name}={value!r}: {error.errors()[0]['msg']}") from None


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
