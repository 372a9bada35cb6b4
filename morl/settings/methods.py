"""The sections for work with few pairs or none, and for sweeps. See methods.md."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from morl.data import DataSpec
from morl.settings.sections import Count, Decoding, Fraction, Section, Width
from morl.settings.terms import TermSpec

Form = Literal["contrastive", "vanilla", "negation-v1", "negation-v2"]
Delimiter = Literal[
    "curly", "square", "angle", "round", "quotes", "dashes", "triple-angle", "blockquote", "bullet", "double-curly"
]
Operation = Literal[
    "spelling", "insert", "substitute", "synonym", "swap", "delete", "split", "back_translation", "learner"
]


class Prompting(Section):
    """A language model that rewrites with no training."""

    model: str | None = None
    """Hub name or folder. By default `policy.model`."""
    source_style: str | None = None
    """Such as `informal`. By default, each row's column of this name."""
    target_style: str | None = None
    """Such as `formal`. By default, each row's column of this name."""
    form: Form = "contrastive"
    """The wording."""
    delimiter: Delimiter = "curly"
    """What encloses each text."""
    template: str | None = None
    """In place of `form`. It may name any column, and `{open}`, `{close}` and `{examples}`."""
    examples: DataSpec | None = None
    """Pairs to show first. Use `limit` to take a few."""

    @model_validator(mode="after")
    def _all_take_effect(self) -> Self:
        self.only_with(not self.template, "the built-in prompt, not a template", "form")
        return self


class Rerank(Section):
    """Write several candidates and keep the best: for the prompted model if there is one, else for the last policy."""

    candidates: Width = 3
    """For each source."""
    method: Literal["beam", "sample"] = "beam"
    """How they are found."""
    temperature: PositiveFloat = 1.0
    """For `sample`."""
    by: Literal["auto", "paper", "reward"] = "auto"
    """`paper` is BERTScore times cloze style. `auto` is that for a prompted model, else the reward."""
    fluency: bool = False
    """For `paper`: also multiply by the text's probability, which tends to swamp the other two."""
    masked_model: str = "FacebookAI/roberta-large"
    """For `paper`: gives BERTScore and the cloze."""
    language_model: str = "openai-community/gpt2-large"
    """For `fluency`."""

    @model_validator(mode="after")
    def _all_take_effect(self) -> Self:
        self.only_with(self.method == "sample", "method: sample", "temperature")
        self.only_with(self.by != "reward", "by: paper", "masked_model")
        return self

    def decoding(self, usual: Decoding) -> Decoding:
        search = {"method": self.method, "beams": self.candidates, "temperature": self.temperature}
        return usual.model_copy(update=search)


class Augment(Section):
    """More pairs, made by changing the sources of `data.train`."""

    operations: Annotated[list[Operation], Field(min_length=1)]
    """Each adds pairs of its own."""
    probability: Fraction = 0.5
    """That an operation is tried on a pair."""
    rate: Fraction = 0.15
    """The share of a source's words that an operation changes. It changes at least one."""
    masked_model: str = "google-bert/bert-base-uncased"
    """For `insert` and `substitute`."""
    wordnet: str = "/usr/share/wordnet"
    """For `synonym`: the folder that holds WordNet's `data.noun`."""
    translators: tuple[str, str] = ("Helsinki-NLP/opus-mt-en-de", "Helsinki-NLP/opus-mt-de-en")
    """For `back_translation`: the models there and back."""
    translator_templates: tuple[str, str] = ("{source}", "{source}")
    """Their prompts."""


class RewardLoss(Section):
    """Add the reward of the policy's own samples to the supervised loss."""

    weight: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The reward's share of the loss."""
    terms: list[str] = []
    """Names from `reward`. By default, all that are not limits."""


class SelfTraining(Section):
    """Rewrite unpaired text, keep the best pairs, and fine-tune afresh on those and `data.train`, as `sft` says."""

    data: DataSpec
    """The sources to rewrite."""
    keep: Count = 1000
    """Pairs kept in each round."""
    balance: str | None = None
    """A column whose values share `keep` equally."""
    rounds: Width = 1
    """The first teacher is the prompted model, or else the SFT policy. Each later one is the round before."""
    product: dict[str, TermSpec] = {}
    """Terms whose geometric mean ranks the pairs, with weights as powers. By default the reward ranks them."""


class Sweep(Section):
    """What `morl sweep` tries."""

    values: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """For each setting, such as `ppo.learning_rate`, a list. Every combination is a trial."""
    variants: dict[str, dict[str, Any]] = {}
    """Named sets of settings. Each is a trial, or with `values`, a grid of them."""
    random: PositiveInt | None = None
    """Run only this many of the trials, drawn at random."""
    seeds: Width = 1
    """Runs of each trial."""
    reseed: list[Literal["sft", "ppo"]] = ["sft", "ppo"]
    """The stages that differ between those runs. Scorers never do."""
    baseline: str | None = None
    """The trial that the others are tested against. By default the SFT policy that all go on from, or the input."""
    choose: str | None = None
    """A metric. Trials are compared on dev, and only the best by this goes on to test. Without it, all do."""

    @field_validator("values", mode="before")
    @classmethod
    def _by_dotted_key(cls, values: object) -> object:
        return dict(dotted(values)) if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _searches_choose(self) -> Self:
        if self.values and not self.choose:
            raise ValueError("values are a search, so name the metric to choose by on dev, as in choose: bleu")
        return self


def dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """`a.b: 1` and `a: {b: 1}` are one setting."""
    for key, value in settings.items():
        yield from dotted(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [(prefix + key, value)]
