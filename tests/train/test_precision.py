"""Precision changes speed, not the result."""

from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch

import morl
import rewards
from morl.data import Example
from morl.errors import MorlError
from morl.policy import Policy
from morl.policy.codec import Pair
from morl.ppo.reference import Reference
from morl.settings.sections import Decoding
from morl.settings.training import PPO, Runtime
from morl.train import engine, processes
from tests import jobs

TEXTS = jobs.sentences(16)
DEV = [f"{text} ." for text in dict.fromkeys(jobs.sentences(60, 1))]
CHECKED = {"dev": DEV, "steps": 2, "eval_every": 1, "learning_rate": 1e-3}
LORA = {"lora": {"rank": 2, "alpha": 2}, "steps": 2, "learning_rate": 1e-5}
BF16, FP16 = {"precision": "bf16"}, {"precision": "fp16"}


def spelling(completions):
    """Almost any change to a text changes this."""
    return [sum(map(ord, text)) % 97 / 97 for text in completions]


def ppo(model, hardware=BF16, **settings):
    """Step 1 has one minibatch, so all that it logs is from before any update."""
    usual = {"steps": 1, "batch_size": 16, "minibatch_size": 16, "epochs": 1, "max_new_tokens": 12, "holdout": 0}
    quiet = {"audit": False, "watch": False, "tracker": "none"}
    return morl.ppo(model, spelling, TEXTS, hardware=hardware, **usual | quiet | settings)


def allow_fp16(patch):
    """It is refused on a CPU, where it gains nothing. It does run there, with the arithmetic of a GPU."""
    patch.setattr(engine, "check", lambda runtime: None)


@pytest.mark.any_device
@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_the_first_ratio_is_one_and_the_first_kl_zero_with_large_logits(tiny, lora):
    (row,) = ppo(tiny("large_logits"), lora=lora, max_new_tokens=80, temperature=0.5).log
    assert row["clip_fraction"] == 0
    assert row["approx_kl"] < 5e-5
    assert abs(row["kl"]) < 0.02


@pytest.mark.any_device
@torch.no_grad()
@pytest.mark.parametrize(("kind", "dtype"), [("large_logits", torch.bfloat16), ("large_activations", torch.float16)])
def test_logprobs_in_half_precision_are_those_of_fp32(tiny, kind, dtype):
    policy = Policy.load(tiny(kind))
    pairs = [Pair(policy.codec.prompt(Example(text)), policy.codec.completion(text)) for text in TEXTS]
    full = policy.network(pairs)[0]
    policy.network.autocast = dtype
    half = policy.network(pairs)[0]
    assert 0 < (half - full).abs().max() < 0.03
    with policy.network.cast_once():
        assert torch.equal(policy.network(pairs)[0], half)


@pytest.mark.any_device
@pytest.mark.parametrize(
    ("metric", "kind", "dtype"),
    [("perplexity", "large_logits", "bfloat16"), ("bartscore", "large_activations", "float16")],
)
def test_a_metric_in_half_precision_is_within_half_a_percent(tiny, metric, kind, dtype):
    half, full = (
        np.array(rewards.load(metric, model=tiny(kind), dtype=name)(sources=TEXTS, completions=TEXTS))
        for name in (dtype, "float32")
    )
    assert 0 < abs(half / full - 1).max() < 0.005


def test_the_export_scores_on_dev_exactly_what_was_logged_for_it(tiny):
    assert_scores_as_logged(ppo(tiny("llama"), **CHECKED))


def assert_scores_as_logged(policy):
    requests = [policy.codec.request(Example(text), 12) for text in DEV]
    texts = [policy.codec.text(one.tokens) for one in policy.complete(requests, Decoding())]
    (logged,) = (mean for name, mean in policy.codec.provenance.outcome["dev"].items() if name.startswith("metrics/"))
    assert fmean(spelling(texts)) == pytest.approx(logged, abs=1e-9)


def test_fp16_on_a_cpu_is_refused_in_the_same_words_with_or_without_deepspeed(tiny):
    with pytest.raises(MorlError, match=r"^hardware.precision=fp16 needs a GPU. On a CPU, use bf16 or fp32$") as plain:
        ppo(tiny("gpt2"), FP16)
    with pytest.raises(MorlError) as sharded:
        engine.check(Runtime(hardware=FP16, deepspeed={"stage": 2}))
    assert str(sharded.value) == str(plain.value)


def overflowing_sft(model, **settings):
    """With one short pair a step, the first loss scale is too large."""
    rows = [{"source": "the", "target": "the"}]
    return morl.sft(model, rows, epochs=8, learning_rate=1e-3, holdout=0, hardware=FP16, tracker="none", **settings)


@pytest.mark.any_device
def test_updates_that_overflow_in_fp16_are_skipped_logged_and_counted(tiny, monkeypatch, caplog):
    allow_fp16(monkeypatch)
    assert assert_skips_are_counted(overflowing_sft(tiny("llama"))) in caplog.text


def assert_skips_are_counted(policy):
    skipped = [row["skipped"] for row in policy.log]
    assert (skipped[0], skipped[-1]) == (1, 0)
    assert policy.log[1]["loss"] == policy.log[0]["loss"] > policy.log[-1]["loss"]
    warning = f"In {sum(skipped)} of 8 steps, an update was skipped because fp16 overflowed."
    assert warning in policy.codec.provenance.warnings
    return warning


def reference_and_policy(model, zero):
    """The log-probabilities that each gives a long text before training."""
    network, pairs = Policy.load(model).network, [Pair((0,), tuple(range(5, 125)))]
    reference = Reference(network, lora=False, deepspeed=True)
    trainer = engine.Engine(network, PPO(), Runtime(hardware=BF16, **zero))
    network.autocast = trainer.autocast
    with trainer.whole(), torch.no_grad():
        return reference.logprobs(pairs, 1.0, trainer)[0], network.forward(pairs)[0].tolist()


def train_under_deepspeed(folder, llama, gpt2):
    for stage in (2, 3):
        zero = {"deepspeed": {"stage": stage}}
        ppo(gpt2, **LORA, **zero, output_dir=folder / f"lora-{stage}")
        for steps in (1, 2):
            ppo(gpt2, **LORA | {"steps": steps}, **zero, output_dir=folder / f"resumed-{stage}")
        ppo(llama, **CHECKED, **zero, output_dir=folder / f"rotary-{stage}")
        logprobs = reference_and_policy(llama, zero)
        if processes.is_main():
            torch.save(logprobs, folder / f"logprobs-{stage}.pt")
        with pytest.MonkeyPatch.context() as patch:
            allow_fp16(patch)
            overflowing_sft(llama, **zero, output_dir=folder / f"fp16-{stage}")
    processes.stop()


@pytest.fixture(scope="module")
def sharded(tiny, tmp_path_factory):
    """The folder of those runs, on two processes."""
    pytest.importorskip("deepspeed")
    folder = tmp_path_factory.mktemp("deepspeed")
    workers = jobs.spawn(train_under_deepspeed, folder, tiny("llama"), tiny("large_logits"), processes=2)
    assert jobs.statuses(workers) == [0, 0]
    return folder


@pytest.mark.parametrize("stage", [2, 3])
class TestUnderDeepSpeed:
    def test_a_lora_export_keeps_the_adapter(self, tiny, sharded, stage):
        # Both stages train the same adapter, and ZeRO-2's checkpoint has it in one piece.
        (file,) = sharded.glob("lora-2/checkpoints/step-2/engine/*model_states.pt")
        trained, layer = torch.load(file, weights_only=False)["module"], "transformer.h.0.mlp.c_fc"
        down, up = (trained[f"model.{layer}.lora_{half}.default.weight"].float() for half in "AB")
        start, export = (
            jobs.weights(folder)[f"{layer}.weight"]
            for folder in (Path(tiny("large_logits")), sharded / f"lora-{stage}")
        )
        assert (export - start - (up @ down).T).norm() < 0.01 * (up @ down).norm()

    def test_a_rotary_reference_equals_the_start(self, sharded, stage):
        reference, policy = torch.load(sharded / f"logprobs-{stage}.pt")
        assert reference == policy

    def test_a_resumed_run_equals_an_unbroken_one(self, sharded, stage):
        assert jobs.same_run(sharded / f"lora-{stage}", sharded / f"resumed-{stage}")

    def test_the_export_is_the_policy_that_was_chosen(self, sharded, stage):
        assert_scores_as_logged(Policy.load(sharded / f"rotary-{stage}"))

    @pytest.mark.parametrize("run", ["rotary", "lora"])
    def test_the_first_ratio_is_one_and_the_first_kl_zero(self, sharded, stage, run):
        first = jobs.log(sharded / f"{run}-{stage}")[0]
        assert first["clip_fraction"] == 0
        assert first["approx_kl"] < 5e-5
        assert abs(first["kl"]) < 0.02

    def test_updates_that_overflow_in_fp16_are_skipped_and_counted(self, sharded, stage):
        assert_skips_are_counted(Policy.load(sharded / f"fp16-{stage}"))
