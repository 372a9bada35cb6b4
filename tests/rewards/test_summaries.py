import pytest

import rewards
from morl.pipeline import stages as pipeline
from tests import jobs


def test_texts_are_compared_by_their_summaries(tiny, tmp_path):
    summaries = {"we test a model": "good", "this is very bad": "good", "the data shows": "method result"}
    train = jobs.write_rows(tmp_path / "a.jsonl", [{"source": f"sum: {s}", "target": t} for s, t in summaries.items()])
    pipeline.run(jobs.recipe(tmp_path, tiny("bart"), data={"train": train}, sft={"epochs": 120, "learning_rate": 5e-3}))
    metric = rewards.load("summary_match", model=tmp_path / "run/sft", prefix="sum: ", scorer=tiny("encoder"))
    expected = rewards.load("bertscore", model=tiny("encoder"))(sources=["good"] * 3, completions=[*summaries.values()])
    assert metric(sources=["we test a model"] * 3, completions=list(summaries)) == pytest.approx(expected, abs=1e-5)
    assert expected[2] < 0.99
