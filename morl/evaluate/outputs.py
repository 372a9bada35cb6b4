"""What each system writes for the test rows."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AutoConfig

import morl.methods
import morl.policy
import rewards
from morl.data import Example
from morl.evaluate import lineup
from morl.evaluate.files import CACHE
from morl.pipeline import rerank
from morl.policy import Policy, provenance, template
from morl.policy.codec import Codec
from morl.policy.pretrained import open_pretrained
from morl.recipe.schema import Recipe
from morl.settings.evaluation import PromptedModel
from morl.storage.fingerprints import fingerprint, flatten
from morl.train import processes
from morl.train.cache import cached, code_of
from rewards.endpoint import Endpoint

log = logging.getLogger(__name__)


def check(recipe: Recipe, name: str, origin: lineup.Origin, examples: Sequence[Example]) -> str:
    """Check that a run's outputs can be had, and return the template that it will fill, if that is known."""
    if isinstance(origin, lineup.Search):
        if recipe.prompt:
            Codec(recipe.searched_model, trust_remote_code=rerank.trusts(recipe, recipe.searched_model))
        return ""
    if isinstance(origin, PromptedModel):
        _endpoint(recipe, origin)
        return origin.template
    if _is_own(recipe, origin) and not lineup.is_finished(Path(origin)):
        return recipe.policy.template or provenance.read(recipe.policy.model).template or ""
    if lineup.is_file(name, origin):
        lineup.read_outputs(origin, examples)
        return ""
    options = _policy_options(recipe, origin)
    open_pretrained(AutoConfig, origin, options.get("trust_remote_code", False))
    return options.get("template") or provenance.read(origin).template or ""


def of(recipe: Recipe, name: str, origin: lineup.Origin, examples: Sequence[Example]) -> list[str]:
    if isinstance(origin, lineup.Search):
        return [found[origin.ranked] for found in _searched(recipe, origin.recipe, examples)]
    if isinstance(origin, PromptedModel):
        prompts = [template.render(origin.template, example) for example in examples]
        return [reply.strip() for reply in processes.on_main(lambda: _endpoint(recipe, origin).complete(prompts))]
    if lineup.is_file(name, origin):
        return lineup.read_outputs(origin, examples)
    decoding, options = lineup.settings_of(recipe).decoding, _policy_options(recipe, origin)

    def rewrite(rows: list[Example]) -> list[str]:
        if processes.is_main():
            log.info(f"Rewriting {len(examples):,} test rows with {origin}.")
        return Policy.load(origin, **options).rewrite(rows, decoding)

    inputs = [(example.source, example.columns) for example in examples]
    how = [options, decoding.model_dump(exclude={"batch_size", "draft"}), code_of(morl.policy)]
    return cached(
        recipe.output_dir / CACHE, [fingerprint(origin), how, inputs], partial(processes.sharded, rewrite, examples)
    )


def _searched(recipe: Recipe, method: Recipe, examples: Sequence[Example]) -> list[tuple[str, str]]:
    """Each row's first candidate and its best."""
    decoding, model = lineup.settings_of(method).decoding, method.searched_model

    def search() -> list[tuple[str, str]]:
        log.info(f"Rewriting {len(examples):,} test rows with {model}.")
        choices = processes.sharded(rerank.rewriter(method, decoding, model).attempt, examples)
        return [(one.candidates[0]["output"] if one.candidates else one.text, one.text) for one in choices]

    inputs = [(example.source, example.references, example.columns) for example in examples]
    code = [code_of(package) for package in (morl.policy, morl.methods, rewards)]
    # Relative limits and units are measured on these.
    measured = (
        flatten({"data": method.data, "start": fingerprint(method.ppo_start)}) if method.needs_calibration else {}
    )
    return cached(
        recipe.output_dir / CACHE,
        [rerank.identity(method, model), decoding.model_dump(), measured, code, inputs],
        search,
    )


def _is_own(recipe: Recipe, origin: str) -> bool:
    folders = [*lineup.own_policies(recipe).values(), recipe.output_dir / "trials"]
    return any(Path(origin).resolve().is_relative_to(folder.resolve()) for folder in folders)


def _policy_options(recipe: Recipe, origin: str) -> dict[str, Any]:
    """The `policy` section speaks for its own model, and its trust extends to no one else's code."""
    if origin == recipe.policy.model:
        return recipe.policy.options
    return {"trust_remote_code": recipe.policy.trust_remote_code} if _is_own(recipe, origin) else {}


def _endpoint(recipe: Recipe, system: PromptedModel) -> Endpoint:
    return Endpoint(**system.model_dump(exclude={"template"}), cache=recipe.output_dir / CACHE / "replies")
