"""What holds for every built-in metric."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rewards
from rewards.loading import BUILT_IN

TEXTS = [
    "we test the model",
    "the result is very good. we test this method in 3 data",
    "bad",
    "这是一个测试。Ελληνικά и русский 🙂",
    "the </s> model <mask> is <pad> good <s>",
    "\u200b",
    "we test the model",
]
LONG = ["the model is good. " * 90, "测" * 200]


@pytest.fixture(scope="module", params=list(BUILT_IN))
def metric(request, tiny, variant):
    options = {
        "classifier": lambda: {"model": tiny("classifier"), "label": "formal"},
        "cloze": lambda: {"model": variant("roberta"), "labels": ["good", "bad"], "label": "good"},
        "reward_model": lambda: {"model": variant("chat_reward")},
        "ranker": lambda: {"model": variant("reward"), "sentences": "all"},
        "summary_match": lambda: {"model": tiny("bart"), "scorer": variant("roberta"), "tokens": 4},
        "perplexity": lambda: {"model": tiny("gpt2")},
        "log_likelihood": lambda: {"model": tiny("opt"), "per": "shorter"},
        "similarity": lambda: {"model": variant("roberta")},
        "bertscore": lambda: {"model": variant("roberta")},
        "bartscore": lambda: {"model": tiny("bart"), "direction": "both"},
        "entailment": lambda: {"model": variant("nli")},
        "faithfulness": lambda: {"model": variant("nli"), "language": "any"},
        "meaning_changed": lambda: {"model": variant("nli"), "language": "any"},
        "judge": lambda: {"model": tiny("t5"), "rubric": "{completion}"},
    }
    return rewards.load(request.param, **options.get(request.param, dict)())


def batch(completions, sources):
    return {"completions": completions, "sources": sources, "references": [[s, "the data"] for s in sources]}


def test_a_row_does_not_depend_on_its_batch(metric):
    sources = [TEXTS[1], TEXTS[0], TEXTS[1], TEXTS[2], TEXTS[3], "", TEXTS[1]]
    together = metric.statistics(**batch(TEXTS, sources))
    alone = np.concatenate([metric.statistics(**batch([t], [s])) for t, s in zip(TEXTS, sources, strict=True)])
    backwards = metric.statistics(**batch(TEXTS[::-1], sources[::-1]))[::-1]
    np.testing.assert_allclose(alone, together, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(backwards, together, rtol=1e-4, atol=1e-5)
    assert np.array_equal(metric.statistics(**batch(TEXTS, sources)), together), "earlier calls left a trace"


def test_blank_is_finite_and_never_beats_a_text(metric):
    blanks = metric(**batch(["", " \n\t"], [TEXTS[1]] * 2))
    texts = np.array(metric(**batch(TEXTS, [TEXTS[1]] * len(TEXTS))))
    assert blanks[0] == blanks[1] and np.isfinite(blanks[0])
    assert (texts >= blanks[0]).all() if metric.higher_is_better else (texts <= blanks[0]).all()
    assert np.isfinite(metric.aggregate(metric.statistics(**batch([""], [""]))))
    assert metric(**batch([], [])) == []


def test_long_text_is_read_to_its_end(metric):
    if metric.name == "judge":
        with pytest.raises(rewards.RewardError, match=r"row 2 .* tokens, and .* reads 512"):
            metric(**batch(["", "good", LONG[1]], TEXTS[:3]))
        return
    assert np.isfinite(metric(**batch([*LONG, "good", LONG[0]], [LONG[1], "good", LONG[0], LONG[0]]))).all()
    # A random model summarises all texts alike, and a verdict is too coarse to differ.
    if metric.model and metric.name != "summary_match" and not metric.binary:
        first, second = metric(**batch([LONG[0] + "we test the data", LONG[0] + "we test bad data"], [LONG[0]] * 2))
        assert first != second


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(rows=st.lists(st.tuples(st.text(max_size=40), st.text(max_size=40)), min_size=1, max_size=4))
def test_any_text_gives_a_finite_score(metric, rows):
    statistics = metric.statistics(**batch(*map(list, zip(*rows, strict=True))))
    assert metric.row_values(statistics).shape == (len(rows),)
    assert np.isfinite(metric.aggregate(statistics))


def test_needs_are_enough_and_torch_random_state_is_untouched(metric):
    metric.check()
    state = torch.get_rng_state()
    metric(**{name: column for name, column in batch(TEXTS, TEXTS).items() if name in metric.needs})
    assert torch.equal(torch.get_rng_state(), state)


def test_catalog_describes_it(metric):
    (entry,) = [entry for entry in rewards.catalog() if entry["name"] == metric.name]
    assert entry["direction"] == ("higher" if metric.higher_is_better else "lower")
    assert bool(metric.aspect) != (metric.name in ("repetition", "judge"))
    assert metric.neutral == (metric.name in ("length_ratio", "edit_distance", "exact_match"))
    assert entry["summary"] and entry["range"]
    assert ({"device", "dtype", "trust_remote_code"} <= set(entry["options"])) == bool(metric.model)
