import json
import math
from statistics import fmean

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from morl.errors import MorlError
from morl.pipeline import stages as pipeline
from morl.policy import Policy
from morl.policy.codec import Pair
from morl.policy.decoding import Completion
from morl.ppo.advantages import estimate_advantages
from morl.ppo.rollouts import Rollout, penalised_scores
from morl.ppo.state import PPOState
from morl.settings.training import PPO
from rewards import Reward, RewardError
from tests import jobs
from tests.tiny import FAMILIES


def train(folder, model, **sections):
    recipe = jobs.recipe(folder, model, **sections)
    pipeline.run(recipe)
    return jobs.log(recipe.output_dir / "ppo")


def mean(rows, name):
    return fmean(row[name] for row in rows)


def rollout(text="x", total=0.0, finished=True, logprobs=(-1.0,), values=(0.0,)):
    completion = Completion([7] * len(logprobs), list(logprobs), list(values), finished)
    return Rollout("x", text, Pair((5,), tuple(completion.tokens)), completion, {"mine": total})


@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_reward_rises(tiny, tmp_path, family, group_size):
    ppo = {
        "steps": 25,
        "batch_size": 16,
        "minibatch_size": 8,
        "epochs": 2,
        "group_size": group_size,
        "temperature": 1.0,
    }
    ppo |= {"learning_rate": 5e-3, "cutoff_penalty": 0, "kl_coef": 0.001, "freeze_embeddings": False}
    rows = train(tmp_path, tiny(family), ppo=ppo)
    assert mean(rows[-4:], "reward") > mean(rows[:4], "reward") + 0.2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", ["bart", "llama"])
def test_the_fast_path_learns_as_the_plain_one_does(tiny, tmp_path, monkeypatch, family, seed):
    ppo = {"steps": 4, "batch_size": 16, "group_size": 4, "learning_rate": 3e-3, "freeze_embeddings": False}
    fast = train(tmp_path, tiny(family), ppo=ppo, seed=seed)
    monkeypatch.setattr("morl.policy.network.PACKABLE", set())
    plain = train(tmp_path, tiny(family), ppo=ppo, seed=seed, output_dir=tmp_path / "plain")
    assert [row["samples"] for row in fast] == [row["samples"] for row in plain]
    for name in ("reward", "kl", "grad_norm"):
        assert [row[name] for row in fast] == pytest.approx([row[name] for row in plain], rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(("batch", "group"), [(32, 4), (6, 3), (2, 2), (7, 7), (25, 5)])
def test_the_usual_group_fits_any_batch_and_keeps_the_baseline(batch, group):
    assert (PPO(batch_size=batch).group_size, PPO(batch_size=batch).value_head) == (group, False)


def test_a_larger_kl_coefficient_gives_a_smaller_kl(tiny, tmp_path):
    ppo = {"steps": 25, "batch_size": 16, "group_size": 4, "learning_rate": 3e-3, "cutoff_penalty": 0}
    loose, tight = (
        train(tmp_path, tiny("gpt2"), ppo=ppo | {"kl_coef": coef}, output_dir=tmp_path / str(coef))
        for coef in (0.001, 1.0)
    )
    assert mean(tight[-8:], "kl") < 0.5 * mean(loose[-8:], "kl")


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
@pytest.mark.parametrize("family", [*FAMILIES, "bloom"])
def test_the_first_kl_is_zero_and_every_first_ratio_is_one(tiny, tmp_path, family, lora):
    """This fails if dropout is on, or if the sampler is not the policy that is scored."""
    rows = train(tmp_path, tiny(family), ppo={"temperature": 0.6, "lora": lora, "steps": 2, "learning_rate": 1e-2})
    assert abs(rows[0]["kl"]) < 1e-4 < abs(rows[1]["kl"])
    assert all(row["approx_kl"] < 1e-7 and row["clip_fraction"] == 0 for row in rows)


def test_returns_match_a_calculation():
    rollouts = [
        rollout(logprobs=[-1.0, -2.0], values=[0.5, 0.25]),
        rollout(logprobs=[-1.0], values=[-0.5]),
    ]
    settings, reference = PPO(baseline="value", gae_lambda=1, whiten=False), [[-1.5, -1.0], [-3.0]]
    batch, logged = estimate_advantages(rollouts, [3.0, 1.0], reference, settings, PPOState(kl_coef=0.1))
    # Centred scores are 1 and -1; KL costs 0.05 and -0.1, then 0.2.
    torch.testing.assert_close(batch[0].targets, torch.tensor([[-1, 0.5, 0.55, 1.05], [-2, 0.25, 0.85, 1.1]]))
    torch.testing.assert_close(batch[1].targets, torch.tensor([[-1, -0.5, -0.7, -1.2]]))
    assert logged["kl"] == pytest.approx((0.5 - 1 + 2) / 2)


def test_cut_off_samples_pay_and_empty_ones_come_last():
    rollouts = [rollout(total=2), rollout(total=2, finished=False), rollout("", total=9), rollout("", total=-1e6)]
    assert penalised_scores(rollouts, Reward({"mine": "chrf"}), 0.5) == [2, 1.5, 1, 1]


def test_cut_off_samples_are_counted(tiny, tmp_path):
    (row,) = train(tmp_path, tiny("bart"), ppo={"steps": 1, "max_new_tokens": 2, "cutoff_penalty": 5})
    assert (row["cut_off"], row["length"]) == (1, 2)
    assert row["reward"] == pytest.approx(row["metrics/mine"] - 5)


def test_a_batch_of_empty_outputs_trains_on(tiny, tmp_path):
    policy = Policy.load(tiny("bart"))
    policy.network.model.final_logits_bias[0, policy.codec.eos] = 100
    policy.save(tmp_path / "mute")
    settings = jobs.settings(tmp_path, str(tmp_path / "mute"), ppo={})
    settings["reward"] = {"fluency": {"metric": "perplexity", "model": tiny("gpt2")}, "overlap": {"metric": "chrf"}}
    pipeline.run(jobs.Recipe.model_validate(settings))
    rows = jobs.log(tmp_path / "run/ppo")
    assert [row["empty"] for row in rows] == [1, 1, 1]
    assert all(math.isfinite(row["reward"]) and math.isfinite(row["loss"]) for row in rows)


def test_a_missing_score_names_its_metric_and_row_and_trains_nothing(tiny, tmp_path):
    with pytest.raises((RewardError, MorlError), match=r"mine: row 2"):
        train(tmp_path, tiny("bart"), reward="none_for_one", ppo={})
    assert not (tmp_path / "run").exists()


def test_a_missing_column_fails_before_any_training(tiny, tmp_path):
    with pytest.raises(MorlError, match=r"train.jsonl, line 1.*'tone'"):
        train(tmp_path, tiny("bart"), reward="by_tone", sft={}, ppo={})
    assert not (tmp_path / "run").exists()


def test_the_best_policy_on_dev_is_exported(tiny, tmp_path):
    data = {"dev": str(tmp_path / "dev.jsonl")}
    rows = train(tmp_path, tiny("gpt2"), reward="peaks_on_dev", data=data, ppo={"eval_every": 1, "steps": 4})
    assert [rows[0]["start/metrics/mine"]] + [row["dev/metrics/mine"] for row in rows] == [-2, -1, 0, -1, -2]
    train(tmp_path, tiny("gpt2"), ppo={"steps": 2}, output_dir=tmp_path / "last")
    torch.testing.assert_close(jobs.weights(tmp_path / "run/ppo"), jobs.weights(tmp_path / "last/ppo"), rtol=0, atol=0)


def test_the_adaptive_coefficient_follows_the_kl(tiny, tmp_path):
    rows = train(tmp_path, tiny("opt"), ppo={"kl_coef": 0.1, "kl_target": 50, "kl_horizon": 16})
    assert [row["kl_coef"] for row in rows] == pytest.approx([0.1, 0.09, 0.081])


@pytest.mark.parametrize("family", ["bart", "t5", "llama"])
def test_memory_settings_do_not_change_the_result(tiny, tmp_path, family):
    small = {"micro_batch_tokens": 20, "decode_batch_size": 3, "activation_checkpointing": True}
    usual = train(tmp_path, tiny(family), ppo={"group_size": 2})
    frugal = train(tmp_path, tiny(family), ppo={"group_size": 2}, hardware=small, output_dir=tmp_path / "frugal")
    for name in ("reward", "kl", "grad_norm"):
        assert [row[name] for row in frugal] == pytest.approx([row[name] for row in usual], rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("family", ["bart", "llama"])
def test_bf16_stays_near_fp32(tiny, tmp_path, family):
    rows = train(tmp_path, tiny(family), ppo={"steps": 2}, hardware={"precision": "bf16"})
    assert abs(rows[0]["kl"]) < 0.02
    assert all(row["approx_kl"] < 2e-5 and row["clip_fraction"] == 0 for row in rows)
    assert {weight.dtype for weight in jobs.weights(tmp_path / "run/ppo").values()} == {torch.float32}


def test_everything_is_logged_to_the_file_and_to_tensorboard(tiny, tmp_path):
    rows = train(tmp_path, tiny("bart"), ppo={}, tracker="tensorboard")
    names = {"reward", "kl", "metrics/mine", "entropy", "clip_fraction", "explained_variance", "length", "edit_rate"}
    assert (
        names | {"step", "seconds", "samples"} <= json.loads((tmp_path / "run/ppo/log.jsonl").open().readline()).keys()
    )
    board = EventAccumulator(str(tmp_path / "run/ppo/tensorboard")).Reload()
    assert names <= set(board.Tags()["scalars"])
    assert [event.value for event in board.Scalars("reward")] == pytest.approx([row["reward"] for row in rows])
    assert board.Tensors("samples/text_summary")
