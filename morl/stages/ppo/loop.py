"""The PPO stage: its inputs, and the loop."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from morl import data, objectives
from morl.data import DataSpec, Example
from morl.errors import MorlError
from morl.policy import Policy, template
from morl.policy.codec import Codec
from morl.policy.decoding import Seed
from morl.policy.reference import Reference
from morl.recipe.schema import PPO, Recipe
from morl.recipe.sections import Decoding, TermSpec
from morl.stages.inputs import fitting, metric_inputs, policy_options
from morl.stages.ppo.rollouts import Rollout, describe, penalised_scores, roll_out
from morl.stages.ppo.update import estimate, optimise
from morl.training import processes
from morl.training.engine import Engine, reseed
from morl.training.folders import StageFolder, fingerprint
from morl.training.run import Run

log = logging.getLogger(__name__)

# Each use of the seed has a stream of its own.
ORDER, SAMPLES, MINIBATCHES = range(3)


def folder(recipe: Recipe) -> StageFolder:
    ppo = recipe.ppo or PPO()
    settings = {
        "seed": recipe.seed,
        "data": {"prompts": _prompts(recipe), "dev": recipe.data.dev},
        "sft" if recipe.sft else "policy.model": fingerprint(_start(recipe)),
        "policy": policy_options(recipe),
        "reward": {name: _identity(spec) for name, spec in recipe.reward.items()},
        "ppo": dict(ppo) | {"steps": None},
    }
    return StageFolder(recipe.output_dir / "ppo", settings, ppo.steps)


def check(recipe: Recipe) -> None:
    if not any(spec.weight for spec in recipe.reward.values()):
        raise MorlError("ppo needs a reward with at least one term whose weight is not 0")
    codec = Codec(recipe.policy.model, **policy_options(recipe))
    for spec in filter(None, [_prompts(recipe), recipe.data.dev]):
        _read(spec, codec, recipe)


def run(recipe: Recipe, overwrite: bool = False) -> None:
    settings, stage = recipe.ppo or PPO(), folder(recipe)
    if not processes.on_main(lambda: stage.claim(overwrite)):
        return
    reseed(recipe.seed)
    policy, reward = Policy.load(_start(recipe), **policy_options(recipe)), recipe.load_reward()
    codec, network = policy.codec, policy.network
    prompts, dev = (
        fitting(((row, row) for row in _read(spec, codec, recipe)), codec.fits, codec.window) if spec else []
        for spec in (_prompts(recipe), recipe.data.dev)
    )
    policy.remember(prompts)
    codec.provenance.metrics |= {name: term.metric.signature for name, term in reward.terms.items() if term.weight}
    policy.choose_trainable(settings, settings.lora)
    reference = Reference(network, lora=settings.lora is not None)
    if settings.group_size == 1:
        network.add_value_head()
    engine = Engine(network, settings, recipe)
    network.autocast = engine.autocast
    # Dropout stays off throughout, so that the trained policy is the one that was sampled.
    network.eval()
    decoding = Decoding(
        temperature=settings.temperature,
        max_new_tokens=settings.max_new_tokens,
        batch_size=recipe.hardware.decode_batch_size,
    )

    def sample(jobs: list[tuple[Example, Seed]]) -> list[Rollout]:
        rollouts = roll_out(policy, reward, [example for example, _ in jobs], decoding, [seed for _, seed in jobs])
        pairs = [rollout.pair for rollout in rollouts]
        for rollout, logprobs in zip(rollouts, reference.logprobs(pairs, settings.temperature, engine), strict=True):
            rollout.reference_logprobs = logprobs
        return rollouts

    def keep_if_best(prefix: str) -> dict[str, float]:
        with engine.whole():
            rollouts = processes.sharded(partial(roll_out, policy, reward, decoding=decoding), dev)
        found = describe(rollouts, penalised_scores(rollouts, settings.cutoff_penalty), prefix)
        if state["best_step"] is None or found[f"{prefix}reward"] >= state["best_reward"]:
            state.update(best_reward=found[f"{prefix}reward"], best_step=training.step)
            training.keep(policy.save)
        return found

    state: dict[str, Any] = {"kl_coef": settings.kl_coef, "best_reward": None, "best_step": None}
    with Run(stage, engine, recipe, settings.steps, state) as training:
        at_start = keep_if_best("start/") if dev and training.step == 0 else {}
        groups = settings.batch_size // settings.group_size
        queue = _shuffled(prompts, recipe.seed, skip=training.step * groups)
        for step in training:
            examples = [example for example in islice(queue, groups) for _ in range(settings.group_size)]
            seeds: list[Seed] = [(recipe.seed, SAMPLES, step, index) for index in range(len(examples))]
            with engine.whole():
                rollouts = processes.sharded(sample, list(zip(examples, seeds, strict=True)))
            scores = penalised_scores(rollouts, settings.cutoff_penalty)
            batch, estimates = estimate(rollouts, scores, state["kl_coef"], settings)
            rng = np.random.default_rng((recipe.seed, MINIBATCHES, step))
            row: dict[str, Any] = describe(rollouts, scores) | estimates
            row |= optimise(engine, batch, settings, not network.ragged, rng)
            if settings.kl_target:
                state["kl_coef"] = objectives.adapt_kl_coef(
                    state["kl_coef"], row["kl"], settings.kl_target, settings.batch_size, settings.kl_horizon
                )
            if dev and (step % settings.eval_every == 0 or step == settings.steps):
                row |= keep_if_best("dev/")
            shown = rollouts[:: settings.group_size][:2]
            row["samples"] = [{"source": r.source, "output": r.text, "reward": r.total} for r in shown]
            training.log(row | (at_start if step == 1 else {}))
        if not dev:
            training.keep(policy.save)
        training.finish()
    if state["best_step"] == 0:
        log.warning(f"No step beat the starting policy on dev, so {stage.path} holds the starting policy.")
    elif dev:
        log.info(f"Exported step {state['best_step']}, the best on dev, with reward {state['best_reward']:.3f}.")


def _shuffled(examples: Sequence[Example], seed: int, skip: int) -> Iterator[Example]:
    """Endless passes, each in a new order, from position `skip`."""
    first, offset = divmod(skip, len(examples))
    for epoch in count(first):
        order = np.random.default_rng((seed, ORDER, epoch)).permutation(len(examples))
        yield from (examples[index] for index in order[offset if epoch == first else 0 :])


def _start(recipe: Recipe) -> str:
    return str(recipe.output_dir / "sft") if recipe.sft else recipe.policy.model


def _prompts(recipe: Recipe) -> DataSpec:
    if spec := recipe.data.prompts or recipe.data.train:
        return spec
    raise MorlError("ppo needs inputs: set data.prompts or data.train")


def _read(spec: DataSpec, codec: Codec, recipe: Recipe) -> list[Example]:
    return data.read(spec, **metric_inputs({*recipe.load_reward().needs, *template.columns(codec.template)}))


def _identity(spec: TermSpec) -> dict[str, Any]:
    """What decides a term's values: a model by its content, and a function by its source."""
    metric = spec.load()
    known = {"model": fingerprint(metric.model)} if metric.model else {"metric": metric.signature}
    return dict(spec) | known | {"device": None}
