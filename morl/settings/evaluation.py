"""The `evaluate` section of a recipe."""

from typing import Annotated

from pydantic import Discriminator, Field, Tag, field_validator

from morl.data import DataSpec
from morl.settings.sections import Decoding, Section
from morl.settings.terms import MetricSpec


class PromptedModel(Section):
    """A model behind an OpenAI-compatible endpoint, prompted to rewrite."""

    url: str
    """The API's base address, such as `http://localhost:8000/v1`."""
    model: str
    """The model's name there."""
    template: str
    """The prompt. It may name any column."""
    key_env: str | None = None
    """The environment variable that holds the API key. Unset, only OpenAI's own API gets one: `OPENAI_API_KEY`."""
    max_tokens: Annotated[int, Field(gt=0, le=1_000_000)] = 512
    """Longest reply."""

    def __str__(self) -> str:
        return f"{self.model} at {self.url}"


def _form(system: object) -> str:
    return "seeds" if isinstance(system, list) else "endpoint" if isinstance(system, dict | PromptedModel) else "path"


# Tagged, so that a mistake is reported for the form that was written and not for all three.
SystemSpec = Annotated[
    Annotated[str, Field(min_length=1), Tag("path")]
    | Annotated[list[str], Field(min_length=1), Tag("seeds")]
    | Annotated[PromptedModel, Tag("endpoint")],
    Discriminator(_form),
]


class Evaluate(Section):
    """The comparison on `data.test`. See evaluation.md."""

    systems: dict[str, SystemSpec] = {}
    """Beside this run's sft and ppo: a policy, a file of outputs, a list of either (seeds), or an endpoint."""
    metrics: dict[str, MetricSpec] = {}
    """Metrics to report beside the reward's terms. By default, some that suit the data."""
    model_metrics: bool | None = None
    """Whether the defaults include perplexity and similarity, from the hub. By default, if nothing is trained."""
    meaning_judge: str = "auto"
    """What judges the `meaning_changed` column: `auto`, `none`, or an entailment model."""
    baseline: str | None = None
    """The system that the others are tested against. By default `sft` if there is one, else `input`."""
    by: list[str] = []
    """Columns of the test data, or of `ratings`, to break the results down by."""
    ratings: DataSpec | None = None
    """`{source, output, rating}` rows, to correlate each metric with."""
    rankings: DataSpec | None = None
    """`ranked` rows, to see how often each metric has their order."""
    styles: DataSpec | None = None
    """`{text, label}` rows, for tables of each style against each."""
    decoding: Decoding = Decoding()
    """How policies decode."""
    plot: tuple[str, str] | None = None
    """The style and meaning metrics that the report's plot opens on. By default, guessed from their kinds."""
    resamples: Annotated[int, Field(ge=100, le=100_000)] = 1000
    """Draws for each interval and each test."""
    samples: Annotated[int, Field(ge=0, le=1000)] = 3
    """Test rows whose rewrites are printed under the table."""

    @field_validator("by", mode="before")
    @classmethod
    def _one_or_many(cls, columns: object) -> object:
        return [columns] if isinstance(columns, str) else columns
