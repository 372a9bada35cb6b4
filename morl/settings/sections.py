"""Settings that several stages share."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Fraction = Annotated[float, Field(ge=0, le=1)]
# Upper limits, well above real use, so that a slip of the keyboard is refused and does not run for ever.
Width = Annotated[int, Field(gt=0, le=256)]
Epochs = Annotated[int, Field(gt=0, le=10_000)]
BatchSize = Annotated[int, Field(gt=0, le=65_536)]
Tokens = Annotated[int, Field(gt=0, le=1_048_576)]
Count = Annotated[int, Field(gt=0, le=10_000_000)]


class Section(BaseModel):
    """Part of a recipe. Unknown keys are errors, and the docstring under a field documents it."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    def only_with(self, applies: object, condition: str, *names: str) -> None:
        """Refuse these settings where they are changed from their defaults, but would have no effect."""
        for name in () if applies else names:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} has an effect only with {condition}")


class Decoding(Section):
    """How a policy chooses its words."""

    method: Literal["greedy", "beam", "sample"] = "greedy"
    """The search. Giving `beams` or `temperature` implies its own."""
    beams: Width = 4
    """Beam width, for `beam`."""
    temperature: PositiveFloat = 1.0
    """For `sample`."""
    top_k: Width | None = None
    """For `sample`: choose among only this many of the likeliest tokens, and only plausible ones. See ppo.md."""
    seed: NonNegativeInt = 0
    """For `sample`."""
    max_new_tokens: Tokens | None = None
    """Longest output. By default it follows the length of each source."""
    batch_size: BatchSize = 32
    """Rows decoded together. It changes speed and memory, not results."""
    draft: bool = True
    """Use the source as a draft of the output. It changes speed, not results."""

    @model_validator(mode="before")
    @classmethod
    def _implied_method(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        samples = "temperature" in given or given.get("top_k")
        return {"method": "beam" if "beams" in given else "sample" if samples else "greedy"} | given

    @model_validator(mode="after")
    def _all_take_effect(self) -> Self:
        self.only_with(self.method == "beam", "method: beam", "beams")
        self.only_with(self.method == "sample", "method: sample", "temperature", "top_k")
        return self


class Lora(Section):
    """Low-rank adapters on every linear layer but the output. The export is merged."""

    rank: Annotated[int, Field(gt=0, le=4096)] = 16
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
    holdout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """With no dev data, the share of the training rows that serve as dev. By default a tenth, up to 128 sources.
    At 0 nothing is checked, and the last step is exported."""
    seed: NonNegativeInt | None = None
    """For this stage alone. By default the recipe's."""
