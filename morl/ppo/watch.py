"""Signs that a policy is gaming its reward, read from its rewrites of the dev data."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

import rewards
from morl.data import Example
from morl.policy.codec import Codec
from morl.policy.scoring import score_texts
from morl.ppo.audit import clearly_positive
from morl.ppo.rollouts import Rollout
from morl.recipe.schema import Recipe
from morl.train import processes
from rewards.loading import BUILT_IN

Readings = dict[str, list[float]]

# How far a mean may go past both the starting policy's and the references'.
LONGER, SHORTER, REPEATS, COPIES, UNFINISHED = 1.2, 0.75, 0.03, 0.25, 0.1
# How far a held-out metric may worsen, in standard deviations over rows.
WORSE = 0.25
NATS_A_TOKEN = 2.0
_SHAPE = {"length": "length_ratio", "repetition": "repetition", "copies": "exact_match"}


class Alarm(NamedTuple):
    reason: str
    rows: list[int]
    """The dev rows that show it best."""


class Watch:
    def __init__(self, recipe: Recipe, held_out: Sequence[str], dev: Sequence[Example], codec: Codec) -> None:
        self._recipe, self._dev, self._codec = recipe, dev, codec
        shape = {name: rewards.load(metric) for name, metric in _SHAPE.items()}
        known = recipe.evaluate.metrics if recipe.evaluate else {}
        self._held_out = {f"evaluate/{name}": known[name].load() for name in held_out}
        self._human: Readings = {}
        if all(row.references for row in dev):
            self._held_out["bleu"] = rewards.load("bleu", against="references")
            self._human = score_texts(rewards.Reward(shape), codec, dev, [row.references[0] for row in dev]).values
        self._metrics = rewards.Reward(shape | self._held_out)

    def read(self, rollouts: Sequence[Rollout]) -> Readings:
        texts = [rollout.text for rollout in rollouts]
        values = processes.on_main(lambda: score_texts(self._metrics, self._codec, self._dev, texts).values)
        return values | {"unfinished": [float(not (one.completion.finished and one.text)) for one in rollouts]}

    def alarms(self, start: Readings, now: Readings, gains: Mapping[str, float], kl: float) -> list[Alarm]:
        """`gains` is what each term has added to the dev reward since the start, and `kl` is in nats a token."""
        usual = {name: [fmean(start[name]), fmean(self._human.get(name, start[name]))] for name in start}
        # (reading, 1 if more is worse and else -1, the mean that it may not pass)
        rules = [
            ("repetition", 1, max(usual["repetition"]) + REPEATS),
            ("unfinished", 1, usual["unfinished"][0] + UNFINISHED),
        ]
        asked = self._asked_for(gains)
        if not asked:
            rules.append(("copies", 1, max(usual["copies"]) + COPIES))
        if not asked and not any(
            spec.metric == "length_ratio" and spec.strength for spec in self._recipe.reward.values()
        ):
            rules += [("length", 1, LONGER * max(usual["length"])), ("length", -1, SHORTER * min(usual["length"]))]
        for name, metric in self._held_out.items():
            if not (asked and name == "bleu"):
                sign = -1 if metric.higher_is_better else 1
                rules.append((name, sign, usual[name][0] + sign * WORSE * float(np.std(start[name]))))
        alarms = []
        for name, sign, bound in rules:
            worsening = sign * (np.array(now[name]) - start[name])
            if sign * (fmean(now[name]) - bound) > 0 and clearly_positive(worsening):
                reason = f"{name.removeprefix('evaluate/')} went from {usual[name][0]:.3g} to {fmean(now[name]):.3g}"
                alarms.append(Alarm(reason, np.argsort(-worsening, kind="stable")[:3].tolist()))
        if kl > NATS_A_TOKEN and not asked:
            alarms.append(Alarm(f"KL reached {kl:.3g} nats a token", list(range(len(self._dev)))[:3]))
        return alarms

    def _asked_for(self, gains: Mapping[str, float]) -> bool:
        """Whether most of the gain is from terms that may mean to change the length, or to keep the source."""
        kinds = {name: self._recipe.reward[name].metric for name in gains}
        direct = [
            name for name, kind in kinds.items() if kind not in BUILT_IN or kind in ("length_ratio", "edit_distance")
        ]
        return sum(gains[name] for name in direct) > 0.5 * sum(max(gain, 0) for gain in gains.values())
