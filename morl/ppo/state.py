"""All that PPO carries from one step to the next, beside the weights and the optimiser. It is checkpointed."""

from pydantic import BaseModel


class Calibration(BaseModel):
    """What gives numbers to a reward's relative limits and units. It is measured once, before the first step."""

    anchors: dict[str, dict[str, float]] = {}
    """For each term, its metric's mean for `sft` or `references`."""
    spreads: dict[str, float] = {}
    """For each term, its metric's standard deviation among one prompt's samples. Empty unless they are needed."""


class Multiplier(BaseModel):
    """The controller of one limit's Lagrange multiplier."""

    start: float
    """The first multiplier."""
    level: float = 0.0
    """The integral term: the log of the multiplier over `start`."""
    recent: float = 0.0
    """How far recent samples are outside the limit, in spreads."""
    offset: float = 0.0
    """What greedy outputs add to that. The limit is on them, and samples stray further."""


class RunningScale(BaseModel):
    """Stands in for a batch's statistics, when a batch is one sample."""

    count: int = 0
    score: float = 0.0
    squared_advantage: float = 0.0


class Start(BaseModel):
    """The starting policy on dev."""

    reward: float
    shares: dict[str, float]
    """Each term's part of the reward."""
    readings: dict[str, list[float]]
    """The watch's, for each row."""
    merit: float | None = None


class Candidate(BaseModel):
    """A policy that was checked on dev."""

    step: int
    reward: float
    """From the weighted terms. A limit with a multiplier decides who may compete, and these decide who wins."""
    shortfall: int = 0
    """How far it is from meeting all the limits, in whole spreads."""
    limits: dict[str, tuple[float, bool]] = {}
    """Each limit's mean, and whether it is met."""
    gates: dict[str, float] = {}
    """The share of rows that break each gate."""
    means: dict[str, float] = {}
    worse: list[str] = []
    """What is clearly worse than it was at the start."""
    alarms: list[str] = []


class PPOState(BaseModel):
    kl_coef: float
    calibration: Calibration | None = None
    multipliers: dict[str, Multiplier] = {}
    scale: RunningScale = RunningScale()
    audit: str | None = None
    """The audit's complaint."""
    start: Start | None = None
    best: Candidate | None = None
    """The policy to export."""
    highest: Candidate | None = None
    """The one with the highest reward, which may have been passed over."""
    strikes: int = 0
    """Checks in a row that raised an alarm."""
    alarm: str = ""
    """The latest alarm: a sentence, and then examples."""
