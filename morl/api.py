"""The library's functions. Each builds the same job that a recipe's section does, from Python values."""

import atexit
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import rewards
from morl import data
from morl.data import DataSpec, Rows
from morl.data.example import metric_inputs
from morl.data.reading import as_spec
from morl.errors import MorlError
from morl.methods.fine_tuning import sft_job
from morl.methods.ranking import Rewriter
from morl.methods.writing import GradedLists
from morl.policy import Policy, template
from morl.policy.source import PolicySource
from morl.ppo import audit as auditing
from morl.ppo.calibration import StartStatistics
from morl.ppo.job import PPOJob
from morl.settings.keywords import parse
from morl.settings.methods import Rerank
from morl.settings.sections import Decoding, Optimisation
from morl.settings.training import PPO, SFT, Runtime, Scorer
from morl.train import processes
from morl.train.folders import StageFolder
from morl.train.jobs import Job, check_runtime, run_job
from morl.train.scorers import ScorerJob
from rewards import Metric, Reward, as_reward
from rewards.reward import RewardLike, TermLike

Folder = str | os.PathLike[str]
Model = Policy | Folder
"""A policy in memory, a folder, or a name on the Hugging Face hub."""
S = TypeVar("S", bound=Optimisation)

_POLICY_KEYS = ("template", "suffix", "trust_remote_code")


def sft(
    model: Model,
    train: Rows,
    dev: Rows | None = None,
    *,
    reward: RewardLike | None = None,
    output_dir: Folder | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Policy:
    """Fine-tune a model on pairs, and return the epoch with the lowest loss on dev.

    Args:
        model: A `Policy`, a folder or a hub name. It is left as it was.
        train: Rows with `source` and `target`: a list of dicts, a `Dataset`, a `DataFrame` or a path.
        dev: Pairs on which to choose the epoch. By default a tenth of `train`, if it has 40 sources or more.
        reward: Only for the `reward_loss` setting.
        output_dir: Where to keep the policy, its log and its checkpoints. The same call then resumes or reuses them.
        overwrite: Train afresh if `output_dir` was made with other inputs. Its policy stays until the new one is whole.
        settings: Those of a recipe's `sft` section, such as `epochs=3`, `learning_rate=1e-4` and `lora={"rank": 8}`.
            Also `template`, `suffix`, `trust_remote_code`, `seed`, `tracker`, `hardware` and `deepspeed`.
    """
    options, (section, runtime) = _policy_options(settings), _parse(SFT, settings)
    if reward is not None and not section.reward_loss:
        raise MorlError("sft uses a reward only with reward_loss={}. To optimise a reward, use morl.ppo")
    terms = _checked(reward) if reward is not None else None
    with _started(runtime, output_dir, "sft") as folder, _source(model, options, folder) as start:
        _run(sft_job(start, as_spec(train), _spec(dev), section, runtime, folder, terms), output_dir, overwrite)
        return Policy.load(folder, trust_remote_code=start.trust_remote_code)


def ppo(
    model: Model,
    reward: RewardLike,
    prompts: Rows,
    dev: Rows | None = None,
    *,
    train: Rows | None = None,
    reward_units: Literal["published", "spread"] | None = None,
    held_out: Mapping[str, TermLike] | Sequence[str] = (),
    output_dir: Folder | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Policy:
    """Optimise a policy's reward with PPO and a KL penalty, and return the step that did best on dev.

    Args:
        model: A `Policy`, a folder or a hub name. It is left as it was, and is the reference for the KL penalty.
        reward: A function such as `f(completions, sources) -> list[float]`, a `Metric`, a `Reward`, or a dict of terms.
        prompts: The texts to practise on: strings, rows with `source`, a `Dataset` or a path.
        dev: Rows on which to watch the policy and choose it. By default a tenth of `prompts`.
        train: Pairs, for the `sft_coef` setting.
        reward_units: `"spread"` divides each metric by its standard deviation, so that equal weights pull equally.
        held_out: Metrics that are not in the reward, by name. Training stops if one gets clearly worse.
        output_dir: Where to keep the policy, its log and its checkpoints. The same call then resumes or reuses them,
            and a larger `steps` continues.
        overwrite: Train afresh if `output_dir` was made with other inputs. Its policy stays until the new one is whole.
        settings: Those of a recipe's `ppo` section, such as `steps=100`, `batch_size=32` and `kl_coef=0.03`.
            Also `template`, `suffix`, `trust_remote_code`, `seed`, `tracker`, `hardware` and `deepspeed`.
    """
    named = held_out if isinstance(held_out, Mapping) else {name: name for name in held_out}
    watched = {name: term.metric for name, term in _checked(named).terms.items()} if named else {}
    options, (section, runtime) = _policy_options(settings), _parse(PPO, settings | {"held_out": list(watched)})
    terms = _checked(reward, reward_units)
    with _started(runtime, output_dir, "ppo") as folder, _source(model, options, folder) as start:
        job = PPOJob(start, terms, as_spec(prompts), _spec(dev), section, runtime, folder, watched, _spec(train))
        _run(job, output_dir, overwrite)
        trained = Policy.load(folder, trust_remote_code=start.trust_remote_code)
        for limit in trained.meaning_limits if output_dir is None else ():
            limit.outlive_its_folder()
        return trained


@dataclass(frozen=True)
class TrainedScorer(os.PathLike[str]):
    """A scorer's folder, which serves as the `model` of a metric."""

    folder: Path
    kind: str
    scores: dict[str, float]
    """On dev: its loss and, for all but a language model or a channel, its accuracy."""

    def __fspath__(self) -> str:
        return str(self.folder)

    def metric(self, **options: Any) -> Metric:
        """The metric that this kind of scorer is for, as in `scorer.metric(label="formal")`."""
        name = {"language_model": "log_likelihood", "channel": "bartscore"}.get(self.kind, self.kind)
        usual = {"direction": "backward"} if self.kind == "channel" else {}
        return rewards.load(name, model=str(self.folder), **usual | options)


def train_scorer(
    kind: str,
    model: Folder | None = None,
    data: Rows | None = None,
    dev: Rows | None = None,
    *,
    output_dir: Folder | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> TrainedScorer:
    """Train a small model for a reward to use, and keep the epoch with the lowest loss on dev.

    Args:
        kind: `"classifier"` learns rows with `text` and `label`; `"language_model"`, texts of a style; `"ranker"`,
            `ranked` lists; `"channel"`, to write each source from its target; and `"faithfulness"`, from pairs, which
            edits keep the meaning.
        model: The folder or hub name to start from. Only `"faithfulness"` has a default.
        data: The rows. A classifier may have `classes={"formal": texts, "draft": texts}` instead.
        dev: Rows on which to choose the epoch. By default a tenth of the data, up to 128 texts.
        output_dir: Where to keep it. Without one, it lasts until Python exits.
        overwrite: Train afresh if `output_dir` was made with other inputs.
        settings: Those of one of a recipe's `scorers`, and `seed`, `tracker`, `hardware` and `deepspeed`.
    """
    given = {"kind": kind, "data": _spec(data), "dev": _spec(dev)} | ({"model": os.fspath(model)} if model else {})
    section, runtime = _parse(Scorer, settings | given)
    with _started(runtime, output_dir, "scorer", until_exit=True) as folder:
        lists = GradedLists(section.lists, folder / ".cache") if section.lists else None
        _run(ScorerJob(section, runtime, folder, lists), output_dir, overwrite)
    return TrainedScorer(folder, kind, StageFolder(folder, {}).record().get("outcome", {}).get("dev", {}))


def audit(reward: RewardLike, data: Rows, policy: Model | None = None, *, rows: int = 128) -> auditing.Audit:
    """See whether a reward prefers bad rewrites, such as padded or negated ones, to good ones.

    Args:
        reward: As for `ppo`.
        data: Pairs, whose targets are the good rewrites. If they are only sources, the policy's rewrites serve.
        policy: The one that PPO would start from. With it, limits are weighed as PPO would first weigh them.
            Limits relative to `sft`, and spread units, need it.
        rows: How many of the rows to use.
    """
    terms, settings = _checked(reward), PPO()
    start = _statistics(terms, data, _loaded(policy) if policy else None, Decoding(temperature=settings.temperature))
    return auditing.run(start, settings.limit_rate if policy else 0, rows)


def rerank(policy: Model, reward: RewardLike, sources: Rows, **settings: Any) -> list[str]:
    """Write several candidates for each source, and return the one with the highest reward.

    Args:
        policy: A `Policy`, a folder or a hub name.
        reward: As for `ppo`. Relative limits and spread units are measured on these sources.
        sources: Strings, rows with `source`, a `Dataset` or a path.
        settings: `candidates` (3), `method` (`"beam"` or `"sample"`), `temperature`, `seed`, `max_new_tokens` and
            `batch_size`.
    """
    keys = {key: settings.pop(key) for key in ("candidates", "method", "temperature") if key in settings}
    search = parse(Rerank, {"method": "sample" if "temperature" in keys else "beam"} | keys)
    decoding, loaded = search.decoding(parse(Decoding, settings)), _loaded(policy)
    start = _statistics(_checked(reward), sources, loaded, Decoding(temperature=PPO().temperature))
    rewriter = Rewriter(loaded, decoding, reward=start.calibrated(), count=search.candidates)
    choices = processes.sharded(rewriter.attempt, start.prompts)
    texts = [row.source for row in start.prompts]
    best = [one.text if one.usable else text for one, text in zip(choices, texts, strict=True)]
    return [one.text for one in loaded.check(texts, best)] if loaded.checks() else best


def _statistics(reward: Reward, rows: Rows, policy: Policy | None, decoding: Decoding) -> StartStatistics:
    def require() -> Policy:
        if policy is None:
            raise MorlError("give a policy: the reward is measured on one, or the rows have no targets")
        return policy

    processes.start()
    needs = {
        *reward.needs,
        *({"references"} & reward.anchors),
        *(template.columns(policy.codec.template) if policy else []),
    }
    return StartStatistics(
        reward, require, policy.codec if policy else None, data.read(rows, **metric_inputs(needs)), [], decoding, 0
    )


def _parse(section: type[S], settings: dict[str, Any]) -> tuple[S, Runtime]:
    """A recipe has these at its top level, and a call has them beside the section's own."""
    runtime = {key: settings.pop(key) for key in Runtime.model_fields if key in settings}
    return parse(section, settings), parse(Runtime, runtime)


def _policy_options(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: settings.pop(key) for key in _POLICY_KEYS if key in settings}


def _spec(rows: Rows | None) -> DataSpec | None:
    return None if rows is None else as_spec(rows)


def _checked(reward: RewardLike, units: Literal["published", "spread"] | None = None) -> Reward:
    found = as_reward(reward)
    for term in found.terms.values():
        term.metric.check()
    return type(found)(found.terms, units) if units else found


def _loaded(model: Model) -> Policy:
    processes.start()
    return model if isinstance(model, Policy) else Policy.load(_name(model))


def _name(model: object) -> str:
    if not isinstance(model, str | os.PathLike):
        raise MorlError(f"a model is a morl.Policy, a folder or a hub name, not {type(model).__name__}")
    return os.path.expanduser(model)


@contextmanager
def _source(model: Model, options: dict[str, Any], folder: Path) -> Iterator[PolicySource]:
    """A policy in memory is trained from a copy on disk, as a recipe's next stage is."""
    if not isinstance(model, Policy):
        yield PolicySource(_name(model), **options)
        return
    with _temporary(folder.parent if _on_several_machines() else None) as copy:
        processes.on_main(lambda: model.write(copy))
        yield PolicySource(str(copy), **options)


@contextmanager
def _started(runtime: Runtime, output_dir: Folder | None, stage: str, until_exit: bool = False) -> Iterator[Path]:
    """Join the job's processes, and give the folder to train in: a temporary one if there is no `output_dir`."""
    processes.start(runtime.deepspeed is not None)
    check_runtime(runtime)
    _show_messages()
    if output_dir is not None:
        yield Path(output_dir).expanduser()
        return
    if runtime.tracker == "tensorboard" or _on_several_machines():
        raise MorlError("give an output_dir: TensorBoard needs one, and so does a job on several machines")
    with _temporary(None, until_exit) as parent:
        yield parent / stage


@contextmanager
def _temporary(parent: Path | None, until_exit: bool = False) -> Iterator[Path]:
    """One folder for all the processes."""
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    folder = processes.on_main(lambda: tempfile.mkdtemp(prefix="morl-", dir=parent))
    with ExitStack() as stack:
        if processes.is_main():
            (atexit.register if until_exit else stack.callback)(shutil.rmtree, folder, ignore_errors=True)
        yield Path(folder)
        processes.gather(None)  # Every process has read what it needs.


def _on_several_machines() -> bool:
    return os.environ.get("LOCAL_WORLD_SIZE") != os.environ.get("WORLD_SIZE")


def _run(job: Job, output_dir: Folder | None, overwrite: bool) -> None:
    processes.on_main(job.check)
    run_job(job, overwrite, temporary=output_dir is None)


@cache
def _show_messages() -> None:
    """How a run ended is part of its result, so it is shown unless the program has set up logging for itself."""
    log = logging.getLogger("morl")
    if not log.hasHandlers():
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO if processes.is_main() else logging.ERROR)
