"""Every setting of a recipe, with its default and meaning."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

import rewards
from morl.data import DataSpec
from morl.settings.evaluation import Evaluate
from morl.settings.methods import Prompting, Rerank, SelfTraining, Sweep
from morl.settings.sections import Optimisation, Section
from morl.settings.styles import Styles
from morl.settings.terms import TermSpec
from morl.settings.training import PPO, SFT, DeepSpeed, Hardware, Runtime, Scorer
from rewards.errors import suggest

FolderName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Data(Section):
    """The rows. Each is a path, or a mapping as in data.md."""

    all: DataSpec | None = None
    """One data set, to be split into whichever of `train`, `dev` and `test` are not given."""
    train: DataSpec | None = None
    """Pairs for SFT."""
    prompts: DataSpec | None = None
    """Inputs for PPO. By default, the sources of `train`."""
    dev: DataSpec | None = None
    """Rows on which SFT and PPO choose the policy to export. By default, some training rows are held out."""
    test: DataSpec | None = None
    """Rows for the comparison."""

    @model_validator(mode="before")
    @classmethod
    def _split(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not given.get("all"):
            return given
        whole = given["all"] if isinstance(given["all"], dict) else {"path": given["all"]}
        # A part that names no data of its own, as `train: {limit: 100}` does not, adds its settings to the split's.
        stated = {name: given.get(name, {}) for name in ("train", "dev", "test")}
        parts = {
            name: whole | {"part": name} | more
            for name, more in stated.items()
            if isinstance(more, dict) and not more.keys() & {"path", "dataset", "source"}
        }
        return given | parts | {"all": None}


class PolicySpec(Section):
    """The model that rewrites."""

    model: str = "facebook/bart-base"
    """Hub name or folder."""
    template: str | None = None
    """The prompt. It may name any column. By default the one saved with the model, else its family's."""
    suffix: str | None = None
    """Text that closes each target and is removed from outputs, such as ` ]]`."""
    trust_remote_code: bool = False
    """Let the model's own Python files run."""

    @property
    def options(self) -> dict[str, Any]:
        """For `Policy.load` and `Codec`."""
        return self.model_dump(exclude={"model"})


class Recipe(Section):
    """A whole experiment."""

    version: Literal[1, 2] = 2
    """The recipe format."""
    output_dir: Path = Path("runs/default")
    """Where every stage writes."""
    seed: NonNegativeInt = 0
    """Seeds data order, dropout, new weights and sampling."""
    tracker: Literal["tensorboard", "wandb", "none"] = "tensorboard"
    """Where training curves go, beside each stage's `log.jsonl`."""
    reward_units: Literal["published", "spread"] = "published"
    """What a weight multiplies: the metric as it is, or divided by its spread on the starting policy's samples."""
    data: Data = Data()
    policy: PolicySpec = PolicySpec()
    styles: Styles | None = None
    scorers: dict[FolderName, Scorer] = {}
    prompt: Prompting | None = None
    rerank: Rerank | None = None
    sft: SFT | None = None
    self_training: SelfTraining | None = None
    reward: dict[str, TermSpec] = {}
    ppo: PPO | None = None
    evaluate: Evaluate | None = None
    sweep: Sweep | None = None
    hardware: Hardware = Hardware()
    deepspeed: DeepSpeed | None = None

    @model_validator(mode="after")
    def _held_out_metrics_exist(self) -> Self:
        known = self.evaluate.metrics if self.evaluate else {}
        for name in self.ppo.held_out if self.ppo else []:
            if name not in known:
                raise ValueError(f"ppo.held_out needs {name!r} in evaluate.metrics.{suggest(name, known)}")
        return self

    @property
    def needs_calibration(self) -> bool:
        return self.reward_units == "spread" or any(spec.anchors for spec in self.reward.values())

    def load_reward(self) -> rewards.Reward:
        return rewards.Reward({name: spec.term() for name, spec in self.reward.items()}, self.reward_units)

    @property
    def runtime(self) -> Runtime:
        return Runtime(seed=self.seed, tracker=self.tracker, hardware=self.hardware, deepspeed=self.deepspeed)

    def seeded(self, stage: Optimisation) -> Self:
        return self if stage.seed is None else self.model_copy(update={"seed": stage.seed})

    @property
    def ppo_start(self) -> str:
        if self.self_training:
            return str(self.round_folder(self.self_training.rounds))
        return str(self.output_dir / "sft") if self.sft else self.policy.model

    @property
    def last_policy(self) -> str:
        return str(self.output_dir / "ppo") if self.ppo else self.ppo_start

    @property
    def searched_model(self) -> str:
        """The one that `prompt` and `rerank` run."""
        return (self.prompt.model or self.policy.model) if self.prompt else self.last_policy

    @property
    def has_sft_policy(self) -> bool:
        """Self-training with no pairs takes only its settings from `sft`."""
        return bool(self.data.train if self.self_training else self.sft)

    def round_folder(self, number: int) -> Path:
        return self.output_dir / "self_training" / f"round-{number}"
