import numpy as np
import pytest

import rewards
from morl.policy.codec import Pair
from morl.policy.decoding import Completion
from morl.ppo.calibration import spread
from morl.ppo.constraints import LEAST, MOST, Constraints, gap
from morl.ppo.rollouts import Rollout
from morl.ppo.state import Calibration
from morl.settings.terms import TermSpec


def multipliers(**limit):
    reward = rewards.Reward({"goal": {"metric": "bleu", "weight": 2}, "limit": {"metric": "chrf", **limit}})
    return Constraints(reward, Calibration(spreads={"goal": 3.0, "limit": 10.0}), 0.05, {})


def rollouts(values, text="a"):
    return [Rollout("a", text, Pair((), ()), Completion(), {"limit": float(value)}) for value in values]


def test_a_limit_is_met_by_the_mean_or_where_no_row_can_do_better_by_nearly_all_rows():
    term = rewards.Term(rewards.load("chrf"), at_least=50, at_most=70)
    assert gap(term, [30, 50], 10) == 1
    assert gap(term, [40, 80], 10) == -1
    never = rewards.Term(rewards.load("repetition"), at_most=0)
    assert gap(never, [0.5] + [0] * 24, 0.01) < 0 < gap(never, [0.5] + [0] * 7, 0.01)
    assert gap(rewards.Term(rewards.load("preservation"), at_least=0.99), [0.5] + [1] * 24, 0.01) > 0


def test_a_limit_with_no_weight_starts_at_a_price_that_suits_its_units():
    assert multipliers(at_least=50).first()["limit"] == pytest.approx(0.5 * 2 * 3 / 10)
    assert multipliers(at_least=50, weight=7).first()["limit"] == 1


@pytest.mark.parametrize(("values", "end"), [([20.0, 30.0], MOST), ([80.0, 90.0], LEAST)])
def test_a_multiplier_rises_while_its_limit_is_broken_and_falls_while_it_is_met(values, end):
    limits, path = multipliers(at_least=50, weight=1), []
    for _ in range(100):
        limits.follow_samples(rollouts(values))
        path.append(limits.current()["limit"])
    assert path == sorted(path, reverse=end < 1)
    assert path[-1] == pytest.approx(end)


def test_it_settles_where_greedy_outputs_meet_the_limit_though_samples_never_do():
    limits, random, level = multipliers(at_least=50, weight=1), np.random.default_rng(0), 40.0
    for step in range(1, 300):
        level += 0.1 * (30 + 15 * np.log1p(limits.current()["limit"]) - level)
        limits.follow_samples(rollouts(random.normal(level - 8, 10, 32)))
        if step % 10 == 0:
            limits.follow_greedy(rollouts(random.normal(level, 10, 400)))
    assert 50 < level < 55


def test_spread_leaves_out_differences_between_prompts_and_has_a_floor():
    assert spread(np.array([[0.0, 2.0], [10.0, 12.0]])) == pytest.approx(2**0.5)
    assert spread(np.full((4, 4), 80.0)) == 0.8
    assert spread(np.zeros((4, 4))) == 0.01


def test_units_divide_weights_only_when_asked():
    for units, weight in [("published", 2), ("spread", 0.5)]:
        assert rewards.Reward({"goal": ("chrf", 2)}, units).calibrated({}, {"goal": 4.0}).terms["goal"].weight == weight


def test_blank_outputs_do_not_move_a_multiplier():
    with_blanks, without = multipliers(at_least=50), multipliers(at_least=50)
    with_blanks.follow_samples(rollouts([60, 70]) + rollouts([0, 0], text=""))
    with_blanks.follow_samples(rollouts([0], text=""))
    without.follow_samples(rollouts([60, 70]))
    assert with_blanks.current() == without.current()


@pytest.mark.parametrize(
    ("limit", "value"), [("sft", 80), ("SFT - 2.5", 77.5), ("0.5 * references + 1", 31), ("0.9", 0.9), (3, 3)]
)
def test_limits_may_be_relative(limit, value):
    assert TermSpec(metric="chrf", at_least=limit).term().bounds({"sft": 80, "references": 60})[0] == value


def test_other_text_is_no_limit():
    with pytest.raises(ValueError, match="like `sft`"):
        TermSpec(metric="chrf", at_least="baseline - 1")
