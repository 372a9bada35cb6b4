"""`evaluate`: compare systems on test data."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from morl import data
from morl.data import Example, Rows
from morl.data.example import groups, metric_inputs
from morl.errors import MorlError
from morl.evaluate.comparison import INPUT, REFERENCE
from morl.evaluate.diagnostics import Diagnostics
from morl.evaluate.given import Given, has_columns
from morl.evaluate.metrics import MEANING, Metrics, is_among
from morl.evaluate.results import CACHE, Results, claim_folder
from morl.evaluate.runs import Run, TestSet
from morl.evaluate.systems import as_runs, generate
from morl.evaluate.tables import escaped
from morl.policy import Policy
from morl.policy.codec import Codec
from morl.settings.evaluation import Evaluate
from morl.settings.keywords import parse
from morl.storage.fingerprints import paths_in
from morl.train import processes
from rewards.errors import suggest
from rewards.metrics.meaning_changed import BY_DESIGN
from rewards.reward import RewardLike, TermLike

MOST_GROUPS = 50

PathLike: TypeAlias = str | os.PathLike[str]
RunLike: TypeAlias = Policy | PathLike | Sequence[str] | Callable[[list[str]], Sequence[str]] | Mapping[str, Any] | Run


def evaluate(
    systems: Mapping[str, RunLike | Sequence[RunLike]] | Policy,
    test: Rows | None,
    *,
    metrics: Mapping[str, TermLike] | Sequence[TermLike] | None = None,
    reward: RewardLike | None = None,
    output_dir: PathLike | None = None,
    seed: int = 0,
    cache_dir: PathLike | None = None,
    codec: Codec | None = None,
    **settings: Any,
) -> Results:
    """Score systems on test data, and test each against a baseline.

    >>> results = evaluate({"sft": policy, "ppo": better}, test=held_out)
    >>> results["ppo"]["bleu"].value

    Under `torchrun` every process must call this. They share the work, and all get the results.

    Args:
        systems: Each system by its name. One is a `Policy`, a policy's folder or hub name, a list or file of outputs,
            a function from a list of sources to a list of outputs, or an endpoint as `{"url", "model", "template"}`.
            A list of these is the seeds of one system.
        test: Rows with a `source` and any references: a list, a `Dataset`, a path or a `DataSpec`. It may be None
            if there are only `ratings`, `rankings` or `styles` to report.
        metrics: A list or dict of metrics: names, functions, `Metric`s, or dicts such as
            `{"metric": "bleu", "against": "references"}`. By default, some that suit the data and need no model.
            A `meaning_changed` column is always added, unless `meaning_judge="none"`.
        reward: The training reward. Its terms are reported too, and marked as trained on.
        output_dir: A folder for the report and the cache. Without it, nothing is written.
        seed: Seeds the resampling.
        cache_dir: Another folder for the cache of outputs and scores.
        codec: Makes the `prompts` that a metric may ask for. By default a reward's term gets a compared policy's
            prompts, as in training, and other metrics get the sources.
        **settings: Those of a recipe's `evaluate` section: `baseline`, `by`, `decoding`, `resamples` and so on.

    Raises:
        MorlError: If a system, the data or a setting cannot work. This is found before any model runs.
    """
    processes.start()
    folder = None if output_dir is None else Path(output_dir).expanduser()
    cache = folder and folder / CACHE if cache_dir is None else Path(cache_dir).expanduser()
    evaluation = Evaluation(systems, test, metrics=metrics, reward=reward, seed=seed, cache=cache, **settings)
    if folder:
        processes.on_main(lambda: claim_folder(folder, evaluation.inputs))
    results = evaluation.run(codec)
    if folder:
        processes.on_main(lambda: results.save(folder))
    return results


class Evaluation:
    """The arguments of `evaluate`, read and checked. Making one loads no weights and writes nothing."""

    def __init__(
        self, systems: Any, test: Any, *, metrics: Any, reward: Any, seed: int, cache: Path | None = None, **given: Any
    ) -> None:
        settings = self.settings = parse(Evaluate, given)
        if not isinstance(seed, int) or seed < 0:
            raise MorlError(f"seed must be a whole number that is not negative, not {seed!r}")
        self.seed, self.cache, self.runs = seed, cache, as_runs(systems)
        self.metrics, self.diagnostics = Metrics.of(metrics, reward), Diagnostics(settings, seed)
        self.test, self.by = self._read_test(test)
        examples = self.test.examples if self.test else []
        if not metrics:
            self.metrics.add_defaults(examples or self.diagnostics.rated, bool(settings.model_metrics))
        if self.test:
            is_limited = any(run.has_meaning_limit for run in self._all_runs())
            self.metrics.add_meaning_changed(settings.meaning_judge, is_limited)
        self._refuse_unused(asked_for_metrics=bool(metrics))

        self.baseline = settings.baseline or ("sft" if "sft" in self.runs else INPUT)
        _require("baseline", self.baseline, [INPUT, *self.runs, *[REFERENCE] * all(row.references for row in examples)])
        for name in settings.plot or ():
            _require("plot", name, list(self.metrics.terms))
        for rows, columns in ((examples, self.by), (self.diagnostics.rated, self.diagnostics.by)):
            for column in columns:
                if (count := len(groups(rows, column))) > MOST_GROUPS:
                    raise MorlError(f"evaluate.by: {column!r} has {count:,} values, and may have {MOST_GROUPS}")
        if self.test:
            for run in self._all_runs():
                run.check(self.test)
        files = [run.texts for run in self._all_runs() if isinstance(run, Given) and isinstance(run.texts, Path)]
        options = [term.metric.options for term in self.metrics.terms.values()]
        self.inputs = list(paths_in([self.test and self.test.spec, settings, files, options]))

    def run(self, codec: Codec | None = None) -> Results:
        metrics, settings = self.metrics, self.settings
        metrics.check_models()
        results = Results(baseline=self.baseline, resamples=settings.resamples, seed=self.seed, inputs=self.inputs)
        results.samples, results.omissions = settings.samples, metrics.omissions
        codecs = {name: codec or self._training_codec(name) for name in metrics.terms}
        if self.test:
            # Every policy has come and gone before the first metric's model takes up memory.
            systems, examples, warnings = generate(self.runs, self.test)
            results.systems, results.examples = systems, examples
            results.omissions += warnings
            for name in list(metrics.terms):
                metrics.score(name, systems, examples, codecs[name], self.cache)
            if not metrics.terms:
                raise MorlError(f"there is no metric to report. {' '.join(metrics.omissions)}")
            for system in systems:
                runs = self.runs.get(system.name, [])
                system.trained_on = {name for name in metrics.terms if any(self._trained(run, name) for run in runs)}
            trained_on = {name for system in systems for name in system.trained_on}
            columns = {name: metrics.column(name, name in trained_on) for name in metrics.terms}
            human = systems[-1].scores.get(MEANING) if systems[-1].name == REFERENCE else None
            if human and human.value() > BY_DESIGN:  # The task is to change it, so less is not better.
                columns[MEANING] = replace(columns[MEANING], higher_is_better=None)
            results.columns = list(columns.values())
            results.plot = (
                settings.plot if settings.plot and {*settings.plot} <= {*metrics.terms} else metrics.plot_axes()
            )
            results.table = results.tabulate(np.arange(len(examples)))
            for column in self.by:
                results.breakdowns[column] = {k: results.tabulate(rows) for k, rows in groups(examples, column).items()}
        results.exhibits = self.diagnostics.measure(metrics, codecs, self.cache)
        return results

    def _read_test(self, test: Any) -> tuple[TestSet | None, list[str]]:
        """The test rows, and the columns of `by` that they have. Each of those must be in them or in the ratings."""
        settings, rated_by = self.settings, self.diagnostics.by
        if test is None:
            if not (settings.ratings or settings.rankings or settings.styles):
                raise MorlError("evaluation needs test data, which in a recipe is data.test")
            if settings.ratings and (missing := set(settings.by) - set(rated_by)):
                data.read(settings.ratings, needs=missing)
            return None, []
        spec = data.as_spec(test)
        by = [column for column in settings.by if column not in rated_by or has_columns(spec, column)]
        needs = {*self.metrics.needs, *by, *(column for run in self._all_runs() for column in run.needs)}
        examples: list[Example] = data.read(spec, **metric_inputs(needs))
        return TestSet(spec, examples, settings.decoding, self.cache), by

    def _refuse_unused(self, asked_for_metrics: bool) -> None:
        settings, defaults = self.settings, Evaluate()
        unused = {}
        if not any(run.decodes for run in self._all_runs()):
            unused["decoding"] = "no system here is a policy"
        if asked_for_metrics:
            unused["model_metrics"] = "it adds to the default metrics, and metrics replaces those"
        if not self.test:
            names = ["baseline", "decoding", "plot", "samples", *["by"] * (not settings.ratings)]
            names += ["meaning_judge"] * (settings.meaning_judge != "none")
            unused |= dict.fromkeys(names, "there is no test data")
            if self.runs:
                raise MorlError("evaluate.systems would have no effect: there is no test data")
        for name, reason in unused.items():
            if getattr(settings, name) != getattr(defaults, name):
                raise MorlError(f"evaluate.{name} would have no effect: {reason}")

    def _all_runs(self) -> list[Run]:
        return [run for runs in self.runs.values() for run in runs]

    def _trained(self, run: Run, name: str) -> bool:
        record = run.training[0]
        return is_among(self.metrics.terms[name].metric, record.metrics.values(), record.models)

    def _training_codec(self, name: str) -> Codec | None:
        runs = [
            run for run in self._all_runs() if run.codec and (name in self.metrics.reward or self._trained(run, name))
        ]
        return runs[-1].codec if runs and "prompts" in self.metrics.terms[name].metric.needs else None


def _require(setting: str, name: str, known: list[str]) -> None:
    if name not in known:
        raise MorlError(
            escaped(f"evaluate.{setting}: {name!r} is not one of {', '.join(known)}.{suggest(name, known)}")
        )
