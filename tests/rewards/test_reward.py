import math

import numpy as np
import pytest
import torch
from pytest import approx

import rewards
from rewards import Reward, RewardError, Term

BATCH = {"sources": ["a b c d"] * 3, "completions": ["a b", "a b c d", "a b a b a b"]}


def words(completions):
    return [len(text.split()) for text in completions]


def test_weighted_terms_get_their_sign_and_zero_only_logs():
    reward = Reward({"long": (words, 0.5), "repeats": (rewards.load("repetition"), 2), "logged": Term(words, 0)})
    scores = reward.score(**BATCH)
    assert scores.values == {"long": [2, 4, 6], "repeats": [0, 0, 0.6], "logged": [2, 4, 6]}
    assert scores.contributions == {"long": [1, 2, 3], "repeats": [0, 0, -1.2], "logged": [0, 0, 0]}
    assert scores.total == reward(**BATCH) == approx([1, 2, 1.8])
    assert reward.needs == {"completions", "sources"}


@pytest.mark.parametrize(
    ("limits", "total"),
    [({"at_least": 4}, [-6, 0, 0]), ({"at_most": 4}, [0, 0, -6]), ({"at_least": 3, "at_most": 5.5}, [-3, 0, -1.5])],
)
def test_a_limit_is_free_while_met(limits, total):
    assert Reward({"length": Term(words, 3, **limits)})(**BATCH) == total


def test_a_limit_ignores_the_direction_of_its_metric():
    assert Reward({"few": Term(rewards.load("repetition"), at_most=0.1)})(**BATCH) == approx([0, 0, -0.5])


@pytest.mark.parametrize(
    "settings", [{"weight": math.nan}, {"weight": "1"}, {"at_least": 2, "at_most": 1}, {"weight": -1, "at_most": 1}]
)
def test_bad_terms_are_refused(settings):
    with pytest.raises(RewardError, match="words: "):
        Term(words, **settings)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda completions: [0, math.nan, 0], r"row 1 \('a b c d'\): returned nan"),
        (lambda completions: [0, 0, -math.inf], "row 2 .*returned -inf"),
        (lambda completions: [None, 0, 0], "row 0 .*returned None"),
        (lambda completions: [0, "1", 0], "row 1 .*returned '1'"),
        (lambda completions: [0, 0], "returned 2 values for 3 rows"),
        (lambda completions: 1.0, "must return a list"),
        (lambda completions: [1 / (n - 4) for n in words(completions)], "row 1 .*ZeroDivisionError"),
        (lambda completions, topic: [0, 0, 0], "needs 'topic'"),
    ],
)
def test_failures_name_the_term_and_row(function, message):
    with pytest.raises(RewardError, match=f"^mine: {message}"):
        Reward({"fine": (words, 1), "mine": (function, 0)})(**BATCH)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"completions": "a", "references": [["a"]]}, "a list of strings"),
        ({"completions": ["a"], "references": [["a"], ["b"]]}, "a list of 1 rows"),
        ({"completions": ["a", None], "references": [["a"], ["b"]]}, "row 1 .*plain text"),
        ({"completions": ["a", "b"], "references": [["a"], []]}, "row 1 .*at least one reference"),
    ],
)
def test_bad_batches_are_refused(batch, message):
    with pytest.raises(RewardError, match=f"bleu: .*{message}"):
        rewards.load("bleu", against="references")(**batch)


def test_arrays_and_tensors_are_accepted():
    reward = Reward({"array": lambda completions: np.arange(3), "tensor": lambda completions: list(torch.ones(3))})
    assert reward(**BATCH) == [1, 2, 3]


def test_a_function_cannot_change_what_the_next_one_sees():
    def clears(completions, topic):
        completions.clear(), topic.clear()
        return [0, 0, 0]

    assert Reward({"a": clears, "b": lambda topic: topic})(**BATCH, topic=[1, 2, 3]) == [1, 2, 3]


def test_it_speaks_trl():
    from trl.rewards import get_soft_overlong_punishment

    overlong = get_soft_overlong_punishment(max_completion_len=4, soft_punish_cache=2)
    reward = Reward({"overlong": (overlong, 1), "ratio": (rewards.load("length_ratio"), 1)})
    call = {"prompts": ["a b", "a b"], "completions": ["a", "a b"], "completion_ids": [[1], [1, 2, 3]]}
    assert reward(**call, trainer_state=object(), log_metric=print) == [0.5, 0.5]
    assert reward.__name__ == "reward"


@pytest.mark.parametrize("weight", [1, -1])
@pytest.mark.parametrize("name", ["readability", "repetition"])
def test_a_blank_never_beats_a_real_text_whatever_the_sign_of_the_weight(name, weight):
    reward = Reward({name: (rewards.load(name), weight)})
    blank, real = reward(sources=["The cat sat."] * 2, completions=[" ", "The cat sat, and the cat sat."])
    assert blank < real
