"""The systems to compare: the forms in which they are given, and what a reader should be warned of in their outputs."""

import os
import re
import reprlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rapidfuzz import fuzz, process

from morl.data import Example
from morl.data.example import evenly
from morl.data.text import detokenized
from morl.errors import MorlError
from morl.evaluate.comparison import INPUT, REFERENCE, System
from morl.evaluate.given import Given
from morl.evaluate.runs import Api, Checked, Function, LoadedPolicy, Model, Run, TestSet, strings
from morl.evaluate.tables import escaped
from morl.policy import Policy, provenance
from morl.settings.evaluation import PromptedModel
from morl.settings.keywords import parse

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
# Hub names have dots too, as in Qwen2.5-0.5B, but do not end in a dot and letters alone.
_FILE_NAME = re.compile(r".*\.[a-z]+")
_LIKE_A_PATH = re.compile(r"[\w.~/-]*/[\w.-]+/?|[\w.-]+\.(txt|jsonl?|csv|tsv|parquet)", re.ASCII)
# What a tokeniser splits from the word before it.
_SPLIT_OFF = (r"[.,](?= |$)", r"(?:n't|'s|'m|'re|'ve|'ll|'d)\b")


def as_runs(systems: Any) -> dict[str, list[Run]]:
    """Each system's runs, from any of the forms that `evaluate` takes."""
    runs: dict[str, list[Run]] = {}
    for name, system in (systems if isinstance(systems, Mapping) else {"policy": systems}).items():
        if name in (INPUT, REFERENCE) or not (isinstance(name, str) and name.strip()):
            fault = "the table always has a row of that name" if name in (INPUT, REFERENCE) else "a name must be a text"
            raise MorlError(escaped(f"evaluate.systems.{name}: {fault}. Choose another"))
        if (texts := strings(system)) and not all(map(_is_path, texts)):
            runs[name] = [Given(texts)]
        else:
            seeds = texts or (system if isinstance(system, list | tuple) and system else [system])
            runs[name] = [as_run(name, one) for one in seeds]
            if all(run.has_meaning_limit for run in runs[name]):
                runs.setdefault(f"{name}_checked", [Checked(run) for run in runs[name]])
    return runs


def as_run(name: str, system: Any) -> Run:
    if isinstance(system, Run):
        return system
    if isinstance(system, Policy):
        return LoadedPolicy(system)
    if isinstance(system, Mapping | PromptedModel):
        return Api(parse(PromptedModel, dict(system)))
    if isinstance(system, str | os.PathLike) and (place := os.path.expanduser(system)):
        if os.path.exists(place):
            return Model(place) if os.path.isdir(place) else Given(Path(place))
        if _HUB_NAME.fullmatch(place) and not (_FILE_NAME.fullmatch(place) or Path(Path(place).parts[0]).exists()):
            return Model(place)
        raise MorlError(escaped(f"evaluate.systems.{name}: there is no file or folder {place}"))
    if texts := strings(system):
        return Given(texts)
    if callable(system):
        return Function(system)
    raise MorlError(
        escaped(f"evaluate.systems.{name}: expected a policy, a path, a function, an endpoint or a list of outputs, ")
        + f"not {reprlib.repr(system)}"
    )


def generate(runs: Mapping[str, list[Run]], test: TestSet) -> tuple[list[System], list[Example], list[str]]:
    """The table's systems with their outputs, the rows to score them on, and warnings about how those are written."""
    systems = [_system(name, some, test) for name, some in runs.items()]
    examples, warnings = test.examples, []
    kind = "references" if all(row.references for row in examples) else "sources"
    gold = [row.references[0] if kind == "references" else row.source for row in examples]
    detokenize = test.spec.detokenize
    for system in systems:
        texts = [text for run in system.runs for text in run]
        if not test.spec.detokenize and _more_tokenized(gold, texts):
            detokenize = True
            warnings.append(
                f'The {kind} are tokenised, as in "is n\'t .", and the outputs of {system.name} are not, '
                "so all texts were detokenized before scoring."
            )
        elif not test.spec.detokenize and _more_tokenized(texts, gold):
            # This one is not mended unasked: it may be the very fault that the system should have corrected.
            system.warnings.append(
                f'Its outputs are tokenised, as in "is n\'t .", and the {kind} are not. '
                "If that is no fault of the system, set detokenize on the test data."
            )
        if kind == "references" and " ".join(gold).islower() and sum(t != t.lower() for t in texts) > len(texts) / 2:
            system.warnings.append("Its outputs have capitals and the references none, so give BLEU lowercase: true.")
    if detokenize:
        examples = [
            replace(row, source=detokenized(row.source), references=tuple(map(detokenized, row.references)))
            for row in examples
        ]
    for system in systems:
        system.runs = [list(map(detokenized, run)) for run in system.runs] if detokenize else system.runs
        _inspect(system, examples, given=any(isinstance(run, Given) for run in runs[system.name]))
    systems.insert(0, System(INPUT, [[example.source for example in examples]]))
    if kind == "references":
        systems.append(System(REFERENCE, [[held_out(*row)[0] for row in enumerate(examples)]]))
    return systems, examples, warnings


def held_out(row: int, example: Example) -> tuple[str, Example]:
    """One reference, and the example with the others. They take turns, so that no one writer stands for all."""
    others = list(example.references)
    return others.pop(row % len(others)), replace(example, references=tuple(others))


def _system(name: str, runs: list[Run], test: TestSet) -> System:
    """A system's outputs, with all that is on record about its training."""
    system, examples = System(name, []), test.examples
    for number, run in enumerate(runs, 1):
        outputs, (record, steps) = run.written(test), run.training
        notes, warnings = list(record.notes), list(record.warnings)
        if isinstance(run, Checked):  # The plain policy's row tells of its training.
            notes, warnings, steps = [run.summary], [], []
        if cut := [row for row, (_, complete) in zip(examples, outputs, strict=True) if not complete]:
            warnings.append(
                f"{len(cut):,} of {len(examples):,} outputs reached the token limit or lost a part, "
                f"first at {cut[0].origin}."
            )
        if run.decodes and not record.sources:
            notes.append("MORL did not train this model, so the test rows were not checked against its training data.")
        seed = f"Run {number} of {len(runs)}: " * (len(runs) > 1)
        system.notes += [seed + note for note in notes]
        system.warnings += [seed + warning for warning in warnings]
        system.runs.append([text for text, _ in outputs])
        system.origins.append(str(run))
        system.outcomes.append(record.outcome)
        system.logs.append(steps)
    digests = [provenance.digest(example.source) for example in examples]
    records = [run.training[0] for run in runs]
    system.seen_rows = [row for row, one in enumerate(digests) if any(one in r.sources for r in records)]
    system.dev_rows = [row for row, one in enumerate(digests) if any(one in r.dev_sources for r in records)]
    return system


def _inspect(system: System, examples: list[Example], given: bool) -> None:
    """Warn of outputs whose scores do not mean what they seem to."""
    pairs = [(text.split(), row) for run in system.runs for text, row in zip(run, examples, strict=True)]
    if blank := sum(not words and bool(row.source.strip()) for words, row in pairs):
        system.warnings.append(f"{blank:,} of {len(pairs):,} outputs are empty.")
    if all(words == row.source.split() for words, row in pairs):
        system.warnings.append("Every output is a copy of its source.")
    elif len({row.source for row in examples}) > 2 and any(len(set(run)) == 1 and run[0] for run in system.runs):
        system.warnings.append("It writes the same text for every input.")
    elif given and (same := sum(words in map(str.split, row.references) for words, row in pairs)) >= 0.95 * len(pairs):
        system.is_reference = True
        system.warnings.append(
            f"{same:,} of {len(pairs):,} outputs are the test data's own references. "
            "Metrics against the references compare them with themselves, so those scores are not tested."
        )
    elif given and any(_misaligned(run, [row.source for row in examples]) for run in system.runs):
        system.warnings.append("Most outputs resemble another row's source more than their own. Are they in order?")


def _misaligned(outputs: list[str], sources: list[str]) -> bool:
    starts, rows = [source[:200] for source in sources], evenly(range(len(sources)), 20)
    gaps = [
        process.extractOne(outputs[row][:200], starts, scorer=fuzz.ratio)[1]
        - fuzz.ratio(outputs[row][:200], starts[row])
        for row in rows
    ]
    return sum(gap > 25 for gap in gaps) > len(rows) / 2


def _more_tokenized(texts: list[str], others: list[str]) -> bool:
    """Whether `texts` mostly split off some marks that `others` mostly leave attached."""

    def lean(some: list[str], mark: str) -> int:
        return sum(len(re.findall(rf"\w {mark}", text)) - len(re.findall(rf"\w{mark}", text)) for text in some)

    return any(lean(texts, mark) > 0 > lean(others, mark) for mark in _SPLIT_OFF)


def _is_path(text: str) -> bool:
    return bool(_LIKE_A_PATH.fullmatch(text)) or (bool(text.strip("./")) and os.path.exists(text))
