"""Exploration among the likeliest tokens, credit for each edit, and the supervised share."""

from statistics import fmean

import pytest
import torch

import morl
from morl.data import Example
from morl.policy.codec import Codec, Pair
from morl.policy.decoding import Completion
from morl.ppo.credit import edit_advantages
from morl.ppo.rollouts import Rollout, roll_out
from morl.settings.sections import Decoding
from rewards import Reward
from tests import jobs
from tests.tiny import FAMILIES

FP32 = {"hardware": {"precision": "fp32"}}


def goodness(completions):
    return [2 * (text.split().count("result") - text.split().count("method")) for text in completions]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_trained_distribution_is_the_shortlist_that_was_sampled(tiny, family):
    policy, rows = morl.Policy.load(tiny(family)), [Example(text) for text in jobs.sentences(4)]
    settings, seeds = {"temperature": 3.0, "top_k": 3, "max_new_tokens": 9}, [(number,) for number in range(4)]
    drafted, plain = (
        roll_out(policy, Reward({"a": goodness}), rows, Decoding(**settings, draft=draft), seeds)
        for draft in (True, False)
    )
    assert [one.pair for one in drafted] == [one.pair for one in plain]
    assert {len(options) for one in drafted for options in one.pair.shortlists} <= {1, 2, 3}
    sampled = torch.tensor([logprob for one in drafted for logprob in one.completion.logprobs])
    torch.testing.assert_close(policy.network([one.pair for one in drafted], 3.0)[0].detach().cpu(), sampled)
    assert sampled[0] == pytest.approx(-1.0986, abs=0.2)


def test_an_edit_is_begun_boldly_and_finished_with_care(copier):
    policy, rows = morl.Policy.load(copier), [Example(text) for text in jobs.sentences(64)]
    decoding, seeds = Decoding(temperature=3.0, top_k=3), [(number,) for number in range(64)]
    sizes = {False: [], True: []}
    for one in roll_out(policy, Reward({"a": goodness}), rows, decoding, seeds):
        for before, options in zip(one.pair.completion, one.pair.shortlists[1:], strict=False):
            sizes[before in policy.codec.completion(one.source)].append(len(options))
    assert fmean(sizes[False]) < 2 < fmean(sizes[True])


@pytest.mark.parametrize("family", ["bart", "opt"])
def test_each_choice_gets_its_own_credit(tiny, family):
    codec, source = Codec(tiny(family)), "the model is very bad and the data is good in test"
    texts = [source, source.replace("bad", "result"), source.replace("good", "method")]
    texts.append("the model is very result and the data is method in test")
    rollouts = [
        Rollout(source, text, Pair((), codec.completion(text)), Completion(finished=True), {}) for text in texts
    ]
    found = edit_advantages(rollouts, [Example(source)] * 4, 4, Reward({"a": goodness}), {}, codec)
    credited = [
        [
            (codec.tokenizer.decode([token]).strip(), round(gain * 3))
            for token, gain in zip(one.pair[1], row, strict=True)
            if gain
        ]
        for one, row in zip(rollouts, found, strict=True)
    ]
    # Each edit is worth 2 or -2, and is compared with the three other samples' choices at its place.
    assert credited == [
        [("bad", -4), ("good", 4)],
        [("result", 4), ("and", 4), ("good", 4)],
        [("bad", -4), ("method", -4), ("in", -4)],
        [("result", 4), ("and", 4), ("method", -4), ("in", -4)],
    ]


def test_it_learns_an_edit_that_plain_sampling_seldom_tries_and_copies_the_rest(copier):
    def reward(completions):
        return [-text.split().count("bad") for text in completions]

    prompts = [text for text in jobs.sentences(600, 1) if "bad" in text and len(text.split()) > 3]
    terms = {"bad": (reward, 1), "edits": ("edit_distance", 2)}
    settings = {"steps": 40, "learning_rate": 1e-3, "top_k": 3, "temperature": 3.0, "credit": "edit", "audit": False}
    policy = morl.ppo(copier, terms, prompts[20:], prompts[:20], **settings, **FP32, watch=False)
    assert (policy.log[0]["kl"], policy.log[0]["approx_kl"]) == pytest.approx((0, 0), abs=1e-4)
    start, end = policy.log[0], policy.codec.provenance.outcome["dev"]
    assert start["start/metrics/bad"] < -0.8 and end["metrics/bad"] > -0.4
    assert end["metrics/edits"] < start["start/metrics/edits"] + 0.25


@pytest.mark.parametrize("baseline", ["group", "value"])
def test_the_supervised_share_teaches_what_the_reward_does_not(tiny, baseline):
    pairs = [{"source": text, "target": "good data"} for text in jobs.sentences(8)]
    settings = {"steps": 30, "batch_size": 8, "learning_rate": 5e-3, "max_new_tokens": 6, "holdout": 0, "audit": False}
    settings |= {"kl_coef": 0, "cutoff_penalty": 0, "baseline": baseline, "freeze_embeddings": False}
    policy = morl.ppo(
        tiny("bart"), lambda completions: [0] * len(completions), pairs, train=pairs, sft_coef=1, **settings
    )
    assert fmean(row["sft_loss"] for row in policy.log[-3:]) < policy.log[0]["sft_loss"] / 3
    assert policy.rewrite("we test") == "good data"
    with pytest.raises(morl.MorlError, match="sft_coef and its pairs go together"):
        morl.ppo(tiny("bart"), goodness, pairs, sft_coef=1)


@pytest.mark.parametrize("layout", [{}, {"deepspeed": {"stage": 2}}], ids=["ddp", "zero-2"])
def test_two_processes_learn_edits_as_one_does(copier, tmp_path, layout):
    if layout:
        pytest.importorskip("deepspeed")
    ppo = {"group_size": 4, "top_k": 3, "temperature": 3.0, "credit": "edit", "sft_coef": 0.2, "batch_size": 12}
    sections = {"reward": "brevity", "ppo": ppo | {"learning_rate": 1e-4}}
    jobs.run_all(jobs.recipe(tmp_path, copier, **sections))
    shared = jobs.recipe(tmp_path, copier, **sections, **layout, output_dir=tmp_path / "two")
    assert jobs.statuses(jobs.spawn(jobs.run_all, shared, processes=2), 120) == [0, 0]
    one, two = (jobs.log(tmp_path / name / "ppo") for name in ("run", "two"))
    for name in ("reward", "sft_loss", "grad_norm"):
        assert [row[name] for row in two] == pytest.approx([row[name] for row in one], rel=1e-3)
