"""Which policy to export, when to give up, and what to tell the user of both."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from morl.ppo.audit import clearly_positive
from morl.ppo.constraints import Constraints
from morl.ppo.rollouts import Rollout, Values, describe, penalised_scores, real_values, values_of
from morl.ppo.state import Candidate, PPOState, Start
from morl.ppo.watch import Sign, Watch
from morl.settings.training import PPO
from morl.train.remarks import Remarks

# Checks in a row that must raise an alarm. After one, a limit's multiplier may yet mend the fault.
PATIENCE = 2


@dataclass
class Selection:
    """Judges each check on dev. All that it remembers is in `state`."""

    settings: PPO
    constraints: Constraints
    watch: Watch
    state: PPOState

    def halted(self) -> bool:
        return self.settings.watch and self.state.strikes >= PATIENCE

    def judge(self, step: int, rollouts: Sequence[Rollout], kl: float = 0.0) -> dict[str, float]:
        """Consider the policy that wrote these for export, and return the means to log."""
        state, reward, penalty = self.state, self.constraints.reward, self.settings.cutoff_penalty
        logged = describe(rollouts, penalised_scores(rollouts, reward, penalty, self.constraints.first()))
        no_limits = dict.fromkeys(state.multipliers, 0.0)
        merit = fmean(penalised_scores(rollouts, reward, penalty, no_limits))
        values, readings = real_values(rollouts), self.watch.read(rollouts)
        logged |= {f"watch/{name}": fmean(column) for name, column in readings.items()}
        shares = {name: fmean(share) for name, share in reward.combine(values, no_limits).contributions.items()}
        readings |= {f"terms/{name}": column for name, column in values_of(rollouts).items()}
        if step == 0:
            state.start = Start(reward=logged["reward"], shares=shares, readings=readings, merit=merit)
        gaps = self.constraints.gaps(values)
        candidate = Candidate(
            step=step,
            reward=merit,
            # In whole spreads. If all break a limit that the start broke too, noise must not choose among them.
            shortfall=sum(math.ceil(max(gap, 0)) for gap in gaps.values()),
            limits={name: (fmean(values[name]), gap <= 0) for name, gap in gaps.items()},
            gates={
                name: term.breaks(np.array(values[name])).mean() for name, term in reward.terms.items() if term.gate
            },
            means=logged,
        )
        if state.start:
            gains = {name: share - state.start.shares[name] for name, share in shares.items()}
            signs = self.watch.signs(state.start.readings, readings, gains, kl)
            candidate.worse = [sign.reason for sign in signs] + self._worse_terms(state.start.readings, readings)
            if self.settings.watch:
                self._sound(candidate, [sign for sign in signs if sign.alarm], rollouts, state.start)
        if not state.highest or merit > state.highest.reward:
            state.highest = candidate
        if not candidate.alarms and (not state.best or _rank(candidate) >= _rank(state.best)):
            state.best = candidate
        return logged

    def _worse_terms(self, start: Values, now: Values) -> list[str]:
        """A gain in one weighted term may have bought a loss in another."""
        found = []
        for name, term in self.constraints.reward.terms.items():
            before, after = np.array(start.get(key := f"terms/{name}", now[key])), np.array(now[key])
            if not term.is_limit and clearly_positive(term.contribution(before) - term.contribution(after)):
                found.append(f"{name} went from {before.mean():.3g} to {after.mean():.3g}")
        return found

    def _sound(self, candidate: Candidate, alarms: list[Sign], rollouts: Sequence[Rollout], start: Start) -> None:
        candidate.alarms = [alarm.reason for alarm in alarms]
        self.state.strikes = self.state.strikes + 1 if alarms else 0
        if alarms:
            examples = "".join(f"\n- {rollouts[row].source}\n+ {rollouts[row].text}" for row in alarms[0].rows)
            self.state.alarm = (
                f"By step {candidate.step} the dev reward had gone from {start.reward:.3g} to "
                f"{candidate.means['reward']:.3g}, but {'; '.join(candidate.alarms)}.\n"
                + textwrap.indent(examples, "    ")
            )

    def remark(self, remarks: Remarks) -> None:
        """Say which policy is exported, and all that is wrong with it."""
        state, best = self.state, self.state.best
        assert best
        first = state.start.merit if state.start else None
        passed_over = _why_passed_over(state.highest, best)
        if best.step == 0:
            why = passed_over or "No step beat it on dev."
            remarks.warnings.append(f"The starting policy is exported, so PPO has changed nothing. {why}")
        else:
            since = "" if first is None else f" (from {first:.3f})"
            remarks.notes.append(f"Exported step {best.step}, the best on dev, with reward {best.reward:.3f}{since}.")
            remarks.notes += filter(None, [passed_over])
            if first is not None and best.reward <= first and not best.limits:
                remarks.warnings.append(
                    "The exported policy's reward on dev is no higher than the starting policy's. "
                    "Train for more steps, or if the reward hardly varies, make it finer."
                )
        if best.worse:
            remarks.warnings.append(f"On dev, the exported policy is worse in some ways: {'; '.join(best.worse)}.")
        for name, (mean, met) in best.limits.items():
            limit = f"The limit on {name}, {self.constraints.reward.terms[name].stated},"
            if met:
                remarks.notes.append(f"{limit} is met on dev, with a mean of {mean:.3g}.")
            else:
                growth = self.constraints.current()[name] / state.multipliers[name].start
                remarks.warnings.append(
                    f"{limit} is NOT met: no policy met all the limits on dev, and the nearest has a mean of "
                    f"{mean:.3g}. Its multiplier ended at {growth:.3g} times its first. Loosen it, or train longer."
                )
        for name, share in best.gates.items():
            gate = f"The gate on {name}, {self.constraints.reward.terms[name].stated},"
            remarks.notes.append(f"{gate} is broken by {share:.0%} of the plain rewrites of dev.")
        if not self.settings.watch:
            remarks.warnings.append("The watch was off, so nothing would have stopped a gamed reward.")
        elif state.strikes:
            stopped = "Training stopped early. Mend the reward, or go on with ppo.watch=false. " * self.halted()
            alarm, _, examples = state.alarm.partition("\n")
            remarks.warnings.append(stopped + alarm)
            remarks.examples = f"For example:\n{examples}"


def _rank(candidate: Candidate) -> tuple[int, float]:
    return -candidate.shortfall, candidate.reward


def _why_passed_over(highest: Candidate | None, best: Candidate) -> str | None:
    if not highest or highest.reward <= best.reward:
        return None
    broken = [f"it broke the limit on {name}" for name, (_, met) in highest.limits.items() if not met]
    return f"Step {highest.step} had a higher reward, {highest.reward:.3f}, but {'; '.join(highest.alarms + broken)}."
