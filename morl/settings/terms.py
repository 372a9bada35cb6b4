"""Metrics and the terms of a reward, as a recipe states them."""

from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, model_validator

import rewards
from morl.settings.sections import Section
from rewards import limits

Limit = Annotated[float | str | None, BeforeValidator(limits.parse)]


class MetricSpec(Section):
    """A metric. Keys other than those below are its options."""

    model_config = ConfigDict(extra="allow")

    metric: str
    """A name from `morl metrics`, `file.py:function` or `module:function`."""

    def load(self) -> rewards.Metric:
        return rewards.load(self.metric, **(self.model_extra or {}))


class TermSpec(MetricSpec):
    """One term of the reward. Keys other than those below are the metric's options."""

    weight: float | None = None
    """Multiplies the metric, or a limit's shortfall. 0 only logs. By default 1, and PPO finds a limit's for itself."""
    at_least: Limit = None
    """Makes the term a limit, free while the metric is at or over this: a number, `sft - 0.02`, `0.9 * references`."""
    at_most: Limit = None
    """Makes the term a limit, free while the metric is at or under this."""
    gate: bool = False
    """Makes a limit hold on each row: where it is broken, no other term earns more than the unchanged source would."""

    @model_validator(mode="after")
    def _limits_can_be_met(self) -> Self:
        limits.check(self.strength, self.at_least, self.at_most, self.gate)
        return self

    @property
    def strength(self) -> float:
        return 1.0 if self.weight is None else self.weight

    @property
    def anchors(self) -> set[str]:
        """What its limits are relative to."""
        return limits.anchors(self.at_least, self.at_most)

    def term(self) -> rewards.Term:
        return rewards.Term(self.load(), self.weight, self.at_least, self.at_most, self.gate)
