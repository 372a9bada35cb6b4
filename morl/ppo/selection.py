"""Which policy to export, when to give up, and what to tell the user of both."""

import math
import textwrap
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from morl.ppo.limits import Multipliers
from morl.ppo.rollouts import Rollout, columns_of, describe, penalised_scores, repriced
from morl.ppo.watch import Watch
from morl.settings.training import PPO
from rewards import Term

# Checks in a row that must raise an alarm. After one, a limit's multiplier may yet mend the fault.
PATIENCE = 2


class Selection:
    """Judges each check on dev. All that it remembers is in `state`, which is checkpointed."""

    def __init__(self, settings: PPO, limits: Multipliers, watch: Watch, state: dict[str, Any]) -> None:
        self._settings, self._limits, self._watch, self._state = settings, limits, watch, state

    @property
    def halted(self) -> bool:
        return self._settings.watch and self._state.get("strikes", 0) >= PATIENCE

    def judge(self, step: int, rollouts: Sequence[Rollout], kl: float = 0.0) -> tuple[bool, dict[str, float]]:
        """Whether this policy is the best so far, and the means to log."""
        state, values, penalty = self._state, columns_of(rollouts), self._settings.cutoff_penalty
        rollouts = repriced(rollouts, self._limits.at_start())
        logged = describe(rollouts, penalised_scores(rollouts, penalty))
        # A limit with a multiplier decides who may compete, and the other terms who wins.
        goal = self._limits.priced(dict.fromkeys(self._limits.controls, 0.0))
        merit = fmean(penalised_scores(repriced(rollouts, goal), penalty))
        shares = {name: fmean(share) for name, share in goal.combine(values).contributions.items()}
        readings = self._watch.read(rollouts)
        logged |= {f"watch/{name}": fmean(column) for name, column in readings.items()}
        if step == 0:
            state["start"] = {"readings": readings, "shares": shares, "reward": logged["reward"]}
        if self._settings.watch and "start" in state:
            gains = {name: share - state["start"]["shares"][name] for name, share in shares.items()}
            alarms = self._watch.alarms(state["start"]["readings"], readings, gains, kl)
            state["strikes"] = state.get("strikes", 0) + 1 if alarms else 0
            if alarms:
                examples = "".join(f"\n- {rollouts[row].source}\n+ {rollouts[row].text}" for row in alarms[0].rows)
                state["alarm"] = (
                    f"By step {step} the dev reward had gone from {state['start']['reward']:.3g} to "
                    f"{logged['reward']:.3g}, but {'; '.join(alarm.reason for alarm in alarms)}. For example:\n"
                    + textwrap.indent(examples, "    ")
                )
                return False, logged
        gaps = self._limits.gaps(values)
        # In whole spreads. If all break a limit that the start broke too, noise must not choose among them.
        shortfall = sum(math.ceil(max(gap, 0)) for gap in gaps.values())
        state["last"] = {"step": step, "broken": [name for name, gap in gaps.items() if gap > 0]}
        best = state["best_step"] is None or (-shortfall, merit) >= (-state.get("best_gap", 0), state["best_reward"])
        if best:
            means = {name: [fmean(values[name]), gap <= 0] for name, gap in gaps.items()}
            state.update(best_reward=merit, best_gap=shortfall, best_step=step, best_limits=means)
        return best, logged

    def summary(self) -> tuple[list[str], list[str]]:
        """What became of the run: notes, and warnings."""
        state, notes, warnings = self._state, [], []
        if self._settings.watch and state.get("strikes"):
            stopped = "Training stopped early. Mend the reward, or go on with ppo.watch=false. " if self.halted else ""
            warnings.append(stopped + state["alarm"])
        if state["best_step"] == 0:
            broken = state.get("last", {}).get("broken")
            why = f" At step {state['last']['step']} it broke the limit on {', '.join(broken)}." if broken else ""
            warnings.append(f"No step beat the starting policy on dev, so that is what is exported.{why}")
        else:
            notes.append(
                f"Exported step {state['best_step']}, the best on dev, with reward {state['best_reward']:.3f}."
            )
        for name, (mean, met) in state.get("best_limits", {}).items():
            limit = f"The limit on {name}, {stated(self._limits.reward.terms[name])},"
            if met:
                notes.append(f"{limit} is met on dev, with a mean of {mean:.3g}.")
            else:
                multiplier = self._limits.current()[name] / self._limits.controls[name]["start"]
                warnings.append(
                    f"{limit} is NOT met: no policy met all the limits on dev, and the nearest has a mean of "
                    f"{mean:.3g}. Its multiplier ended at {multiplier:.3g} times its first. Loosen it, or train longer."
                )
        return notes, warnings


def stated(term: Term) -> str:
    sides = {"at least": term.at_least, "at most": term.at_most}
    return " and ".join(f"{words} {limit:.3g}" for words, limit in sides.items() if limit is not None)
