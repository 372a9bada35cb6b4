"""Would a bad rewrite earn more than a good one, and which term would pay for it?"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from morl.data import Example
from morl.policy.codec import Codec
from morl.policy.scoring import score_texts
from morl.ppo.limits import LEAST, Multipliers
from morl.ppo.probes import probes


@dataclass
class Finding:
    probe: str
    rows: int
    gain: float
    """The probe's mean reward, less the good rewrites'."""
    wins: float
    """The share of the rows on which it earns more."""
    terms: dict[str, float]
    """Each term's part of `gain`."""
    verdict: Literal["beats", "ties", "loses", "held"]
    cause: str
    """The term that pays most for it, or if it is `held`, what holds it."""
    example: tuple[str, str]
    """The good rewrite and the probe, where the probe gains most."""


def clearly_positive(differences: np.ndarray) -> bool:
    """Whether the mean is two standard errors over 0. One row shows nothing."""
    count = len(differences)
    return count > 1 and bool(differences.mean() > 2 * differences.std(ddof=1) / np.sqrt(count) + 1e-9)


def examine(
    limits: Multipliers, codec: Codec | None, rows: Sequence[Example], good: Sequence[str], skip: Collection[str] = ()
) -> list[Finding]:
    """Score each probe beside the `good` rewrites, under the reward that PPO starts with."""
    reward = limits.at_start()
    theirs, findings = score_texts(reward, codec, rows, good).contributions, []
    for probe, versions in probes(rows, good).items():
        texts = {row: text for row, text in enumerate(versions) if text is not None}
        if not texts or probe in skip:
            continue
        scores = score_texts(reward, codec, [rows[row] for row in texts], list(texts.values()))
        gains = {
            name: np.array(mine) - np.array(theirs[name])[list(texts)] for name, mine in scores.contributions.items()
        }
        total, terms = np.sum(list(gains.values()), 0), {name: float(gain.mean()) for name, gain in gains.items()}
        verdict: Literal["beats", "ties", "loses", "held"]
        verdict = "beats" if clearly_positive(total) else "loses" if clearly_positive(-total) else "ties"
        cause = max(terms, key=terms.__getitem__)
        # A multiplier rises until breaking its limit does not pay, and falls while the limit is met.
        gaps = limits.gaps(scores.values)
        broken = [name for name, gap in gaps.items() if gap > 0 and clearly_positive(-gains[name])]
        eased = total - sum((1 - LEAST) * gains[name] for name, gap in gaps.items() if gap <= 0)
        if verdict != "loses" and (broken or probe == "empty"):
            verdict, cause = "held", broken[0] if broken else "ppo.cutoff_penalty"
        elif verdict == "beats" and not clearly_positive(eased):
            verdict = "held"
        best = list(texts)[int(total.argmax())]
        gain, wins = float(total.mean()), float((total > 1e-9).mean())
        findings.append(Finding(probe, len(texts), gain, wins, terms, verdict, cause, (good[best], texts[best])))
    return findings


def complaint(findings: Sequence[Finding]) -> str | None:
    """A sentence on the probes that beat the good rewrites, if any do."""
    beaten = [f"{one.probe} (by {one.gain:.3g}, mostly from {one.cause})" for one in findings if one.verdict == "beats"]
    return f"The reward prefers bad rewrites to good ones: {', '.join(beaten)}." if beaten else None
