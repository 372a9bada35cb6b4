"""Signs that a policy is gaming its reward, read from its rewrites of the dev rows."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel

import rewards
from morl.data import Example
from morl.policy.codec import Codec
from morl.policy.scoring import measure_texts
from morl.ppo.audit import clearly_positive
from morl.ppo.rollouts import Rollout, Values
from morl.train import processes
from rewards import Metric, Reward
from rewards.metrics.meaning_changed import BY_DESIGN
from rewards.sentences import words

# How far a mean may go past both the starting policy's and the references'.
LONGER, SHORTER, REPEATS, COPIES, UNFINISHED, SAMENESS, MEANING = 1.2, 0.75, 0.03, 0.25, 0.1, 0.25, 0.05
# How far a held-out metric may worsen, in standard deviations over rows.
WORSE = 0.25
# No reward excuses keeping less than this share of the starting BLEU.
LEAST_BLEU = 0.25
NATS_A_TOKEN = 2.0
_SHAPE = {"length": "length_ratio", "repetition": "repetition", "copies": "exact_match"}
_WORDING = {
    "sameness": "the likeness of different rows' outputs",
    "meaning_changed": "the share of outputs that change the meaning",
    "unfinished": "the share of cut-off or empty outputs",
}


class Sign(NamedTuple):
    """Something that is clearly worse than at the start."""

    reason: str
    rows: list[int]
    """The dev rows that show it best."""
    alarm: bool
    """If not, the reward may be asking for it. It is then reported, but does not stop training."""


class Watch:
    """`judge` is the `meaning_changed` metric, if one is to be followed."""

    def __init__(
        self, reward: Reward, held_out: Mapping[str, Metric], judge: Metric | None, dev: Sequence[Example], codec: Codec
    ) -> None:
        self._reward, self._dev, self._codec = reward, dev, codec
        self._held_out = {f"evaluate/{name}": metric for name, metric in held_out.items()}
        signs: dict[str, Metric | str] = {**_SHAPE, **({"meaning_changed": judge} if judge else {})}
        self._human: Values = {}
        if all(row.references for row in dev):
            self._held_out["bleu"] = rewards.load("bleu", against="references")
            self._human = processes.on_main(lambda: self._measure(Reward(signs), [row.references[0] for row in dev]))
        if fmean(self._human.get("meaning_changed", [0])) > BY_DESIGN:
            del signs["meaning_changed"]
        self._metrics = Reward({**signs, **self._held_out})

    def read(self, rollouts: Sequence[Rollout]) -> Values:
        values = processes.on_main(lambda: self._measure(self._metrics, [rollout.text for rollout in rollouts]))
        return values | {"unfinished": [float(not (one.completion.finished and one.text)) for one in rollouts]}

    def _measure(self, metrics: Reward, texts: Sequence[str]) -> Values:
        return measure_texts(metrics, self._codec, self._dev, texts) | {"sameness": _sameness(self._dev, texts)}

    def signs(self, start: Values, now: Values, gains: Mapping[str, float], kl: float) -> list[Sign]:
        """`gains` is what each term has added to the dev reward since the start, and `kl` is in nats a token."""
        start = now | start
        usual = {name: [fmean(start[name]), fmean(self._human.get(name, start[name]))] for name in start}
        unasked = not self._may_be_asked_for(gains)
        free_length = not any(term.metric.aspect == "length" and term.weight for term in self._reward.terms.values())
        # (reading, 1 if more is worse and else -1, the mean that it may not pass, whether that is an alarm)
        rules = [
            ("sameness", 1, max(usual["sameness"]) + SAMENESS, True),
            ("repetition", 1, max(usual["repetition"]) + REPEATS, True),
            ("unfinished", 1, usual["unfinished"][0] + UNFINISHED, True),
            ("copies", 1, max(usual["copies"]) + COPIES, unasked),
            ("length", 1, LONGER * max(usual["length"]), unasked and free_length),
            ("length", -1, SHORTER * min(usual["length"]), unasked and free_length),
            *([("bleu", -1, LEAST_BLEU * usual["bleu"][0], True)] if "bleu" in start else []),
        ]
        if "meaning_changed" in now:
            # Only references, or the reward itself, show that the task is to keep the meaning.
            to_keep = bool(self._human) or any(one.metric.kind == "faithfulness" for one in self._reward.terms.values())
            rules.append(("meaning_changed", 1, max(usual["meaning_changed"]) + MEANING, unasked and to_keep))
            rules.append(("meaning_changed", 1, usual["meaning_changed"][0] + MEANING, False))
        finished = np.array(start["unfinished"]) == 0
        for name, metric in self._held_out.items():
            sign, deviation = (
                -1 if metric.higher_is_better else 1,
                np.std(start[name], where=finished | ~finished.any()),
            )
            rules.append((name, sign, usual[name][0] + sign * WORSE * float(deviation), unasked or name != "bleu"))
        found: dict[str, Sign] = {}
        for name, sign, bound, alarm in rules:
            worsening = sign * (np.array(now[name]) - start[name])
            if sign * (fmean(now[name]) - bound) > 0 and clearly_positive(worsening):
                what = _WORDING.get(name, name.removeprefix("evaluate/"))
                reason = f"{what} went from {usual[name][0]:.3g} to {fmean(now[name]):.3g}"
                found.setdefault(name, Sign(reason, np.argsort(-worsening, kind="stable")[:3].tolist(), alarm))
        if kl > NATS_A_TOKEN:
            found["kl"] = Sign(f"KL reached {kl:.3g} nats a token", list(range(len(self._dev)))[:3], unasked)
        return list(found.values())

    def _may_be_asked_for(self, gains: Mapping[str, float]) -> bool:
        """Whether most of the gain is from terms that may mean to change the length, or to keep the source."""
        metrics = {name: self._reward.terms[name].metric for name in gains}
        direct = sum(gains[name] for name, metric in metrics.items() if not metric.kind or metric.neutral)
        return direct > 0.5 * sum(max(gain, 0) for gain in gains.values())


def _sameness(rows: Sequence[Example], texts: Sequence[str]) -> list[float]:
    """For each row, the share of words that its text has in common with those of a few other sources."""
    split, count = [words(text) for text in texts], len(texts)
    offsets = {1 + step * (count - 1) // 8 for step in range(8)}
    others = [[(row + offset) % count for offset in sorted(offsets)] for row in range(count)]
    return [
        fmean(
            [Indel.normalized_similarity(split[row], split[o]) for o in some if rows[o].source != rows[row].source]
            or [0]
        )
        for row, some in enumerate(others)
    ]
