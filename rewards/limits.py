"""A limit on a metric: a number, or a rule such as `sft - 0.02` that becomes one once its anchor is measured."""

import math
import re
from collections.abc import Mapping
from numbers import Real

from rewards.errors import RewardError

Limit = float | str | None

_NUMBER = r"\d*\.?\d+(?:e-?\d+)?"
_RELATIVE = re.compile(rf"(?:(?P<times>{_NUMBER})\*)?(?P<anchor>sft|references)(?P<plus>[+-]{_NUMBER})?")


def _relative(limit: object) -> re.Match[str] | None:
    return _RELATIVE.fullmatch("".join(limit.lower().split())) if isinstance(limit, str) else None


def parse(limit: object) -> Limit:
    """A limit as a finite number, or as the text of a relative one."""
    if limit is None or (isinstance(limit, str) and _relative(limit)):
        return limit
    try:
        if isinstance(limit, Real | str) and math.isfinite(number := float(limit)):
            return number
    except ValueError:
        pass
    raise RewardError("should be a finite number, or like `sft`, `sft - 0.02` or `0.9 * references`")


def check(weight: float, at_least: Limit, at_most: Limit, gate: bool = False) -> None:
    """Refuse limits that cannot be met, or that would pay for being broken."""
    if not isinstance(gate, bool):
        raise RewardError(f"gate must be true or false, not {gate!r}")
    if gate and ((at_least, at_most) == (None, None) or anchors(at_least, at_most) or not weight):
        raise RewardError("a gate needs a limit in plain numbers, such as at_least: 0.5, and a weight that is not 0")
    if isinstance(at_least, float) and isinstance(at_most, float) and at_least > at_most:
        raise RewardError(f"at_least {at_least:g} is greater than at_most {at_most:g}")
    if weight < 0 and (at_least, at_most) != (None, None):
        raise RewardError("a limit with a negative weight would pay for breaking it")


def anchors(*limits: Limit) -> set[str]:
    """What these limits are relative to: `sft`, `references`, both or neither."""
    return {match["anchor"] for match in map(_relative, limits) if match}


def resolve(limit: Limit, means: Mapping[str, float]) -> float | None:
    """The limit's number, given the metric's mean for each anchor."""
    if not (match := _relative(limit)):
        return None if limit is None else float(limit)
    if match["anchor"] not in means:
        raise RewardError(f"a limit of {limit!r} has a value only once it is measured, as morl.ppo does")
    return float(match["times"] or 1) * means[match["anchor"]] + float(match["plus"] or 0)
