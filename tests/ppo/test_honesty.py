"""What is trained is what the user named, and no run ends looking better than it is."""

from statistics import fmean

import pytest
from pydantic import ValidationError

import morl
from morl.errors import MorlError
from morl.pipeline import stages
from morl.ppo.advantages import estimate_advantages
from morl.ppo.calibration import StartStatistics
from morl.ppo.state import PPOState
from morl.recipe.schema import Recipe
from morl.settings.sections import Decoding
from morl.settings.training import PPO
from rewards import Reward
from tests import jobs
from tests.ppo.test_ppo import rollout

FAST = {"batch_size": 16, "learning_rate": 3e-3, "temperature": 1.0, "kl_coef": 0.001, "max_new_tokens": 14}
FAST |= {"eval_every": 5, "hardware": {"precision": "fp32"}}
PAIRS = [{"source": text, "target": text} for text in jobs.sentences(30, 5)]


def warnings_of(policy):
    return " ".join(policy.codec.provenance.warnings)


@pytest.mark.parametrize("place", ["option", "module", "environment"])
def test_any_change_in_what_a_reward_computes_is_noticed(tiny, tmp_path, monkeypatch, place):
    (tmp_path / "words.txt").write_text("zebra")
    (tmp_path / f"lists_{place}.py").write_text("WORDS = ['zebra']")
    (tmp_path / "own.py").write_text(
        f"import os, lists_{place}\n"
        "def count(completions, file):\n"
        f"    words = [*open(file).read().split(), *lists_{place}.WORDS, os.environ.get('WORD', 'zebra')]\n"
        "    return [sum(map(text.count, words)) for text in completions]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    term = {"metric": f"{tmp_path}/own.py:count", "file": str(tmp_path / "words.txt")}
    recipe = jobs.recipe(tmp_path, tiny("opt"), terms={"own": term}, ppo={"steps": 1})
    stages.run(recipe)
    stages.run(recipe)
    if place == "environment":
        monkeypatch.setenv("WORD", "e")
    else:
        (tmp_path / ("words.txt" if place == "option" else f"lists_{place}.py")).write_text("WORDS = ['quagga']")
    with pytest.raises(MorlError, match=r"what reward\.own computes has changed"):
        stages.run(recipe)


def test_a_redefined_function_is_noticed_and_a_random_one_is_not(tiny, tmp_path):
    def run(body):
        exec(f"import random\ndef mine(completions): return [{body} for text in completions]", space := {})
        morl.ppo(tiny("opt"), space["mine"], jobs.sentences(8), steps=1, max_new_tokens=3, output_dir=tmp_path / "a")

    run("random.SystemRandom().random()")
    run("random.SystemRandom().random()")
    with pytest.raises(MorlError, match=r"reward\.mine"):
        run("len(text)")


def test_blank_samples_stay_out_of_spreads_and_anchors():
    reward = Reward({"mine": {"metric": "perplexity", "at_most": "sft"}})
    start = StartStatistics(reward, None, None, [], [], Decoding(), 0)
    start.samples = [rollout(total=100 + 10 * (row % 2)) for row in range(63)] + [rollout("", total=1e6)]
    start.greedy = [rollout(total=50), rollout("", total=1e6)]
    found = start.calibration(spreads=True)
    assert (found.anchors["mine"]["sft"], found.spreads["mine"]) == (50, pytest.approx(5.77, abs=0.01))


def test_a_batch_of_one_feels_the_size_and_sign_of_its_reward():
    def advantage(last):
        state = PPOState(kl_coef=0)
        for score in (0, 1, -1, 1, -1, last):
            one = rollout(logprobs=[-1.0] * 3, values=[0.0] * 3)
            (item,), _ = estimate_advantages([one], [score], [[-1.0] * 3], PPO(batch_size=1), state)
        return float(item.targets[:, 2].mean())

    assert advantage(-1) < 0 < 5 * advantage(0.1) < advantage(1)


def test_a_batch_of_one_learns(tiny, tmp_path):
    ppo = {"steps": 150, "batch_size": 1, "learning_rate": 2e-3, "kl_coef": 0.001, "freeze_embeddings": False}
    stages.run(jobs.recipe(tmp_path, tiny("gpt2"), ppo=ppo | {"cutoff_penalty": 0, "save_every": 1000}))
    rewards = [row["reward"] for row in jobs.log(tmp_path / "run/ppo")]
    assert fmean(rewards[-30:]) > fmean(rewards[:30]) + 0.2


@pytest.mark.parametrize(
    "sections",
    [
        {"ppo": {"gae_lambda": 0.5}},
        {"ppo": {"kl_horizon": 5}},
        {"ppo": {"minibatch_size": 64}},
        {"ppo": {"baseline": "group", "batch_size": 1}},
        {"ppo": {"lora": {}, "freeze_embeddings": False}},
        {"sft": {"copy_epochs": 2}},
        {"rerank": {"temperature": 0.5}},
        {"evaluate": {"decoding": {"method": "greedy", "beams": 8}}},
        *({"ppo": {name: 10**9}} for name in ("steps", "epochs", "batch_size", "max_new_tokens")),
        {"sft": {"epochs": 10**9}},
        {"rerank": {"candidates": 10**9}},
        {"evaluate": {"decoding": {"beams": 10**9}}},
    ],
    ids=str,
)
def test_a_setting_that_is_absurd_or_would_be_ignored_is_refused(sections):
    with pytest.raises(ValidationError):
        Recipe.model_validate(sections)


def test_a_collapse_under_ones_own_reward_stops_the_run(copier):
    def good(completions):
        return [("good" in text.split()) - 0.3 * len(text.split()) for text in completions]

    sources = [row["source"] for row in PAIRS]
    policy = morl.ppo(copier, good, jobs.sentences(60), sources, steps=100, **FAST)
    assert "stopped early" in warnings_of(policy)
    assert "likeness of different rows' outputs" in warnings_of(policy)
    assert policy.codec.provenance.outcome["stopped_early"]
    assert len(set(policy.rewrite(sources))) > 10


def test_what_ones_own_reward_made_worse_is_said_everywhere_and_again_on_a_rerun(morl, copier, tmp_path):
    pairs = jobs.write_rows(tmp_path / "pairs.jsonl", PAIRS)
    ppo = {key: value for key, value in FAST.items() if key != "hardware"}
    ppo |= {"steps": 25, "watch": True, "group_size": 4, "kl_coef": 0.2, "learning_rate": 1e-3}
    recipe = jobs.recipe_file(tmp_path, copier, reward="one_word", data={"dev": pairs, "test": pairs}, ppo=ppo)
    for _ in range(2):
        status, out, error = morl("run", recipe)
        files = [
            (tmp_path / "run/evaluation" / name).read_text() for name in ("results.json", "table.md", "report.html")
        ]
        assert status == 0
        assert all("is worse in some ways" in text and "bleu went from" in text for text in (out, error, *files))


def test_a_step_that_broke_a_limit_is_not_said_to_have_lost(copier):
    reward = {"long": "length_ratio", "cap": {"metric": "length_ratio", "at_most": "sft + 0.01", "weight": 1e-6}}
    policy = morl.ppo(copier, reward, jobs.sentences(60), PAIRS, steps=10, watch=False, **FAST | {"eval_every": 10})
    assert "The starting policy is exported" in warnings_of(policy)
    assert "had a higher reward" in warnings_of(policy) and "broke the limit on cap" in warnings_of(policy)


def test_with_no_dev_data_sft_and_ppo_hold_out_the_same_rows(tiny):
    rows = [{"source": f"{text} {number}", "target": text} for number, text in enumerate(jobs.sentences(60))]
    first = morl.sft(tiny("opt"), rows, epochs=1)
    second = morl.ppo(first, "chrf", rows, steps=1, batch_size=4, max_new_tokens=3)
    record = second.codec.provenance
    assert (len(record.dev_sources), len(record.sources), record.dev_sources & record.sources) == (6, 54, set())
    assert "dev/loss" in first.log[-1] and "dev/reward" in second.log[-1]


def test_dev_rows_that_are_trained_on_and_no_dev_at_all_are_named(tiny):
    assert "30 of 30 dev rows are also training rows" in warnings_of(morl.sft(tiny("opt"), PAIRS, PAIRS, epochs=1))
    quick = {"steps": 1, "batch_size": 4, "max_new_tokens": 3}
    assert "nothing was checked" in warnings_of(morl.ppo(tiny("opt"), "chrf", PAIRS, holdout=0, **quick))
    assert "too few prompts" in warnings_of(morl.ppo(tiny("opt"), "chrf", PAIRS, **quick))
