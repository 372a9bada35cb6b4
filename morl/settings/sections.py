"""Settings that several stages share."""

from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

Fraction = Annotated[float, Field(ge=0, le=1)]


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
    seed: NonNegativeInt | None = None
    """For this stage alone. By default the recipe's."""
