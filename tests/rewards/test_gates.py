import random

import pytest

from rewards import Product, Reward, RewardError, Term


def kept(completions):
    return [float("not" not in text) for text in completions]


def long(completions):
    return [len(text) ** 3 for text in completions]


def test_a_row_that_breaks_a_gate_earns_no_more_than_its_source_and_keeps_its_losses():
    reward = Reward({"long": long, "kept": Term(kept, 2, at_least=0.5, gate=True)})
    scores = reward.score(sources=["a bcd"] * 3, completions=["a bcdef", "not bcdef", "not"])
    assert scores.total == [7**3, 5**3 - 1, 3**3 - 1]
    assert scores.values == {"long": [7**3, 9**3, 3**3], "kept": [1, 0, 0]}


@pytest.mark.parametrize("kind", [Reward, Product])
def test_no_gain_buys_a_broken_gate(kind):
    rng = random.Random(0)
    for _ in range(50):
        terms = {"long": (long, rng.uniform(-9, 9)), "short": {"metric": "length_ratio", "at_most": rng.random()}}
        reward = kind(terms | {"kept": {"metric": kept, "at_least": 1, "gate": True, "weight": rng.uniform(0.01, 1)}})
        source = "a " * rng.randint(1, 9)
        copy, broken = reward(prompts=[source] * 2, completions=[source, "not" + " b" * rng.randint(0, 20)])
        assert broken < copy


@pytest.mark.parametrize("term", [{}, {"at_least": "sft"}, {"at_least": 1, "weight": 0}])
def test_a_gate_needs_a_plain_limit(term):
    with pytest.raises(RewardError, match="a gate needs a limit in plain numbers"):
        Reward({"kept": {"metric": kept, "gate": True, **term}})
