"""A recipe's comparison, as a call of `evaluate`."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import morl.methods
import morl.policy
import rewards
from morl.errors import MorlError
from morl.evaluate.api import Evaluation, evaluate
from morl.evaluate.results import CACHE, Results, check_folder, claim_folder
from morl.evaluate.runs import Model, Outputs, Run, TestSet
from morl.evaluate.systems import as_run
from morl.evaluate.tables import escaped
from morl.pipeline import rerank
from morl.pipeline.inputs import codec_for
from morl.policy import provenance
from morl.policy.codec import Codec
from morl.policy.meaning import is_meaning_limit
from morl.recipe.schema import Recipe
from morl.settings.evaluation import Evaluate
from morl.settings.sections import Decoding
from morl.storage.fingerprints import fingerprint, flatten, paths_in
from morl.storage.formats import MANIFEST
from morl.train import processes
from morl.train.cache import cached, code_of, version_of

log = logging.getLogger(__name__)

FOLDER = "evaluation"
Systems = Mapping[str, list[Run]]


class Search(Run):
    """A recipe's `prompt` and `rerank`: the first candidate, or if it is `ranked`, the best."""

    decodes, folder, has_meaning_limit = True, "", False

    def __init__(self, recipe: Recipe, ranked: bool) -> None:
        self.recipe, self.ranked, self.folder, self.needs = recipe, ranked, recipe.searched_model, rerank.needs(recipe)

    def __str__(self) -> str:
        model = self.folder + (", prompted" if self.recipe.prompt else "")
        return f"{model}, best of {self.recipe.rerank.candidates}" if self.ranked and self.recipe.rerank else model

    def check(self, test: TestSet) -> None:
        if self.recipe.prompt:
            Codec(self.folder, trust_remote_code=rerank.trusts(self.recipe, self.folder))

    def outputs(self, test: TestSet) -> Outputs:
        recipe = self.recipe

        def search() -> list[Any]:
            log.info(escaped(f"Rewriting {len(test.examples):,} test rows with {self.folder}."))
            choices = processes.sharded(rerank.rewriter(recipe, test.decoding, self.folder).attempt, test.examples)
            firsts = [{"output": one.text, "finished": one.finished} | (one.candidates or [{}])[0] for one in choices]
            return [[(first["output"], first["finished"]), one[:2]] for first, one in zip(firsts, choices, strict=True)]

        inputs = [(example.source, example.references, example.columns) for example in test.examples]
        code = [code_of(package) for package in (morl.policy, morl.methods, rewards)]
        search_identity = rerank.identity(recipe, self.folder, test.examples)
        key = [search_identity, version_of(self.folder), test.decoding.model_dump(), code, inputs]
        if recipe.needs_calibration:  # Relative limits and units are measured on these.
            key.append(flatten({"data": recipe.data, "start": fingerprint(recipe.ppo_start)}))
        return [both[self.ranked] for both in cached(test.cache, key, search)]


class Planned(Run):
    """A policy that the recipe has yet to train. It can be checked, but not run."""

    decodes = True

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self.template = recipe.policy.template or provenance.read(recipe.policy.model).template or ""
        self._reward = recipe.load_reward() if folder.name == "ppo" and recipe.reward else None

    @property
    def has_meaning_limit(self) -> bool:
        return bool(self._reward and any(map(is_meaning_limit, self._reward.terms.values())))


def check(recipe: Recipe, systems: Systems | None = None) -> Evaluation:
    """Find what would stop `run`, loading no weights. This run's policies and scorers need not exist yet."""
    check_folder(recipe.output_dir / FOLDER, list(paths_in(recipe)))
    settings, systems = (
        settings_of(recipe),
        listed(recipe) | dict(systems) if systems else _systems(recipe, planned=True),
    )
    decoders = [run for runs in systems.values() for run in runs if run.decodes]
    if recipe.rerank and all(isinstance(run, Search) for run in decoders):
        for name in ("method", "beams", "temperature", "top_k"):
            if getattr(settings.decoding, name) != getattr(Decoding(), name):
                raise MorlError(f"evaluate.decoding.{name} would have no effect: the rerank section sets the search")
    return Evaluation(systems, recipe.data.test, **_arguments(recipe))


def run(recipe: Recipe) -> Results:
    """Print the comparison, and write it to `output_dir/evaluation`. Every process must call this."""
    systems = _systems(recipe)
    untrained = [name for name in _systems(recipe, planned=True) if name not in systems]
    omissions = [f"{name} is left out: its training in {recipe.output_dir} has not finished." for name in untrained]
    return compare(recipe, systems, recipe.output_dir / FOLDER, omissions=omissions)


def compare(
    recipe: Recipe, systems: Systems, folder: Path, omissions: Sequence[str] = (), remarks: Sequence[str] = ()
) -> Results:
    """Compare these systems under the recipe's settings, print the results, and write them to `folder`."""
    home, inputs, arguments = recipe.output_dir / FOLDER, list(paths_in(recipe)), _arguments(recipe)
    if not any(run.decodes for runs in systems.values() for run in runs) and omissions:
        del arguments["decoding"]  # It is for the policies that are left out.
    processes.on_main(lambda: claim_folder(home, inputs))
    specs = [*recipe.reward.values(), *settings_of(recipe).metrics.values()]
    codec = codec_for(recipe, {"prompts"} & {column for spec in specs for column in spec.load().needs})
    results = evaluate(systems, recipe.data.test, cache_dir=home / CACHE, codec=codec, **arguments)
    results.omissions += omissions
    results.remarks += remarks
    results.inputs += inputs
    processes.on_main(lambda: results.save(folder, title=recipe.output_dir.resolve().name))
    results.show()
    if processes.is_main():
        log.info(f"Wrote {folder / ('report.html' if results.systems else 'exhibits.json')}.")
    return results


def settings_of(recipe: Recipe) -> Evaluate:
    return recipe.evaluate or Evaluate()


def listed(recipe: Recipe) -> dict[str, list[Run]]:
    """The systems of `evaluate.systems`."""
    return {
        name: [run_of(recipe, one, name) for one in (system if isinstance(system, list) else [system])]
        for name, system in settings_of(recipe).systems.items()
    }


def final(recipe: Recipe) -> Run:
    """What a recipe ends with."""
    trains = recipe.sft or recipe.self_training or recipe.ppo
    searches = not trains if recipe.prompt else recipe.rerank
    return Search(recipe, recipe.rerank is not None) if searches else run_of(recipe, recipe.last_policy)


def run_of(recipe: Recipe, system: Any, name: str = "") -> Run:
    """The `policy` section speaks for its own model, and its trust extends to no one else's code."""
    if system == recipe.policy.model:
        return Model(system, **recipe.policy.options)
    folders = [*_own_policies(recipe).values(), recipe.output_dir / "trials"]
    if isinstance(system, str) and any(Path(system).resolve().is_relative_to(one.resolve()) for one in folders):
        if _is_finished(system):
            return Model(system, trust_remote_code=recipe.policy.trust_remote_code)
        if not Path(system).is_file():
            return Planned(recipe, Path(system))
    return as_run(name, system)


def _arguments(recipe: Recipe) -> dict[str, Any]:
    settings = settings_of(recipe)
    arguments = {name: value for name, value in settings if name != "systems"}
    if settings.model_metrics is None and not settings.metrics:
        # A recipe that trains has chosen its models, and should not end by downloading others.
        arguments["model_metrics"] = not (recipe.reward or recipe.sft or recipe.ppo)
    return arguments | {
        "metrics": {name: spec.load() for name, spec in settings.metrics.items()},
        "reward": recipe.load_reward() if recipe.reward else None,
        "seed": recipe.seed,
    }


def _systems(recipe: Recipe, planned: bool = False) -> dict[str, list[Run]]:
    """In the order of the table. `planned` counts policies that are not trained yet."""
    if recipe.data.test is None:
        return listed(recipe)
    systems = {name: [run_of(recipe, str(folder))] for name, folder in _own_policies(recipe).items()}
    ready = planned or recipe.prompt or not isinstance(run_of(recipe, recipe.last_policy), Planned)
    ranked: dict[str, list[Run]] = {"reranked": [Search(recipe, True)]} if recipe.rerank and ready else {}
    systems = {"prompted": [Search(recipe, False)], **ranked, **systems} if recipe.prompt else systems | ranked
    systems |= listed(recipe)
    return {name: runs for name, runs in systems.items() if planned or not any(isinstance(r, Planned) for r in runs)}


def _own_policies(recipe: Recipe) -> dict[str, Path]:
    """This run's policies: those that are finished, and those that the recipe has yet to train."""
    folders = {"sft": (recipe.output_dir / "sft", recipe.has_sft_policy)}
    if recipe.self_training:
        folders["self_trained"] = Path(recipe.ppo_start), True
    folders["ppo"] = recipe.output_dir / "ppo", recipe.ppo is not None
    return {name: folder for name, (folder, planned) in folders.items() if planned or _is_finished(folder)}


def _is_finished(folder: str | Path) -> bool:
    return Path(folder, MANIFEST).is_file()
