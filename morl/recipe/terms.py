"""Metrics and the terms of a reward, as a recipe states them."""

import re
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, model_validator

import rewards
from morl.recipe.sections import Section

_NUMBER = r"\d*\.?\d+(?:e-?\d+)?"
_RELATIVE = re.compile(rf"(?:(?P<times>{_NUMBER})\*)?(?P<anchor>sft|references)(?P<plus>[+-]{_NUMBER})?")


def _relative(limit: object) -> re.Match[str] | None:
    return _RELATIVE.fullmatch("".join(limit.lower().split())) if isinstance(limit, str) else None


def _number_or_relative(limit: object) -> object:
    if not isinstance(limit, str) or _relative(limit):
        return limit
    try:
        return float(limit)
    except ValueError:
        raise ValueError("should be a number, or like `sft`, `sft - 0.02` or `0.9 * references`") from None


Limit = Annotated[float | str, BeforeValidator(_number_or_relative)]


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
    at_least: Limit | None = None
    """Makes the term a limit, free while the metric is at or over this: a number, `sft - 0.02`, `0.9 * references`."""
    at_most: Limit | None = None
    """Makes the term a limit, free while the metric is at or under this."""

    @model_validator(mode="after")
    def _limits_can_be_met(self) -> Self:
        if isinstance(self.at_least, float) and isinstance(self.at_most, float) and self.at_least > self.at_most:
            raise ValueError("at_least is greater than at_most")
        if self.is_limit and self.strength < 0:
            raise ValueError("a limit with a negative weight would pay for breaking it")
        return self

    @property
    def strength(self) -> float:
        return 1.0 if self.weight is None else self.weight

    @property
    def is_limit(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    @property
    def anchors(self) -> set[str]:
        """What its limits are relative to."""
        return {match["anchor"] for match in map(_relative, (self.at_least, self.at_most)) if match}

    def term(self, anchors: Mapping[str, float] | None = None, unit: float = 1.0) -> rewards.Term:
        """`anchors` has the metric's mean for each of this term's, and the weight is for each `unit` of the metric."""

        def number(limit: float | str | None) -> float | None:
            if not (match := _relative(limit)):
                return None if limit is None else float(limit)
            if not anchors:
                raise rewards.RewardError(f"{self.metric}: a limit of {limit!r} has a value only once it is measured")
            return float(match["times"] or 1) * anchors[match["anchor"]] + float(match["plus"] or 0)

        return rewards.Term(self.load(), self.strength / unit, number(self.at_least), number(self.at_most))
