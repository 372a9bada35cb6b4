"""The settings of SFT, scorers and PPO, and of the machine that they run on."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from morl.data import DataSpec
from morl.settings.methods import Augment, RewardLoss
from morl.settings.sections import BatchSize, Count, Epochs, Fraction, Lora, Optimisation, Section, Tokens
from morl.settings.styles import Lists
from rewards.metrics.faithfulness import DEFAULT_MODEL as ENTAILMENT_MODEL


class Supervised(Optimisation):
    """Training on fixed examples."""

    epochs: Epochs = 3
    """Passes over the data."""
    batch_size: BatchSize = 16
    """Examples in a step, over all processes."""
    warmup: Fraction = 0.1
    """Share of the steps over which the rate rises. It then falls linearly to zero."""


class Scorer(Supervised):
    """A small model to train first. It lands in `output_dir/scorers/NAME`."""

    kind: Literal["classifier", "language_model", "ranker", "channel", "faithfulness"]
    """What to train. A `channel` is an encoder-decoder that learns to write each source from its reference.
    `faithfulness` adapts that metric to your pairs, and has defaults of its own: see meaning.md."""
    model: str
    """Hub name or folder to start from. For `faithfulness` it is an entailment model, by default the metric's."""
    data: DataSpec | None = None
    """Rows with `text`, and `label` for a classifier. For a ranker, `ranked`: a list of texts, strongest first.
    For a channel or `faithfulness`, pairs."""
    dev: DataSpec | None = None
    """Rows like those of `data`, on which the best epoch is chosen. By default, some are held out."""
    classes: dict[str, DataSpec] | None = None
    """In place of `data`: the texts of each label."""
    label: str | None = None
    """For a language model: train only on rows with this label."""
    lists: Lists | None = None
    """For a ranker: have a model write the lists, from the texts in `data`."""
    lora: Lora | None = None
    """Train adapters in place of the whole model."""
    examples: Annotated[int, Field(ge=2, le=10_000_000)] = 2000
    """For `faithfulness`: the most sentence pairs to make and train on, about half of them with a fault."""
    masked_model: str | None = "distilbert/distilbert-base-uncased"
    """For `faithfulness`: a masked language model that suggests plausible wrong words. With `null`, all the faults
    are made by rule."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_faithfulness(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("kind") != "faithfulness":
            return given
        return {"model": ENTAILMENT_MODEL, "epochs": 1, "learning_rate": 3e-5, "freeze_embeddings": True} | given

    @model_validator(mode="after")
    def _one_source_of_texts(self) -> Self:
        if (self.data is None) == (self.classes is None):
            raise ValueError("give either data or classes")
        if self.label is not None and self.kind != "language_model":
            raise ValueError("label is for a language model; a classifier learns every label")
        if self.classes and self.kind in ("ranker", "channel", "faithfulness"):
            raise ValueError(f"a {self.kind} scorer takes data, not classes")
        if self.lists and self.kind != "ranker":
            raise ValueError("only a ranker takes lists")
        self.only_with(not self.lists, "lists of your own", "dev")
        self.only_with(self.kind == "faithfulness", "kind: faithfulness", "examples", "masked_model")
        return self


class SFT(Supervised):
    """Supervised fine-tuning on `data.train`, with loss on the target alone."""

    copy_data: DataSpec | None = None
    """Unpaired text that the policy first learns to copy."""
    copy_epochs: Epochs = 1
    """Passes over `copy_data`."""
    noise_data: DataSpec | None = None
    """Clean unpaired text. The policy next learns to restore it from a learner's faults, in one pass."""
    reverse: tuple[str, str] | None = None
    """Also learn each pair backwards, with these two columns exchanged: `[source_style, target_style]`."""
    augment: Augment | None = None
    """Add pairs with changed sources."""
    dropout: dict[str, Fraction] | None = None
    """Rates, by the names in the model's config: `{dropout: 0.15, attention_dropout: 0.1}`."""
    label_smoothing: Fraction | None = None
    """The share of each target's probability that is spread over the vocabulary."""
    reward_loss: RewardLoss | None = None
    """Also learn from the reward."""
    lora: Lora | None = None
    """Train adapters in place of the whole model."""

    @model_validator(mode="after")
    def _all_take_effect(self) -> Self:
        self.only_with(self.copy_data, "copy_data", "copy_epochs")
        return self


def _usual_group_size(given: dict[str, Any]) -> int:
    batch = given.get("batch_size", 1)
    sizes = (4, 3, 2, *range(5, batch + 1)) if given.get("baseline") != "value" else ()
    return next((size for size in sizes if batch % size == 0), 1)


class PPO(Optimisation):
    """Optimisation of the reward. See ppo.md."""

    learning_rate: PositiveFloat = 1e-5
    """Constant, so that more `steps` continue a run."""
    freeze_embeddings: bool = True
    """Leave the token embeddings, and the output layer if it is tied to them, as they are."""
    save_every: PositiveInt = 20
    """Steps between checkpoints."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Adam's first beta. At the usual 0.9 the policy answers its multipliers late, and swings across its limits."""
    steps: Count = 100
    """Rounds of sampling and updating."""
    batch_size: BatchSize = 32
    """Samples in a step, over all processes."""
    baseline: Literal["group", "value"] | None = None
    """What a sample's reward is compared with: the other samples of its prompt, or a learnt value head.
    By default `group`, unless `group_size` or `batch_size` is 1."""
    group_size: BatchSize = Field(default_factory=_usual_group_size)
    """Samples for each prompt. By default 1 with a value head, and otherwise 4, or a size near it that divides
    `batch_size`."""
    minibatch_size: BatchSize | None = None
    """Samples in an update, over all processes. By default the whole batch."""
    epochs: Epochs = 1
    """Passes over each batch."""
    temperature: PositiveFloat = 0.8
    """Of the sampler, the trained policy and the reference alike."""
    top_k: Annotated[int, Field(ge=2, le=256)] | None = None
    """Sample and train among only this many of the likeliest tokens. At a high `temperature`, that explores edits
    which the policy finds plausible but would seldom make."""
    credit: Literal["sample", "edit"] = "sample"
    """What gets an advantage: each whole sample, or each of its edits, scored alone. `edit` is for light rewrites."""
    sft_coef: NonNegativeFloat = 0.0
    """Weight of a supervised loss on `data.train`, which keeps what the pairs teach and the reward does not."""
    max_new_tokens: Tokens | None = None
    """Longest sample. By default it follows the length of each source."""
    cutoff_penalty: NonNegativeFloat = 1.0
    """Taken from the score of a sample that never ends, or is empty."""
    kl_coef: NonNegativeFloat = 0.03
    """Cost of each nat of KL from the reference."""
    kl_target: PositiveFloat | None = None
    """Adapt `kl_coef` to hold the KL of a sample near this."""
    kl_horizon: PositiveInt = 10000
    """Samples over which the adaptive coefficient reacts."""
    clip_range: PositiveFloat = 0.2
    """How far the probability ratio may move before it earns nothing."""
    value_clip_range: PositiveFloat = 0.2
    """The same for the value head."""
    value_coef: NonNegativeFloat = 0.1
    """Weight of the value loss."""
    gamma: Fraction = 1.0
    """Discount for each token."""
    gae_lambda: Fraction = 0.95
    """GAE's trade of bias for variance, with a value head."""
    whiten: bool = True
    """Give each batch's advantages mean 0 and variance 1."""
    eval_every: PositiveInt = 10
    """Steps between checks on the dev rows."""
    limit_rate: NonNegativeFloat = 0.05
    """How fast the limits' multipliers adapt. At 0, a limit is a penalty of fixed weight."""
    audit: bool = True
    """Try the reward on some bad rewrites first, and warn if it prefers them."""
    watch: bool = True
    """Stop when the rewrites of the dev rows show that the reward is being gamed."""
    meaning_judge: str = "auto"
    """What tells the watch how many dev rows change their meaning: `auto`, `none`, or an entailment model."""
    held_out: list[str] = []
    """Names from `evaluate.metrics` that the watch also follows."""
    lora: Lora | None = None
    """Train adapters in place of the whole model. The reference is then the policy with adapters off."""

    @model_validator(mode="after")
    def _all_take_effect(self) -> Self:
        if self.batch_size % self.group_size:
            raise ValueError(f"batch_size ({self.batch_size}) must be a multiple of group_size ({self.group_size})")
        if self.baseline == "group" and self.group_size == 1:
            raise ValueError("baseline: group needs a group_size of 2 or more")
        if (self.minibatch_size or 0) > self.batch_size:
            raise ValueError(f"minibatch_size ({self.minibatch_size}) is larger than batch_size ({self.batch_size})")
        self.only_with(self.value_head, "baseline: value", "value_coef", "value_clip_range", "gae_lambda")
        self.only_with(not self.value_head, "baseline: group", "credit")
        self.only_with(self.kl_target, "kl_target", "kl_horizon")
        self.only_with(self.kl_coef, "a kl_coef above 0", "kl_target")
        self.only_with(not self.lora, "whole-model training, not lora", "freeze_embeddings")
        return self

    @property
    def value_head(self) -> bool:
        return self.baseline == "value" or self.group_size == 1


class Hardware(Section):
    """How the work is laid on the machine. A run may resume with other values."""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """For training. `auto` is bf16 where the hardware has it, else fp32."""
    micro_batch_tokens: Tokens | None = None
    """Tokens in one forward and backward pass. By default 2048 on a CPU and 8192 on a GPU."""
    decode_batch_size: BatchSize = 64
    """Samples that each process decodes together in PPO."""
    activation_checkpointing: bool = False
    """Recompute each layer in the backward pass, to save memory."""


class DeepSpeed(Section):
    """Train under DeepSpeed."""

    stage: Annotated[int, Field(ge=0, le=3)] | None = None
    """The ZeRO stage. By default that of `config`, else 2."""
    offload_optimizer: bool = False
    """Keep the optimiser's state in main memory."""
    config: Path | None = None
    """Your own DeepSpeed JSON file. The recipe still sets the optimiser, batch sizes and clipping."""


class Runtime(Section):
    """What all training jobs share. In a recipe these are top-level keys."""

    seed: NonNegativeInt = 0
    tracker: Literal["tensorboard", "wandb", "none"] = "none"
    hardware: Hardware = Hardware()
    deepspeed: DeepSpeed | None = None

    def seeded(self, stage: Optimisation) -> Self:
        """With the stage's own seed, if it has one."""
        return self if stage.seed is None else self.model_copy(update={"seed": stage.seed})
