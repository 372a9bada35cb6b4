"""Two real processes against one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from morl.errors import MorlError
from morl.pipeline import stages as pipeline
from morl.policy import Policy
from morl.train import processes
from tests import jobs

# Three groups and an odd minibatch, so that the processes get unequal shares and unequal numbers of passes.
PPO = {"steps": 2, "batch_size": 6, "minibatch_size": 5, "learning_rate": 1e-4, "max_new_tokens": None, "eval_every": 1}
LAYOUTS = {
    "ddp": None,
    "zero1": {"stage": 1},
    "zero2": {"stage": 2},
    "zero3": {"stage": 3},
    "offload": {"stage": 2, "offload_optimizer": True},
}


@pytest.fixture(scope="module")
def terse(tiny, tmp_path_factory):
    """Policies whose samples end at different steps."""
    folders = {}
    for family in ("bart", "opt"):
        folder = tmp_path_factory.mktemp(family)
        pipeline.run(jobs.recipe(folder, tiny(family), sft={"epochs": 10, "learning_rate": 1e-2}))
        folders[family] = str(folder / "run/sft")
    return folders


def experiments(folder, terse, tiny, name, deepspeed):
    def recipe(kind, model, **sections):
        hardware = {"micro_batch_tokens": 40} | sections.pop("hardware", {})
        return jobs.recipe(
            folder, model, output_dir=folder / name / kind, hardware=hardware, deepspeed=deepspeed, **sections
        )

    classes = {"draft": str(folder / "train.jsonl"), "formal": str(folder / "dev.jsonl")}
    adaptive = {"kl_target": 1, "kl_horizon": 10, "freeze_embeddings": False}
    lora = {"lora": {"rank": 2}, "group_size": 2}
    return [
        recipe(
            "bart",
            terse["bart"],
            ppo=PPO | adaptive,
            terms={"fluency": {"metric": "log_likelihood", "model": tiny("gpt2")}},
        ),
        recipe("opt", terse["opt"], ppo=PPO | {"group_size": 2}),
        recipe("lora", terse["opt"], ppo=PPO | lora, hardware={"activation_checkpointing": True}),
        # Llama has no dropout, whose masks would differ between layouts.
        recipe("sft", tiny("llama"), sft={"epochs": 1, "batch_size": 9, "learning_rate": 1e-4, "max_grad_norm": 0.5}),
        recipe(
            "scorer",
            tiny("llama"),
            scorers={"style": {"kind": "classifier", "model": tiny("llama"), "classes": classes, "epochs": 1}},
        ),
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_processes_match_one(tiny, terse, tmp_path, layout):
    if LAYOUTS[layout]:
        pytest.importorskip("deepspeed")
    workers = jobs.spawn(jobs.run_all, *experiments(tmp_path, terse, tiny, "two", LAYOUTS[layout]), processes=2)
    jobs.run_all(*experiments(tmp_path, terse, tiny, "one", None))
    assert jobs.statuses(workers) == [0, 0]
    for stage in ("bart/ppo", "opt/ppo", "lora/ppo", "sft/sft", "scorer/scorers/style"):
        one, two = tmp_path / "one" / stage, tmp_path / "two" / stage
        # Attention ignores its keys' bias. That gradient is rounding error alone, which Adam scales up to a step.
        weights = ({k: v for k, v in jobs.weights(run).items() if "k_proj.bias" not in k} for run in (one, two))
        torch.testing.assert_close(*weights, atol=1e-5, rtol=0)
        for mine, theirs in zip(jobs.log(one), jobs.log(two), strict=True):
            outputs = [[sample["output"] for sample in row.pop("samples", [])] for row in (mine, theirs)]
            assert outputs[0] == outputs[1]
            assert theirs == pytest.approx(mine, rel=1e-3, abs=1e-4)
    for family in ("bart", "opt"):
        one, two, start = (
            Policy.load(folder).network.model(torch.tensor([[0, 9, 8]])).logits
            for folder in (tmp_path / "one" / family / "ppo", tmp_path / "two" / family / "ppo", terse[family])
        )
        assert (two - one).abs().max() < 1e-5 < 1e-3 < (one - start).abs().max()


def test_half_precision_and_a_config_of_ones_own(terse, tmp_path):
    pytest.importorskip("deepspeed")
    own = {
        "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto"},
        "train_batch_size": "auto",
        "optimizer": {"type": "SGD"},
    }
    (tmp_path / "ds.json").write_text(json.dumps(own))
    recipe = jobs.recipe(
        tmp_path,
        terse["bart"],
        data={"dev": str(tmp_path / "dev.jsonl")},
        ppo=PPO,
        deepspeed={"config": tmp_path / "ds.json"},
        hardware={"precision": "bf16"},
    )
    longer = recipe.model_copy(update={"ppo": recipe.ppo.model_copy(update={"steps": 3})})
    assert jobs.statuses(jobs.spawn(jobs.run_all, recipe, longer, processes=2)) == [0, 0]
    rows = jobs.log(tmp_path / "run/ppo")
    assert len(rows) == 3
    assert abs(rows[0]["kl"]) < 0.02
    assert rows[0]["clip_fraction"] == 0
    assert {weight.dtype for weight in jobs.weights(tmp_path / "run/ppo").values()} == {torch.float32}
    assert "ZeRO-3" in (tmp_path / "run/ppo/checkpoints/step-3/state.json").read_text()
    assert jobs.weights(tmp_path / "run/ppo").keys() == jobs.weights(Path(terse["bart"])).keys()


def test_a_reward_that_raises_on_one_process_stops_both_with_the_cause(tiny, tmp_path):
    recipe = jobs.recipe_file(tmp_path, tiny("opt"), reward="fragile", ppo={"save_every": 1})
    done = jobs.morl("ppo", recipe, "--processes", 2, env=os.environ | {"FAIL_AT": "3"})
    assert done.returncode == 1
    assert "the service is down" in done.stderr
    assert "Traceback" not in done.stderr
    assert (tmp_path / "run/ppo/checkpoints/step-2").is_dir()


def test_two_launchers_meet_as_two_nodes(tiny, tmp_path):
    pytest.importorskip("deepspeed")
    sections = {
        "ppo": {},
        "data": {"test": str(tmp_path / "dev.jsonl")},
        "evaluate": {"metrics": {"chrf": {"metric": "chrf"}}},
    }
    recipe = jobs.recipe_file(tmp_path, tiny("opt"), reward="brevity", **sections)
    # Launchers run `python -m morl`, under which this would shadow our package.
    (tmp_path / "rewards.py").write_text("raise RuntimeError")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={jobs.free_port()}"]
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={node}", "-m", "morl", "run", recipe, "deepspeed.stage=2"],
            cwd=tmp_path,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for node in range(2)
    ]
    try:
        assert [node.wait(400) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert "ZeRO-2 on 2 processes" in (tmp_path / "run/ppo/checkpoints/step-3/state.json").read_text()
    assert "ppo" in json.loads((tmp_path / "run/evaluation/results.json").read_text())["systems"]


def test_asking_for_deepspeed_without_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepspeed", None)
    with pytest.raises(MorlError, match=r"pip install .*\[deepspeed\]"):
        processes.start(deepspeed=True)
