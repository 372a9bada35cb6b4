"""The stage on tiny real policies and scorers: provenance, caching and sharding."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import rewards
from morl.data import Example
from morl.policy import Policy
from morl.policy.provenance import Provenance, digest
from morl.settings.sections import Decoding

SHORT = {"max_new_tokens": 5}


@pytest.fixture
def trained(bench, tiny):
    """A run with both policies, and a classifier that the second was paid by."""
    bench.data(bench.rows[:6])
    style = {"model": shutil.copytree(tiny("classifier"), str(bench.folder / "style")), "label": "formal"}
    for name, family in {"sft": "bart", "ppo": "gpt2"}.items():
        folder = shutil.copytree(tiny(family), bench.folder / "run" / name)
        Provenance(
            metrics={"style": rewards.load("classifier", **style).signature} if name == "ppo" else {},
            models={style["model"]} if name == "ppo" else set(),
            sources={digest(bench.rows[2]["source"].upper())} if name == "ppo" else set(),
        ).write(folder)
    return {
        "accuracy": {"metric": "classifier", "output": "probability", **style},
        "bleu": {"metric": "bleu", "against": "references"},
    }


def retrain(folder):
    file = folder / "model.safetensors"
    weights = {name: weight + torch.randn_like(weight) for name, weight in load_file(file).items()}
    file.unlink()
    save_file(weights, file, metadata={"format": "pt"})


def outputs(bench, system):
    return [json.loads(line)["systems"][system][0]["output"] for line in bench.read("examples.jsonl").splitlines()]


def test_this_runs_policies_are_compared_and_their_training_is_disclosed(bench, trained, capsys):
    results = bench.run(metrics=trained, decoding=SHORT)
    assert (list(results["systems"]), results["baseline"]) == (["input", "sft", "ppo", "reference"], "sft")
    written = Policy.load(bench.folder / "run/sft").attempt(
        list(map(Example, bench.column("source"))), Decoding(**SHORT)
    )
    assert outputs(bench, "sft") == [one.text for one in written]
    assert [metric["trained_on"] for metric in results["metrics"].values()] == [True, False]
    assert [results["provenance"][name]["trained_on"] for name in ("sft", "ppo")] == [[], ["accuracy"]]
    assert results["provenance"]["ppo"]["rows_seen_in_training"] == [3]
    assert "1 of 6 test rows are also in the training data of ppo" in capsys.readouterr().out


def test_only_new_work_is_done_and_nothing_stale_is_reused(bench, trained):
    def run(**settings):
        def entries():
            return {(path, path.stat().st_mtime_ns) for path in bench.output.glob("cache/*.json")}

        before = entries()
        table = bench.run(**{"metrics": trained, "decoding": SHORT} | settings)["systems"]
        return table, len(entries() - before)

    first, _ = run()
    assert run() == (first, 0)
    assert run(systems={"new": bench.write("new.txt", ["the model"] * 6)})[1] == len(trained)
    assert run(decoding={"max_new_tokens": 2})[1] > 0

    retrain(bench.folder / "style")
    rescored, _ = run()
    assert rescored["input"]["accuracy"]["value"] != first["input"]["accuracy"]["value"]
    before = outputs(bench, "ppo")
    retrain(bench.folder / "run/ppo")
    latest, _ = run()
    assert outputs(bench, "ppo") != before

    for path in bench.output.glob("cache/*.json"):
        path.write_text('{"version": 1, "ro')
    assert run()[0] == latest


def test_two_processes_give_what_one_does(bench, trained):
    alone = bench.run(metrics=trained, decoding=SHORT)["systems"]
    written = outputs(bench, "ppo")
    shutil.rmtree(bench.output)
    script = (
        "import sys; from morl.recipe.schema import Recipe; from morl.pipeline import evaluation as evaluate\n"
        "from morl.train import processes\n"
        "processes.start(); evaluate.run(Recipe.model_validate_json(sys.argv[1])); processes.stop()"
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "ACCELERATE_USE_CPU": "true"}
    job |= {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "PYTHONPATH": os.pathsep.join(sys.path)}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", script, bench.recipe(metrics=trained, decoding=SHORT).model_dump_json()],
            env=os.environ | job | {"RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        printed = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert ["6 test rows" in text for text in printed] == [True, False]
    assert outputs(bench, "ppo") == written
    for system, cells in json.loads(bench.read("results.json"))["systems"].items():
        for metric, cell in cells.items():
            assert cell["value"] == pytest.approx(alone[system][metric]["value"], abs=1e-5)
