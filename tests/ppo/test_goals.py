"""Limits, the watch and the choice of a policy, in whole PPO runs."""

import json

import pytest

from morl.pipeline import score
from morl.pipeline import stages as pipeline
from morl.policy import Policy
from morl.settings.training import SFT
from tests import jobs

FAST = {"batch_size": 16, "group_size": 4, "learning_rate": 3e-3, "temperature": 1.0, "kl_coef": 0.001}


def recipe(folder, model, terms, **ppo):
    dev = jobs.write_rows(folder / "more.jsonl", [{"source": text, "target": text} for text in jobs.sentences(30, 5)])
    settings = jobs.settings(folder, model, data={"dev": dev}, ppo=FAST | {"max_new_tokens": 14, "eval_every": 5} | ppo)
    return jobs.Recipe.model_validate(settings | {"reward": terms})


def length_of(folder):
    sources = jobs.sentences(30, 5)
    texts = Policy.load(folder).rewrite(sources)
    return sum(len(text.split()) / len(source.split()) for text, source in zip(texts, sources, strict=True)) / 30


LONGER = {"long": {"metric": "length_ratio"}}


def test_a_light_limit_holds_with_a_multiplier_and_not_without(copier, tmp_path):
    terms = LONGER | {"cap": {"metric": "length_ratio", "at_most": "sft + 0.5", "weight": 0.5}}
    for rate in (0, 0.05):
        run = recipe(tmp_path, copier, terms, steps=40, limit_rate=rate)
        pipeline.run(run.model_copy(update={"output_dir": tmp_path / str(rate)}))
    start = length_of(copier)
    assert start < length_of(tmp_path / "0.05/ppo") <= start + 0.5 < length_of(tmp_path / "0/ppo")
    assert max(row["multipliers/cap"] for row in jobs.log(tmp_path / "0.05/ppo")) > 2
    assert "is met on dev" in (tmp_path / "0.05/ppo/summary.md").read_text()


def test_a_limit_that_cannot_be_met_is_reported(copier, tmp_path, caplog):
    pipeline.run(recipe(tmp_path, copier, {"impossible": {"metric": "chrf", "at_least": 120}}, steps=5))
    assert "The limit on impossible, at least 120, is NOT met" in caplog.text


def test_a_limit_that_every_policy_misses_alike_does_not_choose_among_them(copier, tmp_path):
    jobs.settings(tmp_path, copier)
    terms = LONGER | {"near": {"metric": f"{tmp_path / 'mine.py'}:nearly_one", "at_least": 1.005, "weight": 1e-6}}
    pipeline.run(recipe(tmp_path, copier, terms, steps=10))
    assert length_of(tmp_path / "run/ppo") > length_of(copier) + 0.2
    assert "NOT met" in (tmp_path / "run/ppo/summary.md").read_text()


def test_multipliers_and_units_survive_a_resume(copier, tmp_path):
    terms = LONGER | {"cap": {"metric": "chrf", "at_least": "0.9 * references"}}
    for name, stops in {"whole": [10], "parts": [5, 10]}.items():
        for steps in stops:
            run = recipe(tmp_path, copier, terms, steps=steps, watch=True, audit=True)
            pipeline.run(run.model_copy(update={"output_dir": tmp_path / name, "reward_units": "spread"}))
    assert jobs.same_run(tmp_path / "whole/ppo", tmp_path / "parts/ppo")


def test_the_watch_stops_a_gamed_run_with_an_earlier_policy_and_can_be_overruled(copier, tmp_path, caplog):
    terms = {"echo": {"metric": "repetition", "weight": -5}}
    pipeline.run(recipe(tmp_path, copier, terms, steps=80, watch=True))
    rows, summary = jobs.log(tmp_path / "run/ppo"), (tmp_path / "run/ppo/summary.md").read_text()
    assert len(rows) < 80
    assert rows[-1]["dev/reward"] > rows[0]["start/reward"]
    assert "stopped early" in caplog.text
    assert "repetition went from" in summary
    assert "\n    + " in summary
    state = json.loads(next((tmp_path / "run/ppo/checkpoints").glob("step-*/state.json")).read_text())["state"]
    assert state["best"]["step"] <= len(rows) - 10
    pipeline.run(recipe(tmp_path, copier, terms, steps=80, watch=True))
    assert jobs.log(tmp_path / "run/ppo") == rows
    pipeline.run(recipe(tmp_path, copier, terms, steps=len(rows) + 1, watch=False))
    assert jobs.log(tmp_path / "run/ppo")[:-1] == rows


def test_the_watch_lets_your_own_function_shorten_the_text(copier, tmp_path):
    jobs.settings(tmp_path, copier)
    terms = {"mine": {"metric": f"{tmp_path / 'mine.py'}:one_word"}}
    pipeline.run(recipe(tmp_path, copier, terms, steps=25, watch=True, kl_coef=0.2, learning_rate=1e-3))
    assert len(jobs.log(tmp_path / "run/ppo")) == 25
    assert length_of(tmp_path / "run/ppo") < 0.7


def test_held_out_metrics_are_followed_and_must_exist(copier, tmp_path):
    settings = recipe(tmp_path, copier, LONGER, steps=1).model_dump(exclude_unset=True)
    settings["ppo"]["held_out"] = ["overlap"]
    with pytest.raises(ValueError, match=r"'overlap' in evaluate\.metrics"):
        jobs.Recipe.model_validate(settings)
    settings["evaluate"] = {"metrics": {"overlap": {"metric": "chrf"}}}
    pipeline.run(jobs.Recipe.model_validate(settings), ["ppo"])
    assert 0 < jobs.log(tmp_path / "run/ppo")[0]["dev/watch/evaluate/overlap"] <= 100


def test_score_gives_relative_limits_the_numbers_that_ppo_does(copier, tmp_path):
    run = recipe(tmp_path, copier, {"short": {"metric": "length_ratio", "at_most": "0.5 * references", "weight": 2}})
    run = run.model_copy(update={"sft": SFT()})  # Which need not be trained for this.
    score.run(run, jobs.write_rows(tmp_path / "in.jsonl", [{"source": "a b", "output": "a b"}]), tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["total"] == -1
