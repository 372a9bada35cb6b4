"""The systems to compare: where their outputs come from, and what a reader should be warned of in them."""

import logging
import os
import re
import reprlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

from rapidfuzz import fuzz, process

import morl.policy
from morl import data
from morl.data import DataSpec, Example
from morl.data.example import evenly
from morl.data.text import detokenized
from morl.errors import MorlError
from morl.evaluate.comparison import INPUT, REFERENCE, System
from morl.evaluate.tables import escaped
from morl.policy import Policy, provenance
from morl.policy.codec import Codec
from morl.policy.history import TrainingLog
from morl.policy.provenance import Provenance
from morl.policy.template import render
from morl.settings.evaluation import PromptedModel
from morl.settings.keywords import parse
from morl.settings.sections import Decoding
from morl.train import processes
from morl.train.cache import cached, code_of, version_of
from rewards.endpoint import Endpoint
from rewards.errors import describe
from rewards.progress import progress

log = logging.getLogger(__name__)

Outputs = Sequence[tuple[str, bool]]
"""For each test row, a text and whether it is complete."""

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
# Hub names have dots too, as in Qwen2.5-0.5B, but do not end in a dot and letters alone.
_FILE_NAME = re.compile(r".*\.[a-z]+")
_LIKE_A_PATH = re.compile(r"[\w.~/-]*/[\w.-]+/?|[\w.-]+\.(txt|jsonl?|csv|tsv|parquet)", re.ASCII)
# What a tokeniser splits from the word before it.
_SPLIT_OFF = (r"[.,](?= |$)", r"(?:n't|'s|'m|'re|'ve|'ll|'d)\b")


@dataclass(frozen=True)
class TestSet:
    """The test rows, and how to write outputs for them."""

    spec: DataSpec
    examples: list[Example]
    decoding: Decoding
    cache: Path | None


class Run:
    """One seed of one system. Its `str` says where it came from."""

    decodes = False
    """Whether the `decoding` setting applies to it."""
    folder: str | None = None
    """Where its model is, if it has one on disk or on the hub."""
    template = ""
    needs: Collection[str] = ()
    """Columns that the test rows must have."""
    codec: Codec | None = None

    def check(self, test: TestSet) -> None:
        """Raise if it could not give outputs for these rows. Loads no weights."""
        for example in test.examples if self.template else []:
            render(self.template, example)

    def outputs(self, test: TestSet) -> Outputs:
        """Every process calls this."""
        raise NotImplementedError

    @cached_property
    def training(self) -> tuple[Provenance, list[dict[str, Any]]]:
        """What its model was trained on, and the log of that training."""
        return (provenance.read(self.folder), TrainingLog.read(self.folder)) if self.folder else (Provenance(), [])


class Model(Run):
    """A policy's folder or hub name, with options for `Policy.load`."""

    decodes, folder = True, ""

    def __init__(self, name: str, **options: Any) -> None:
        self.folder, self.options = name, options

    def __str__(self) -> str:
        return self.folder

    def check(self, test: TestSet) -> None:
        self.codec = Codec(self.folder, **self.options)
        self.template = self.codec.template
        super().check(test)

    def outputs(self, test: TestSet) -> Outputs:
        def rewrite(rows: list[Example]) -> Outputs:
            if processes.is_main():
                log.info(escaped(f"Rewriting {len(test.examples):,} test rows with {self}."))
            return Policy.load(self.folder, **self.options).attempt(rows, test.decoding)

        def key() -> object:
            decoding = test.decoding.model_dump(exclude={"batch_size", "draft"})
            inputs = [(example.source, example.columns) for example in test.examples]
            return [version_of(self.folder), self.options, decoding, code_of(morl.policy), inputs]

        return cached(test.cache, test.cache and key(), partial(processes.sharded, rewrite, test.examples))


class LoadedPolicy(Run):
    decodes = True

    def __init__(self, policy: Policy) -> None:
        self.policy, self.codec, self.template = policy, policy.codec, policy.codec.template
        self.training = policy.codec.provenance, policy.log

    def __str__(self) -> str:
        return repr(self.policy)

    def outputs(self, test: TestSet) -> Outputs:
        return processes.sharded(partial(self.policy.attempt, decoding=test.decoding), test.examples)


class Api(Run):
    """A prompted model behind an OpenAI-compatible endpoint."""

    def __init__(self, settings: PromptedModel) -> None:
        self.settings, self.template = settings, settings.template
        self.endpoint = partial(Endpoint, **settings.model_dump(exclude={"template"}))
        self.endpoint()

    def __str__(self) -> str:
        return str(self.settings)

    def outputs(self, test: TestSet) -> Outputs:
        def ask(prompts: list[str], whole_only: bool) -> list[str]:
            cache = test.cache and test.cache / ("replies" if whole_only else "replies/cut-off")
            endpoint, firsts = self.endpoint(cache=cache, whole_only=whole_only), range(0, len(prompts), 32)
            batches = (prompts[first : first + 32] for first in progress("Asking", firsts, unit="batch"))
            return [reply.strip() for batch in batches for reply in endpoint.complete(batch)]

        prompts = [render(self.template, example) for example in test.examples]
        whole = processes.on_main(lambda: ask(prompts, whole_only=True))
        # A reply that was cut off is scored as far as it goes, as a policy's is.
        again = [prompt for prompt, reply in zip(prompts, whole, strict=True) if not reply]
        partial_replies = iter(processes.on_main(lambda: ask(again, whole_only=False)))
        return [(reply or next(partial_replies), bool(reply)) for reply in whole]


@dataclass
class Function(Run):
    """A function from a list of sources to a list of outputs."""

    function: Callable[[list[str]], Any]

    def __str__(self) -> str:
        return f"the function {getattr(self.function, '__name__', type(self.function).__name__)}"

    def outputs(self, test: TestSet) -> Outputs:
        def call(rows: list[Example]) -> Outputs:
            expected = f"{self} must take a list of sources and return a text for each"
            try:
                texts = self.function([row.source for row in rows])
            except Exception as error:
                raise MorlError(f"{expected}, but it raised {describe(error)}") from error
            if len(found := _strings(texts) or []) != len(rows):
                raise MorlError(f"{expected}, but for {len(rows):,} it returned {reprlib.repr(texts)}")
            return [(text, True) for text in found]

        return processes.sharded(call, test.examples)


@dataclass
class Given(Run):
    """Outputs that were written beforehand: a list, or a file."""

    texts: list[str] | Path

    def __str__(self) -> str:
        return str(self.texts) if isinstance(self.texts, Path) else "the list"

    def check(self, test: TestSet) -> None:
        self.outputs(test)

    def outputs(self, test: TestSet) -> Outputs:
        texts, sources = _read(self.texts, test.spec) if isinstance(self.texts, Path) else (self.texts, None)
        ours = [_letters(example.source) for example in test.examples]
        if sources is not None and list(map(_letters, sources)) == ours:
            return [(text, True) for text in texts]
        rows = self._rows_by_position(len(texts), test)
        if sources is not None and (not rows or [_letters(sources[row]) for row in rows] != ours):
            rows = self._rows_by_source(texts, sources, test.examples)
        if not rows:
            raise MorlError(f"{self} has {len(texts):,} outputs, but the test data has {len(ours):,} rows")
        return [(texts[row], True) for row in rows]

    def _rows_by_position(self, count: int, test: TestSet) -> list[int]:
        """There may be an output for each test row, or for each row that the test rows were selected from."""
        spec, unselected = test.spec, [{"limit": None}, {"every": None}, {"part": None, "parts": None}, {"where": {}}]
        if count == len(test.examples):
            return list(range(count))
        for change in unselected:
            if spec != (spec := spec.model_copy(update=change)):
                position = {row.origin: number for number, row in enumerate(data.stream(spec))}
                if len(position) == count:
                    return [position[row.origin] for row in test.examples]
        return []

    def _rows_by_source(self, texts: list[str], sources: list[str], examples: list[Example]) -> list[int]:
        found = defaultdict(list)
        for row, source in enumerate(sources):
            found[_letters(source)].append(row)
        for example in examples:
            if (count := len({texts[row] for row in found[_letters(example.source)]})) != 1:
                fault = "several outputs, and its rows are not in the test data's order," if count else "no output"
                raise MorlError(f"{self} has {fault} for the source {reprlib.repr(example.source)} ({example.origin})")
        return [found[_letters(example.source)][0] for example in examples]


def as_runs(systems: Any) -> dict[str, list[Run]]:
    """Each system's runs, from any of the forms that `evaluate` takes."""
    runs = {}
    for name, system in (systems if isinstance(systems, Mapping) else {"policy": systems}).items():
        if name in (INPUT, REFERENCE) or not (isinstance(name, str) and name.strip()):
            fault = "the table always has a row of that name" if name in (INPUT, REFERENCE) else "a name must be a text"
            raise MorlError(escaped(f"evaluate.systems.{name}: {fault}. Choose another"))
        if (texts := _strings(system)) and not all(map(_is_path, texts)):
            runs[name] = [Given(texts)]
        else:
            seeds = texts or (system if isinstance(system, list | tuple) and system else [system])
            runs[name] = [as_run(name, one) for one in seeds]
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
    if texts := _strings(system):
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
        outputs, (record, steps) = run.outputs(test), run.training
        notes, warnings = list(record.notes), list(record.warnings)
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


def _read(path: Path, test: DataSpec) -> tuple[list[str], list[str] | None]:
    """A file's outputs, and its sources if it has them. The test data's settings are used where they fit it."""
    is_alike = test.path and Path(test.path).suffix == path.suffix
    dialect = test.model_dump(include={"format", "delimiter", "quoted"}) if is_alike else {}
    renamed = [{name: test.columns[name]} for name in ("output", "source", "text") if name in test.columns]
    failure = None
    for options, encoding, columns in product([dialect, {}], ["utf-8-sig", test.encoding], [*renamed[:1], {}]):
        spec = DataSpec(path=str(path), encoding=encoding, **options)
        output = {name: theirs for name, theirs in columns.items() if name == "output"}
        try:
            texts = data.read_outputs(spec.model_copy(update={"columns": output}))
        except MorlError as error:
            failure = failure or error
            continue
        for source in [*renamed, {}]:
            with_sources = spec.model_copy(update={"columns": output | source})
            if "output" not in source and has_columns(with_sources, "output"):
                return texts, [row.source for row in data.read(with_sources, needs=["output"])]
        return texts, None
    raise MorlError(str(failure))


def has_columns(spec: DataSpec, *columns: str) -> bool:
    with suppress(MorlError):
        return bool(next(data.stream(spec, needs=columns)))
    return False


def _letters(source: str) -> str:
    """Recognises a source whatever its case and tokenisation."""
    return "".join(source.casefold().split())


def _strings(value: Any) -> list[str] | None:
    """A list, array or column as a list, if it holds only texts."""
    if isinstance(value, str | bytes | Mapping | set) or not hasattr(value, "__iter__"):
        return None
    items = list(value)
    return items if all(isinstance(item, str) for item in items) else None


def _is_path(text: str) -> bool:
    return bool(_LIKE_A_PATH.fullmatch(text)) or (bool(text.strip("./")) and os.path.exists(text))
