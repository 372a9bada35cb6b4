"""The PPO loop."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from morl.data import Example
from morl.pipeline.inputs import audit_rows, fitting, ppo_rows
from morl.policy import Policy
from morl.policy.decoding import Seed
from morl.ppo import audit, objectives
from morl.ppo.calibration import Survey, calibrated
from morl.ppo.identity import folder, settled
from morl.ppo.limits import Multipliers, adaptive
from morl.ppo.reference import Reference
from morl.ppo.rollouts import Rollout, columns_of, describe, penalised_scores, repriced, roll_out
from morl.ppo.selection import Selection
from morl.ppo.update import estimate, optimise
from morl.ppo.watch import Watch
from morl.recipe.schema import Recipe
from morl.settings.training import PPO
from morl.train import processes
from morl.train.engine import Engine, reseed, uses_deepspeed
from morl.train.run import Run

log = logging.getLogger(__name__)

# Each use of the seed has a stream of its own.
ORDER, SAMPLES, MINIBATCHES = range(3)
AUDITED_ROWS = 16


def run(recipe: Recipe, overwrite: bool = False) -> None:
    stage, recipe = folder(recipe), settled(recipe)
    if not processes.on_main(lambda: stage.claim(overwrite)):
        return
    settings = recipe.ppo or PPO()
    reseed(recipe.seed)
    policy = Policy.load(recipe.ppo_start, **recipe.policy.options)
    codec, network = policy.codec, policy.network
    prompts, dev = (
        fitting(((row, row) for row in rows), codec.fits, codec.window) if rows else []
        for rows in ppo_rows(recipe, codec)
    )
    policy.remember(prompts)
    codec.provenance.metrics |= {name: spec.load().signature for name, spec in recipe.reward.items() if spec.strength}
    policy.choose_trainable(settings, settings.lora)
    reference = Reference(network, settings.lora is not None, uses_deepspeed(recipe.runtime))
    if settings.group_size == 1:
        network.add_value_head()
    engine = Engine(network, settings, recipe.runtime, settings.momentum)
    network.autocast = engine.autocast
    # Dropout stays off throughout, so that the trained policy is the one that was sampled.
    network.eval()
    survey = Survey(recipe, lambda: policy, prompts, dev)

    def sample(jobs: list[tuple[Example, Seed]]) -> list[Rollout]:
        rollouts = roll_out(policy, reward, [row for row, _ in jobs], survey.decoding, [seed for _, seed in jobs])
        pairs = [rollout.pair for rollout in rollouts]
        for rollout, logprobs in zip(rollouts, reference.logprobs(pairs, settings.temperature, engine), strict=True):
            rollout.reference_logprobs = logprobs
        return rollouts

    def keep_if_best(prefix: str, rollouts: Sequence[Rollout], kl: float = 0.0) -> dict[str, float]:
        assert selection
        best, means = selection.judge(training.step, rollouts, kl)
        if best:
            training.keep(policy.save)
        return {prefix + name: mean for name, mean in means.items()}

    state: dict[str, Any] = {"kl_coef": settings.kl_coef, "best_reward": None, "best_step": None, "limits": {}}
    with Run(stage, engine, recipe, settings.steps, state) as training:
        with engine.whole():
            if "calibration" not in state:
                state["calibration"] = survey.calibrate(spreads=bool(adaptive(recipe)))
            stated = calibrated(recipe, state["calibration"])
            limits = Multipliers(recipe, stated, state["calibration"]["spreads"], state["limits"])
            reward = limits.at_start()
            if training.step == 0:
                _begin(recipe, survey, limits, policy, bool(dev))
        selection = Selection(settings, limits, Watch(recipe, settings.held_out, dev, codec), state) if dev else None
        at_start = keep_if_best("start/", survey.greedy) if dev and training.step == 0 else {}
        groups = settings.batch_size // settings.group_size
        queue = _shuffled(prompts, recipe.seed, skip=training.step * groups)
        for step in training.until(lambda: bool(selection and selection.halted)):
            examples = [example for example in islice(queue, groups) for _ in range(settings.group_size)]
            seeds: list[Seed] = [(recipe.seed, SAMPLES, step, index) for index in range(len(examples))]
            with engine.whole():
                rollouts = processes.sharded(sample, list(zip(examples, seeds, strict=True)))
            row: dict[str, Any] = describe(rollouts, penalised_scores(rollouts, settings.cutoff_penalty))
            limits.follow(columns_of(rollouts))
            scores = penalised_scores(repriced(rollouts, limits.priced()), settings.cutoff_penalty)
            batch, estimates = estimate(rollouts, scores, state["kl_coef"], settings)
            rng = np.random.default_rng((recipe.seed, MINIBATCHES, step))
            row |= estimates | {f"multipliers/{name}": value for name, value in limits.current().items()}
            row |= optimise(engine, batch, settings, not network.ragged, rng)
            if settings.kl_target:
                state["kl_coef"] = objectives.adapt_kl_coef(
                    state["kl_coef"], row["kl"], settings.kl_target, settings.batch_size, settings.kl_horizon
                )
            if dev and (step % settings.eval_every == 0 or step == settings.steps):
                with engine.whole():
                    greedy = processes.sharded(partial(roll_out, policy, reward, decoding=survey.decoding), dev)
                row |= keep_if_best("dev/", greedy, row["kl"] / row["length"])
                if step % settings.eval_every == 0:  # Where a run ends must not change how it would go on.
                    limits.correct(columns_of(greedy))
            shown = rollouts[:: settings.group_size][:2]
            row["samples"] = [{"source": r.source, "output": r.text, "reward": r.total} for r in shown]
            training.log(row | (at_start if step == 1 else {}))
        if not dev:
            training.keep(policy.save)
        notes, warnings = selection.summary() if selection else ([], _unmet_by_samples(limits))
        training.finish("\n\n".join([*warnings, *notes]))
    for note in notes:
        log.info(note)
    for warning in warnings:
        log.warning(warning)


def _begin(recipe: Recipe, survey: Survey, limits: Multipliers, policy: Policy, has_dev: bool) -> None:
    """All that is read from the starting policy."""
    greedy = survey.greedy if has_dev else []
    if limits.controls:
        limits.begin(columns_of(survey.samples), columns_of(greedy or survey.samples))
    if recipe.ppo and recipe.ppo.audit:
        rows, good = audit_rows(survey, AUDITED_ROWS)
        findings = processes.on_main(lambda: audit.examine(limits, policy.codec, rows, good, skip=["empty"]))
        if complaint := audit.complaint(findings):
            log.warning(f"{complaint} The policy may learn to write those. `morl audit` shows more.")


def _unmet_by_samples(limits: Multipliers) -> list[str]:
    unmet = [name for name, control in limits.controls.items() if control["recent"] > 0]
    return [f"The limit on {name} is NOT met by the last steps' samples. Loosen it, or train longer." for name in unmet]


def _shuffled(examples: Sequence[Example], seed: int, skip: int) -> Iterator[Example]:
    """Endless passes, each in a new order, from position `skip`."""
    first, offset = divmod(skip, len(examples))
    for epoch in count(first):
        order = np.random.default_rng((seed, ORDER, epoch)).permutation(len(examples))
        yield from (examples[index] for index in order[offset if epoch == first else 0 :])
