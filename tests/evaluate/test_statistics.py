"""Intervals and tests against exact answers, and in simulation.

For longer simulations: MORL_TRIALS=2000 pytest -s tests/evaluate/test_statistics.py
"""

import os

import numpy as np
import pytest
from scipy import stats

from morl.evaluate.statistics import Measurement, holm, interval, paired_test

TRIALS = int(os.environ.get("MORL_TRIALS", 500))
ROWS = 100
RESAMPLES = 199 if TRIALS <= 500 else 1000


def mean(statistics):
    return statistics.sum() / len(statistics)


def median(statistics):
    ordered = np.sort(statistics[:, 0])
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def ratio(statistics):
    matched, total = statistics.sum(axis=0)
    return matched / total


def measure(*runs, aggregate=mean):
    return Measurement([np.asarray(run, dtype=float).reshape(len(run), -1) for run in runs], aggregate)


def matches(random):
    lengths = random.integers(5, 40, ROWS)
    return np.stack([random.binomial(lengths, random.beta(2, 3, ROWS)), lengths], axis=1)


# name: (draws a test set, its corpus score, that score's true value)
KINDS = {
    "mean": (lambda random: random.beta(5, 2, ROWS), mean, 5 / 7),
    "accuracy": (lambda random: random.random(ROWS) < 0.7, mean, 0.7),
    "median": (lambda random: random.lognormal(5, 1, ROWS), median, np.exp(5)),
    "corpus ratio": (matches, ratio, 0.4),
}


def coverage(name, draw, aggregate, truth):
    random = np.random.default_rng(0)
    ends = [interval(measure(draw(random), aggregate=aggregate), RESAMPLES, seed) for seed in range(TRIALS)]
    share = np.mean([low <= truth <= high for low, high in ends])
    print(f"{name}: coverage {share:.1%}")
    return share


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_cover_the_truth_95_percent_of_the_time(kind):
    assert 0.93 <= coverage(kind, *KINDS[kind]) <= 0.97


@pytest.mark.parametrize("truth", [0.7, 0.98])
def test_a_proportions_interval_covers_the_truth_even_near_one(truth):
    ends = [interval(Measurement([np.c_[np.arange(ROWS) < right]], mean, True), 0, 0) for right in range(ROWS + 1)]
    share = stats.binom.pmf(range(ROWS + 1), ROWS, truth) @ [low <= truth <= high for low, high in ends]
    print(f"proportion near {truth}: coverage {share:.1%}")
    assert 0.93 <= share <= 0.97
    assert ends[-1] == pytest.approx(stats.binomtest(ROWS, ROWS).proportion_ci(method="wilson"))


def test_intervals_fall_only_a_little_short_on_a_heavy_tailed_mean():
    assert coverage("heavy-tailed mean", lambda random: random.lognormal(5, 1, ROWS), mean, np.exp(5.5)) >= 0.9


@pytest.mark.parametrize(("kind", "differing"), [*((kind, ROWS) for kind in KINDS), ("mean", 8), ("median", 8)])
def test_equal_systems_are_seldom_called_different(kind, differing):
    draw, aggregate, _ = KINDS[kind]
    random = np.random.default_rng(0)
    p_values = []
    for seed in range(TRIALS):
        ours, theirs = draw(random), draw(random)
        theirs[differing:] = ours[differing:]
        pair = [measure(run, aggregate=aggregate) for run in (ours, theirs)]
        p_values.append(paired_test(*pair, RESAMPLES, seed))
    rate = np.mean(np.array(p_values) < 0.05)
    print(f"{kind}, {differing} rows differ: false positives {rate:.1%}")
    assert rate <= 0.06


def test_identical_systems_give_exactly_one():
    values = np.random.default_rng(0).random(50)
    assert paired_test(measure(values), measure(values), 1000, 0) == 1.0
    assert paired_test(measure(values, values, values), measure(values), 1000, 0) == 1.0


def test_p_value_matches_the_exact_permutation_test():
    random = np.random.default_rng(1)
    ours, theirs = random.normal(0.6, 1, 12), random.normal(0, 1, 12)
    exact = stats.permutation_test((ours - theirs,), np.mean, permutation_type="samples").pvalue
    assert paired_test(measure(ours), measure(theirs), 10_000, 0) == pytest.approx(exact, abs=0.015)


def test_pairing_finds_a_small_steady_gain_and_it_survives_a_large_table():
    random = np.random.default_rng(0)
    difficulty = random.normal(0, 10, 200)
    p_value = paired_test(measure(difficulty + random.normal(0.1, 0.1, 200)), measure(difficulty), 1000, 0)
    assert holm([p_value] + [1.0] * 500)[0] < 0.001


def test_a_few_winning_rows_are_not_enough():
    theirs = np.zeros(1000)
    ours = np.concatenate([np.ones(4), theirs[4:]])
    assert paired_test(measure(ours), measure(theirs), 1000, 0) >= 0.125


def test_seeds_are_averaged_and_do_not_multiply_the_evidence():
    random = np.random.default_rng(0)
    ours, theirs = random.normal(0.2, 1, 60), random.normal(0, 1, 60)
    assert measure(ours, ours + 2).value() == pytest.approx(ours.mean() + 1)
    alone = paired_test(measure(ours), measure(theirs), 500, 0)
    assert paired_test(measure(ours, ours, ours), measure(theirs, theirs), 500, 0) == pytest.approx(alone)


def test_one_row_has_no_interval_and_no_significant_difference():
    assert interval(measure([1.0]), 100, 0) is None
    assert paired_test(measure([1.0]), measure([0.0]), 100, 0) == 1.0


def test_holm_against_a_hand_calculation():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]) == [1.0, 1.0]
    assert holm([]) == []
