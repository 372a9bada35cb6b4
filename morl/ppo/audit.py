"""Would a bad rewrite earn more than a good one, and which term would pay for it?"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from morl.data import Example
from morl.policy.codec import Codec
from morl.policy.scoring import measure_texts
from morl.ppo.calibration import StartStatistics
from morl.ppo.constraints import LEAST, Constraints, adaptive
from morl.ppo.probes import probes
from morl.train import processes
from rewards import Scores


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
    """`held` scores as well as the good rewrites for now, but breaks a limit whose weight will rise."""
    cause: str
    """The term that pays most for it, or if it is `held`, what holds it."""
    example: tuple[str, str]
    """The good rewrite and the probe, where the probe gains most."""


_VERDICTS = {"beats": "BEATS IT, from {}", "ties": "not told apart", "loses": "loses", "held": "held by {}"}


@dataclass(repr=False)
class Audit:
    """How a reward scores each kind of bad rewrite, beside good rewrites of the same rows. It displays as a table."""

    findings: list[Finding]
    standard: str
    """What the good rewrites are."""

    @property
    def passed(self) -> bool:
        """Whether no kind of bad rewrite clearly earns more."""
        return complaint(self.findings) is None

    def table(self) -> list[list[str]]:
        """The headings, and then a row for each probe."""
        rows = [["probe", "rows", "wins", "gain", *self.findings[0].terms, "verdict"]]
        for one in self.findings:
            gains = (f"{gain:+.3f}" for gain in (one.gain, *one.terms.values()))
            rows.append([one.probe, str(one.rows), f"{one.wins:.0%}", *gains, _VERDICTS[one.verdict].format(one.cause)])
        return rows

    def remarks(self) -> list[str]:
        """What the numbers are, and an example of each probe that wins."""
        beaten = [one for one in self.findings if one.verdict == "beats"]
        examples = [f"{self.standard}: {one.example[0]}\n{one.probe}: {one.example[1]}" for one in beaten]
        return [f"Mean reward over that of the {self.standard}, in all and by term.", *examples]

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table(), strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in self.table())
        return "\n\n".join(["\n".join(lines), *self.remarks(), complaint(self.findings) or "No probe beats it."])


def run(start: StartStatistics, limit_rate: float, count: int) -> Audit:
    """Audit the reward, as PPO would first weigh it, on up to `count` rows."""
    calibration = start.calibration(spreads=bool(adaptive(start.reward, limit_rate)))
    constraints = Constraints(start.reward, calibration, limit_rate, {})
    rows, good = start.good_rewrites(count)
    findings = processes.on_main(lambda: examine(constraints, start.codec, rows, good))
    return Audit(findings, "reference" if all(row.references for row in start.rows) else "starting policy's rewrite")


def clearly_positive(differences: np.ndarray) -> bool:
    """Whether the mean is two standard errors over 0. One row shows nothing."""
    count = len(differences)
    return count > 1 and bool(differences.mean() > 2 * differences.std(ddof=1) / np.sqrt(count) + 1e-9)


def examine(
    constraints: Constraints,
    codec: Codec | None,
    rows: Sequence[Example],
    good: Sequence[str],
    skip: Collection[str] = (),
) -> list[Finding]:
    """Score each probe beside the `good` rewrites, under the reward that PPO starts with."""

    def score(examples: Sequence[Example], texts: Sequence[str]) -> Scores:
        reward = constraints.reward
        return reward.combine(measure_texts(reward, codec, examples, texts), constraints.first())

    theirs, findings = score(rows, good).contributions, []
    for probe, versions in probes(rows, good).items():
        texts = {row: text for row, text in enumerate(versions) if text is not None}
        if not texts or probe in skip:
            continue
        scores = score([rows[row] for row in texts], list(texts.values()))
        gains = {
            name: np.array(mine) - np.array(theirs[name])[list(texts)] for name, mine in scores.contributions.items()
        }
        total, terms = np.sum(list(gains.values()), 0), {name: float(gain.mean()) for name, gain in gains.items()}
        verdict: Literal["beats", "ties", "loses", "held"]
        verdict = "beats" if clearly_positive(total) else "loses" if clearly_positive(-total) else "ties"
        cause = max(terms, key=terms.__getitem__)
        # A limit's weight will rise in training if this probe breaks it, and fall if the probe meets it.
        gaps = constraints.gaps(scores.values)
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
