"""A PPO run: what it is made from, whether that is sound, and how its loop is set up and ended."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import rewards
from morl import data
from morl.data import DataSpec
from morl.data.example import Example, evenly, metric_inputs
from morl.errors import MorlError
from morl.policy import Policy, provenance, template
from morl.policy.codec import Codec
from morl.policy.meaning import MeaningLimit
from morl.policy.source import PolicySource
from morl.ppo import audit
from morl.ppo.calibration import StartStatistics
from morl.ppo.constraints import Constraints, adaptive
from morl.ppo.loop import Loop
from morl.ppo.reference import Reference
from morl.ppo.selection import Selection
from morl.ppo.state import PPOState
from morl.ppo.watch import Watch
from morl.settings.sections import Decoding
from morl.settings.training import PPO, Runtime
from morl.storage.fingerprints import paths_in
from morl.train import processes
from morl.train.engine import Engine, reseed, uses_deepspeed
from morl.train.folders import StageFolder
from morl.train.identity import reward_identity, reward_inputs
from morl.train.remarks import Remarks
from morl.train.rows import MOST, NOT_CHECKED, count_unwritable, encoded, holdout_share, train_and_dev
from morl.train.run import Run
from morl.train.sft import tokenised
from rewards import Metric, Reward, RewardError
from rewards.metrics.meaning_changed import judge_model

log = logging.getLogger(__name__)

AUDITED_ROWS = 16


@dataclass
class PPOJob:
    start: PolicySource
    reward: Reward
    prompts: DataSpec
    dev_data: DataSpec | None
    settings: PPO
    runtime: Runtime
    output_dir: Path
    held_out: Mapping[str, Metric] = field(default_factory=dict)
    """Metrics that the watch also follows."""
    train_data: DataSpec | None = None
    """Pairs for `sft_coef`."""

    def check(self) -> None:
        if not any(term.weight for term in self.reward.terms.values()):
            raise MorlError("ppo needs a reward with at least one term whose weight is not 0")
        if self.held_out and self.settings.holdout == 0 and not self.dev_data:
            raise MorlError("ppo.held_out needs dev rows: give data.dev, or leave ppo.holdout unset")
        if self.settings.meaning_judge not in ("auto", "none"):
            rewards.load("meaning_changed", model=self.settings.meaning_judge).check()
        if bool(self.settings.sft_coef) != bool(self.train_data):
            raise MorlError("ppo.sft_coef and its pairs go together. Those are data.train, or in Python, train=")
        codec = self.start.check()
        _ = self._pairs
        prompts, dev = self._rows
        reward_identity(self.reward, prompts, codec)
        reward_identity(Reward(self.held_out) if self.held_out else None, dev or prompts, codec)

    def inputs(self) -> Iterable[Path]:
        return [
            *paths_in([self.start.model, self.prompts, self.dev_data, self.train_data]),
            *reward_inputs(self.reward),
        ]

    def folder(self) -> StageFolder:
        settings = self.settings
        found = {"seed": None, "baseline": "value" if settings.value_head else "group"}
        identity = {
            "seed": self.runtime.seed,
            "data": {"prompts": self.prompts, "dev": self.dev_data, "train": self.train_data},
            "policy": self.start.identity(),
            "reward": reward_identity(self.reward, self._rows[0], self.start.codec, self._adaptive),
            "reward_units": self.reward.units,
            "ppo": dict(settings) | found,
        }
        return StageFolder(self.output_dir, identity, self.inputs(), settings.steps, may_stop=settings.watch)

    def train(self, folder: StageFolder) -> None:
        settings, remarks = self.settings, Remarks()
        reseed(self.runtime.seed)
        policy = self.start.load()
        prompts, dev = self._usable(policy.codec, holdout_share(folder, settings.holdout), remarks)
        held = {provenance.digest(row.source) for row in dev} - {provenance.digest(row.source) for row in prompts}
        pairs = tokenised(policy, [row for row in self._pairs if provenance.digest(row.source) not in held], remarks)
        self._record(policy, prompts + [row for row, _ in pairs], dev)
        policy.choose_trainable(settings, settings.lora)
        reference = Reference(policy.network, settings.lora is not None, uses_deepspeed(self.runtime))
        if settings.value_head:
            policy.network.add_value_head()
        engine = Engine(policy.network, settings, self.runtime, settings.momentum)
        policy.network.autocast = engine.autocast
        # Dropout stays off throughout, so that the trained policy is the one that was sampled.
        policy.network.eval()
        start = StartStatistics(self.reward, lambda: policy, policy.codec, prompts, dev, *self._sampling)

        with Run(folder, engine, self.runtime, settings.steps, PPOState(kl_coef=settings.kl_coef)) as run:
            state = run.state
            with engine.whole():
                state.calibration = state.calibration or start.calibration(spreads=bool(self._adaptive))
                constraints = Constraints(self.reward, state.calibration, settings.limit_rate, state.multipliers)
                if run.step == 0:
                    self._begin(start, constraints, state)
            if state.audit:
                remarks.warn(f"{state.audit} The audit command shows more.")
            policy.codec.provenance.meaning_limits = MeaningLimit.all_of(constraints.reward)
            watch = (
                Watch(constraints.reward, self.held_out, self._judge(dev, remarks), dev, policy.codec) if dev else None
            )
            selection = Selection(settings, constraints, watch, state) if watch else None
            loop = Loop(
                run,
                settings,
                policy,
                reference,
                constraints,
                start.decoding,
                dev,
                selection,
                [pair for _, pair in pairs],
            )
            first = loop.keep_if_best(start.greedy) if dev and run.step == 0 else {}

            loop.train(prompts, {f"start/{name}": mean for name, mean in first.items()})

            remarks.notes += ["The reward was not audited."] * (not settings.audit)
            if selection:
                selection.remark(remarks)
            else:
                run.keep(policy.write)
                unmet = [name for name, multiplier in state.multipliers.items() if multiplier.recent > 0]
                remarks.warnings += [NOT_CHECKED, *(f"The limit on {n} is NOT met by the last samples." for n in unmet)]
            run.finish(remarks, policy.codec.provenance, state.best.means if state.best else {})

    def statistics(self, codec: Codec | None, needs_policy: bool) -> StartStatistics:
        """Of the rows and the policy that training would start with, for using its reward without training."""
        policy = cache(self.start.load)
        if needs_policy:
            codec = policy().codec
            rows = self._usable(codec, self.settings.holdout, Remarks())
        else:
            rows = train_and_dev(*self._read([]), self.settings.holdout, Remarks())
        return StartStatistics(self.reward, policy, codec, *rows, *self._sampling)

    @property
    def _adaptive(self) -> list[str]:
        return adaptive(self.reward, self.settings.limit_rate)

    @property
    def _sampling(self) -> tuple[Decoding, int]:
        settings, size = self.settings, self.runtime.hardware.decode_batch_size
        decoding = Decoding(**settings.model_dump(include={"temperature", "top_k", "max_new_tokens"}), batch_size=size)
        return decoding, self.runtime.seed

    @cached_property
    def _rows(self) -> tuple[list[Example], list[Example]]:
        return self._read(template.columns(self.start.codec.template))

    @cached_property
    def _pairs(self) -> list[Example]:
        needs = ["references", *template.columns(self.start.codec.template)]
        return data.read(self.train_data, needs=needs) if self.train_data else []

    def _read(self, columns: list[str]) -> tuple[list[Example], list[Example]]:
        """The prompts and the dev rows, with the template's columns and all that the reward and the watch will read."""
        needs = {*self.reward.needs, *columns}
        on_dev = needs.union({"references"} & self.reward.anchors, *(metric.needs for metric in self.held_out.values()))
        dev = data.read(self.dev_data, **metric_inputs(on_dev)) if self.dev_data else []
        prompts = data.read(self.prompts, **metric_inputs(needs if dev else on_dev))
        if not (filled := [row for row in prompts if row.source.strip()]):
            raise MorlError(f"{self.prompts}: every source is empty")
        return filled, [row for row in dev if row.source.strip()]

    def _usable(self, codec: Codec, holdout: float | None, remarks: Remarks) -> tuple[list[Example], list[Example]]:
        """The prompts and the dev rows that fit the model. If too few to hold any out, the prompts serve as both."""
        prompts, dev = (
            [row for row, _ in encoded(rows, lambda row: [codec.fits(row) or None], codec.window, remarks)]
            for rows in train_and_dev(*self._rows, holdout, remarks)
        )
        if not dev and holdout is None:
            remarks.warn("There are too few prompts to hold any out, so the policy is checked on those it trains on.")
            dev = evenly(prompts, MOST)
        count_unwritable(codec, prompts, remarks)
        return prompts, dev

    def _record(self, policy: Policy, prompts: list[Example], dev: list[Example]) -> None:
        """Note in the policy what it is trained and chosen on, for later comparisons."""
        policy.remember(prompts)
        record = policy.codec.provenance
        record.dev_sources |= {provenance.digest(row.source) for row in dev}
        for name, term in self.reward.terms.items():
            if term.weight:
                record.metrics[name] = term.metric.signature
                record.models |= set(filter(None, [term.metric.model]))

    def _judge(self, dev: list[Example], remarks: Remarks) -> Metric | None:
        """For the watch. Unless the user named its model, training goes on without one that cannot work."""
        in_reward = any(term.metric.kind == "faithfulness" for term in self.reward.terms.values())
        if not (model := judge_model(self.settings.meaning_judge, in_reward)):
            return None
        judge, sources = rewards.load("meaning_changed", model=model), [row.source for row in dev]
        try:
            processes.on_main(judge.check)
            processes.on_main(lambda: judge(sources=sources, completions=sources))  # Can it read them?
        except (RewardError, MorlError) as error:
            if self.settings.meaning_judge != "auto":
                raise
            remarks.warn(f"The watch does not follow changes of meaning. {error}")
            return None
        return judge

    def _begin(self, start: StartStatistics, constraints: Constraints, state: PPOState) -> None:
        """All that is read from the starting policy."""
        greedy = start.greedy if start.dev else []
        if state.multipliers:
            constraints.begin(start.samples, greedy or start.samples)
        if self.settings.audit:
            state.audit = audit.examine(constraints, start, AUDITED_ROWS, skip=["empty"]).warning()
        if self.settings.batch_size == 1 and not self.settings.baseline:
            log.info("A batch of one sample has no group to compare it with, so the baseline is a value head.")
