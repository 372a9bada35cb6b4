"""Settings that several stages share."""

from typing import Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

import rewards


class Section(BaseModel):
    """Part of a recipe. Unknown keys are errors, and the docstring under a field documents it."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class Decoding(Section):
    """How a policy chooses its words."""

    method: Literal["greedy", "beam", "sample"] = "greedy"
    """The search."""
    beams: PositiveInt = 4
    """Beam width, for `beam`."""
    temperature: PositiveFloat = 1.0
    """For `sample`."""
    seed: NonNegativeInt = 0
    """For `sample`."""
    max_new_tokens: PositiveInt | None = None
    """Longest output. By default it follows the length of each source."""
    batch_size: PositiveInt = 32
    """Rows decoded together. It changes speed and memory, not results."""
    draft: bool = True
    """Use the source as a draft of the output. It changes speed, not results."""


class MetricSpec(Section):
    """A metric. Keys other than those below are its options."""

    model_config = ConfigDict(extra="allow")

    metric: str
    """A name from `morl metrics`, `file.py:function` or `module:function`."""

    def load(self) -> rewards.Metric:
        return rewards.load(self.metric, **(self.model_extra or {}))


class TermSpec(MetricSpec):
    """One term of the reward. Keys other than those below are the metric's options."""

    weight: float = 1.0
    """Multiplies the metric, or a limit's shortfall. 0 only logs."""
    at_least: float | None = None
    """Makes the term a limit, free while the metric is at or over this."""
    at_most: float | None = None
    """Makes the term a limit, free while the metric is at or under this."""

    @model_validator(mode="after")
    def _limits_can_be_met(self) -> Self:
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("at_least is greater than at_most")
        return self

    def term(self) -> rewards.Term:
        return rewards.Term(self.load(), weight=self.weight, at_least=self.at_least, at_most=self.at_most)


class Lora(Section):
    """Low-rank adapters on every linear layer but the output. The export is merged."""

    rank: PositiveInt = 16
    """Rank of each adapter."""
    alpha: PositiveFloat = 32.0
    """The adapter's output is scaled by alpha / rank."""


class Optimisation(Section):
    """AdamW, as every training stage runs it."""

    learning_rate: PositiveFloat = 5e-5
    """The peak rate."""
    weight_decay: NonNegativeFloat = 0.0
    """Applied to matrices, not to biases and norms."""
    max_grad_norm: PositiveFloat = 1.0
    """Gradients are clipped to this norm."""
    freeze_embeddings: bool = False
    """Leave the token embeddings, and the output layer if it is tied to them, as they are."""
    save_every: PositiveInt = 200
    """Steps between checkpoints."""
