"""Where a system's outputs come from: a policy, an endpoint or a function."""

import logging
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import morl.policy
import rewards
from morl.data import DataSpec, Example
from morl.errors import MorlError
from morl.evaluate.tables import escaped
from morl.policy import Policy, meaning, provenance
from morl.policy.codec import Codec
from morl.policy.history import TrainingLog
from morl.policy.policy import Rewrite
from morl.policy.provenance import Provenance
from morl.policy.template import render
from morl.settings.evaluation import PromptedModel
from morl.settings.sections import Decoding
from morl.train import processes
from morl.train.cache import cached, code_of, version_of
from rewards.endpoint import Endpoint
from rewards.errors import describe
from rewards.progress import progress

log = logging.getLogger(__name__)

Outputs = Sequence[tuple[str, bool]]
"""For each test row, a text and whether it is complete."""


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
    _written: tuple[TestSet, Outputs] | None = None

    def check(self, test: TestSet) -> None:
        """Raise if it could not give outputs for these rows. Loads no weights."""
        for example in test.examples if self.template else []:
            render(self.template, example)

    def outputs(self, test: TestSet) -> Outputs:
        """Every process calls this."""
        raise NotImplementedError

    def written(self, test: TestSet) -> Outputs:
        """The same, made only once."""
        if self._written is None or self._written[0] is not test:
            self._written = test, self.outputs(test)
        return self._written[1]

    @property
    def has_meaning_limit(self) -> bool:
        return bool(self.training[0].meaning_limits)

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


@dataclass
class Checked(Run):
    """A policy's outputs as `morl rewrite` gives them: without the edits that break its meaning limit."""

    plain: Run
    summary: str = ""
    """How many edits were undone."""

    def __post_init__(self) -> None:
        self.decodes, self.codec, self.training = True, self.plain.codec, self.plain.training

    def __str__(self) -> str:
        return f"{self.plain}, checked"

    def outputs(self, test: TestSet) -> Outputs:
        limits = self.training[0].meaning_limits
        pairs = [
            (row.source, text if Rewrite(text, complete).usable else row.source)
            for row, (text, complete) in zip(test.examples, self.plain.written(test), strict=True)
        ]

        def check(some: list[tuple[str, str]]) -> list[tuple[str, int, int]]:
            found = meaning.check(limits, [source for source, _ in some], [text for _, text in some])
            return [(one.text, len(one.kept), len(one.undone)) for one in found]

        def key() -> object:
            models = [version_of(limit.loaded.model) for limit in limits if limit.loaded.model]
            return [[limit.stored(0) for limit in limits], models, code_of(rewards), pairs]

        rows = cached(test.cache, test.cache and key(), partial(processes.sharded, check, pairs))
        texts, kept, undone = zip(*rows, strict=True)
        self.summary = meaning.summary(sum(kept), sum(undone))
        return [(text, True) for text in texts]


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
            if len(found := strings(texts) or []) != len(rows):
                raise MorlError(f"{expected}, but for {len(rows):,} it returned {reprlib.repr(texts)}")
            return [(text, True) for text in found]

        return processes.sharded(call, test.examples)


def strings(value: Any) -> list[str] | None:
    """A list, array or column as a list, if it holds only texts."""
    if isinstance(value, str | bytes | Mapping | set) or not hasattr(value, "__iter__"):
        return None
    items = list(value)
    return items if all(isinstance(item, str) for item in items) else None
