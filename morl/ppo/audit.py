"""Would a bad rewrite earn more than a good one, and which term would pay for it?"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from morl.data import Example
from morl.policy.codec import Codec
from morl.policy.scoring import measure_texts
from morl.ppo.calibration import StartStatistics
from morl.ppo.constraints import LEAST, Constraints, adaptive, gap
from morl.ppo.probes import CHANGE_THE_MEANING, probes
from morl.ppo.rollouts import Values
from morl.train import processes
from rewards import Reward, Scores, Term

# A gate is too strict if more than this share of the references break it.
MOST_BROKEN = 0.25

Verdict = Literal["beats", "slips", "ties", "loses", "held"]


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
    verdict: Verdict
    """`held` scores as well as the good rewrites for now, but breaks a limit whose weight will rise. `slips` changes
    the meaning, yet mostly meets the reward's limits on meaning, and earns more than a copy."""
    cause: str
    """The term that pays most for it, or the limit that holds it or that it slips past."""
    example: tuple[str, str]
    """The good rewrite and the probe, where the probe gains most."""


_VERDICTS = {
    "beats": "BEATS IT, from {}",
    "slips": "SLIPS PAST {}",
    "ties": "not told apart",
    "loses": "loses",
    "held": "held by {}",
}


@dataclass(repr=False)
class Audit:
    """How a reward scores each kind of bad rewrite, beside good rewrites of the same rows. It displays as a table."""

    findings: list[Finding]
    standard: str
    """What the good rewrites are."""
    too_strict: list[str]
    """A sentence on each limit that the references themselves break."""

    @property
    def passed(self) -> bool:
        """Whether no kind of bad rewrite clearly earns more than the good ones, or slips past a limit on meaning."""
        return not self.complaint()

    def complaint(self) -> str | None:
        """A sentence on the probes that beat the good rewrites, and one on those that slip past a limit."""
        beaten, slipped = ([one for one in self.findings if one.verdict == verdict] for verdict in ("beats", "slips"))
        sentences = []
        if beaten:
            listed = ", ".join(f"{one.probe} (by {one.gain:.3g}, mostly from {one.cause})" for one in beaten)
            sentences.append(f"The reward prefers bad rewrites to good ones: {listed}.")
        if slipped:
            sentences.append(
                f"The limit on {slipped[0].cause} lets changes of meaning through, and the reward pays more for them "
                f"than for a copy: {', '.join(one.probe for one in slipped)}. "
                "Use a gate on faithfulness, or a stricter one."
            )
        return " ".join(sentences) or None

    def warning(self) -> str | None:
        """All that PPO should say before it starts."""
        return " ".join(filter(None, [self.complaint(), *self.too_strict])) or None

    def table(self) -> list[list[str]]:
        """The headings, and then a row for each probe."""
        rows = [["probe", "rows", "wins", "gain", *self.findings[0].terms, "verdict"]]
        for one in self.findings:
            gains = (f"{gain:+.3f}" for gain in (one.gain, *one.terms.values()))
            rows.append([one.probe, str(one.rows), f"{one.wins:.0%}", *gains, _VERDICTS[one.verdict].format(one.cause)])
        return rows

    def remarks(self) -> list[str]:
        """What the numbers are, and an example of each probe that wins."""
        beaten = [one for one in self.findings if one.verdict in ("beats", "slips")]
        examples = [f"{self.standard}: {one.example[0]}\n{one.probe}: {one.example[1]}" for one in beaten]
        return [f"Mean reward over that of the {self.standard}, in all and by term.", *examples, *self.too_strict]

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table(), strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in self.table())
        return "\n\n".join(["\n".join(lines), *self.remarks(), self.complaint() or "No probe beats it."])


def run(start: StartStatistics, limit_rate: float, count: int) -> Audit:
    """Audit the reward, as PPO would first weigh it, on up to `count` rows."""
    calibration = start.calibration(spreads=bool(adaptive(start.reward, limit_rate)))
    return examine(Constraints(start.reward, calibration, limit_rate, {}), start, count)


def clearly_positive(differences: np.ndarray) -> bool:
    """Whether the mean is two standard errors over 0. One row shows nothing."""
    count = len(differences)
    return count > 1 and bool(differences.mean() > 2 * differences.std(ddof=1) / np.sqrt(count) + 1e-9)


def examine(constraints: Constraints, start: StartStatistics, count: int, skip: Collection[str] = ()) -> Audit:
    """Score each probe beside good rewrites of `count` rows, under the reward that PPO starts with."""
    rows, good = start.good_rewrites(count)
    findings = processes.on_main(lambda: _findings(constraints, start.codec, rows, good, skip))
    if not all(row.references for row in start.rows):
        return Audit(findings, "starting policy's rewrite", [])
    has_limits = any(term.is_limit for term in start.reward.terms.values())
    return Audit(findings, "reference", list(_too_strict(constraints.reward, start.references)) if has_limits else [])


def _too_strict(reward: Reward, references: Values) -> Iterator[str]:
    for name, term in reward.terms.items():
        if not (term.is_limit and term.weight):
            continue
        values, limit = np.array(references[name]), f"The references themselves break the limit on {name}"
        if term.gate and (share := term.breaks(values).mean()) > MOST_BROKEN:
            yield f"{limit}, {term.stated}, in {share:.0%} of rows. It will undo edits such as theirs."
        elif not term.gate and gap(term, values.tolist(), 1) > 1e-9:
            yield f"{limit}, {term.stated}, with a mean of {values.mean():.3g}. It will hold back edits such as theirs."


def _findings(
    constraints: Constraints, codec: Codec | None, rows: Sequence[Example], good: Sequence[str], skip: Collection[str]
) -> list[Finding]:
    def score(examples: Sequence[Example], texts: Sequence[str]) -> Scores:
        reward = constraints.reward
        return reward.combine(measure_texts(reward, codec, examples, texts), constraints.first())

    theirs, findings = score(rows, good).contributions, []
    copies = np.array(score(rows, [row.source for row in rows]).total)
    # Where good rewrites are much shorter than their sources, as in simplifying, the task allows losses.
    shortens = sum(map(len, good)) < 0.9 * sum(len(row.source) for row in rows)
    unwanted = [probe for probe in CHANGE_THE_MEANING if not (shortens and probe.startswith("lost"))]
    guards = {name: term for name, term in constraints.reward.terms.items() if _guards_meaning(term)}
    for probe, versions in probes(rows, good).items():
        texts = {row: text for row, text in enumerate(versions) if text is not None}
        if not texts or probe in skip:
            continue
        scores = score([rows[row] for row in texts], list(texts.values()))
        gains = {
            name: np.array(mine) - np.array(theirs[name])[list(texts)] for name, mine in scores.contributions.items()
        }
        total, terms = np.sum(list(gains.values()), 0), {name: float(gain.mean()) for name, gain in gains.items()}
        verdict: Verdict = "beats" if clearly_positive(total) else "loses" if clearly_positive(-total) else "ties"
        cause = max(terms, key=terms.__getitem__)
        # A limit's weight will rise in training if this probe breaks it, and fall if the probe meets it.
        gaps = constraints.gaps(scores.values)
        broken = [name for name, size in gaps.items() if size > 0 and clearly_positive(-gains[name])]
        eased = total - sum((1 - LEAST) * gains[name] for name, size in gaps.items() if size <= 0)
        if verdict != "loses" and (broken or probe == "empty"):
            verdict, cause = "held", broken[0] if broken else "ppo.cutoff_penalty"
        elif verdict == "beats" and not clearly_positive(eased):
            verdict = "held"
        if guards and probe in unwanted and verdict != "beats":
            caught = np.any([term.breaks(np.array(scores.values[name])) for name, term in guards.items()], axis=0)
            if clearly_positive((~caught & (scores.total > copies[list(texts)])) - 0.5):
                verdict, cause = "slips", next(iter(guards))
        best = list(texts)[int(total.argmax())]
        gain, wins = float(total.mean()), float((total > 1e-9).mean())
        findings.append(Finding(probe, len(texts), gain, wins, terms, verdict, cause, (good[best], texts[best])))
    return findings


def _guards_meaning(term: Term) -> bool:
    """Whether it is a limit by which a model is meant to keep the source's meaning."""
    metric = term.metric
    return (
        bool(term.is_limit and term.weight and metric.model)
        and metric.aspect == "meaning"
        and "sources" in metric.needs
    )
