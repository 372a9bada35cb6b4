"""Runs that earlier releases stored open, rewrite and resume. Each is made by that release's own code."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile

import pytest
import torch

from morl.policy import Policy
from tests import jobs
from tests.manual.reader import ROOT

RELEASES = {"7f6cfd3": 1, "dad3f9d": 2, "87fe150": 3}


@pytest.mark.parametrize("commit", RELEASES)
def test_a_released_run_is_kept_and_goes_on_as_it_would_have(morl, tiny, tmp_path, commit):
    archive = subprocess.run(["git", "archive", commit, "morl", "rewards"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy has no git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "release", filter="data")
    model = shutil.copytree(tiny("bart"), tmp_path / "model")
    (model / "LICENSE").write_text("Hashed with the model, as it then was.")
    classes = {"a": str(tmp_path / "train.jsonl"), "b": str(tmp_path / "dev.jsonl")}
    terms = {"style": {"metric": "classifier", "model": "${output_dir}/scorers/s", "label": "a"}}
    terms["cap"] = {"metric": "chrf", "at_least": 50}
    settings = jobs.settings(tmp_path, str(model), reward="brevity", terms=terms, sft={"epochs": 1})
    settings["scorers"] = {"s": {"kind": "classifier", "model": tiny("encoder"), "classes": classes, "epochs": 1}}
    settings["data"] |= dict.fromkeys(["dev", "test"], str(tmp_path / "dev.jsonl"))
    settings["ppo"] = {"steps": 2, "batch_size": 8, "max_new_tokens": 6, "learning_rate": 1e-3, "eval_every": 2}
    settings["evaluate"] = {"resamples": 100, "decoding": {"max_new_tokens": 4}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(settings))
    script = (
        "import shutil, sys; from morl.cli.main import main\n"
        "def run(*words):\n"
        "    sys.argv = ['morl', *words]\n"
        "    try: main()\n"
        "    except SystemExit as stop: assert not stop.code\n"
        "run('run', 'recipe.yaml'); shutil.copytree('run', 'stored')\n"
        "run('ppo', 'recipe.yaml', 'ppo.steps=4'); shutil.move('run', 'longer'); shutil.move('stored', 'run')\n"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "release")}
    made = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    assert json.loads((tmp_path / "run/ppo/stage.json").read_text())["version"] == RELEASES[commit]

    status, _, error = morl("run", "run/resolved.yaml")
    assert (status, error.count("is finished, and is kept")) == (0, 3), error
    if RELEASES[commit] > 1:  # Its defaults are today's.
        assert morl("run", "recipe.yaml")[2].count("is finished, and is kept") == 3
    assert len(Policy.load(tmp_path / "run/ppo").rewrite(["we test"])) == 1
    status, _, error = morl("ppo", "run/resolved.yaml", "ppo.steps=4")
    assert (status, "Resuming" in error) == (0, True), error
    ours, theirs = (torch.load(tmp_path / name / "ppo/checkpoints/step-4/engine.pt") for name in ("run", "longer"))
    torch.testing.assert_close(ours["weights"], theirs["weights"], atol=1e-4, rtol=0)
    assert morl("run", "recipe.yaml", "sft.epochs=2", "--overwrite")[0] == 0
    assert not list((tmp_path / "run").rglob("*.yours*"))
