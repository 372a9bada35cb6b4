"""The PPO loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np

from morl.data import Example
from morl.policy import Policy
from morl.policy.codec import Pair
from morl.ppo import objectives
from morl.ppo.advantages import estimate_advantages
from morl.ppo.constraints import Constraints
from morl.ppo.credit import edit_advantages
from morl.ppo.losses import optimise
from morl.ppo.reference import Reference
from morl.ppo.rollouts import Rollout, describe, penalised_scores, roll_out
from morl.ppo.selection import Selection
from morl.ppo.state import PPOState
from morl.settings.sections import Decoding
from morl.settings.training import PPO
from morl.train import processes
from morl.train.run import Run

# Each use of the seed has a stream of its own.
ORDER, SAMPLES, MINIBATCHES = range(3)


@dataclass
class Loop:
    """The parts that a PPO step uses. All that changes, beside the weights, is in `run.state`."""

    run: Run[PPOState]
    settings: PPO
    policy: Policy
    reference: Reference
    constraints: Constraints
    decoding: Decoding
    dev: Sequence[Example]
    selection: Selection | None
    pairs: Sequence[Pair]
    """For `sft_coef`."""

    def train(self, prompts: Sequence[Example], start: dict[str, float]) -> None:
        """Take the run's remaining steps. `start` is logged with the first."""
        run, state, settings, constraints = self.run, self.run.state, self.settings, self.constraints
        seed, groups = run.runtime.seed, settings.batch_size // settings.group_size
        queue = _shuffled(prompts, seed, skip=run.step * groups)
        for step in run.steps(until=self.halted):
            # Sample a group of outputs for each prompt, and measure them.
            examples = [prompt for prompt in islice(queue, groups) for _ in range(settings.group_size)]
            seeds = [(seed, SAMPLES, step, index) for index in range(len(examples))]
            with run.engine.whole():
                rollouts = roll_out(self.policy, constraints.reward, examples, self.decoding, seeds)
                reference = processes.sharded(self.reference_logprobs, rollouts)

            # Weigh each limit by how badly it is being broken, and turn the scores into advantages.
            constraints.follow_samples(rollouts)
            scores = penalised_scores(rollouts, constraints.reward, settings.cutoff_penalty, constraints.current())
            credit = self.credit(rollouts, examples) if settings.credit == "edit" else None
            batch, estimates = estimate_advantages(rollouts, scores, reference, settings, state, credit)

            # Take the clipped gradient steps.
            order = np.random.default_rng((seed, MINIBATCHES, step))
            losses = optimise(run.engine, batch, self.pairs, settings, not self.policy.network.packed, order)
            if settings.kl_target:
                state.kl_coef = objectives.adapt_kl_coef(
                    state.kl_coef, estimates["kl"], settings.kl_target, settings.batch_size, settings.kl_horizon
                )

            # Now and then, check the policy on dev, and keep it if it is the best so far.
            row = self.describe(rollouts) | estimates | losses
            if self.dev and (step % settings.eval_every == 0 or step == settings.steps):
                row |= self.check_on_dev(step, kl_per_token=row["kl"] / row["length"])
            run.log(row | (start if step == 1 else {}))

    def halted(self) -> bool:
        return bool(self.selection and self.selection.halted())

    def reference_logprobs(self, rollouts: list[Rollout]) -> list[list[float]]:
        return self.reference.logprobs([one.pair for one in rollouts], self.settings.temperature, self.run.engine)

    def credit(self, rollouts: list[Rollout], examples: list[Example]) -> list[list[float]]:
        reward, multipliers = self.constraints.reward, self.constraints.current()
        return edit_advantages(rollouts, examples, self.settings.group_size, reward, multipliers, self.policy.codec)

    def describe(self, rollouts: Sequence[Rollout]) -> dict[str, Any]:
        constraints = self.constraints
        scores = penalised_scores(rollouts, constraints.reward, self.settings.cutoff_penalty, constraints.first())
        shown = list(zip(rollouts, scores, strict=True))[:: self.settings.group_size][:2]
        return {
            **describe(rollouts, scores),
            **{f"multipliers/{name}": value for name, value in constraints.current().items()},
            "samples": [{"source": one.source, "output": one.text, "reward": score} for one, score in shown],
        }

    def check_on_dev(self, step: int, kl_per_token: float) -> dict[str, float]:
        with self.run.engine.whole():
            greedy = roll_out(self.policy, self.constraints.reward, self.dev, self.decoding)
        means = self.keep_if_best(greedy, kl_per_token)
        if step % self.settings.eval_every == 0:  # Where a run ends must not change how it would go on.
            self.constraints.follow_greedy(greedy)
        return {f"dev/{name}": mean for name, mean in means.items()}

    def keep_if_best(self, greedy: Sequence[Rollout], kl_per_token: float = 0.0) -> dict[str, float]:
        assert self.selection
        means, best = self.selection.judge(self.run.step, greedy, kl_per_token), self.run.state.best
        if best and best.step == self.run.step:
            self.run.keep(self.policy.write)
        return means


def _shuffled(examples: Sequence[Example], seed: int, skip: int) -> Iterator[Example]:
    """Endless passes, each in a new order, from position `skip`."""
    first, offset = divmod(skip, len(examples))
    for epoch in count(first):
        order = np.random.default_rng((seed, ORDER, epoch)).permutation(len(examples))
        yield from (examples[index] for index in order[offset if epoch == first else 0 :])
