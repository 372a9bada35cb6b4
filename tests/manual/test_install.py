"""MORL as a user installs it, away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import nbformat
import pytest

from tests.manual.reader import ROOT, SHORT, blocks, stand_in


def run(*words, cwd):
    done = subprocess.run(
        list(map(str, words)), cwd=cwd, env=os.environ | {"PYTHONPATH": ""}, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_installs_and_runs_the_first_examples(tiny, tmp_path, form):
    clone, home, work = (tmp_path / name for name in ("clone", "environment", "work"))
    for name in ("morl", "rewards", "configs"):
        shutil.copytree(ROOT / name, clone / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "test", cwd=clone)
    venv.create(home, symlinks=True)
    # This lends it the dependencies, but not the checkout, whose own .pth file is not followed.
    lent = Path(sysconfig.get_path("purelib", "venv", {"base": home}), "lent.pth")
    lent.write_text(sysconfig.get_path("purelib"))
    offline, source = ["--no-deps", "--no-index", "--no-build-isolation"], f"git+{clone.as_uri()}"
    if form == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *offline, clone, cwd=tmp_path)
        (source,) = tmp_path.glob("*.whl")
    run(home / "bin/python", "-m", "pip", "install", *offline, "--ignore-installed", source, cwd=tmp_path)
    shutil.rmtree(clone)

    stand_in(tiny, work)
    assert str(home) in run(home / "bin/python", "-c", "import morl; print(morl.__file__)", cwd=work)
    assert not (lent.parent / "configs").exists()
    if form == "git":
        run(home / "bin/morl", "run", "quickstart", *SHORT, "data.prompts.limit=8", cwd=work)
        results = json.loads((work / "runs/quickstart/evaluation/results.json").read_text())
        assert list(results["systems"]) == ["input", "sft", "ppo", "ppo_checked", "reference"]
        return
    (work / "readme.py").write_text(shortened(blocks(ROOT / "README.md", "python")[0]))
    assert "ppo_checked" in run(home / "bin/python", "readme.py", cwd=work)

    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", 4)
    for cell in notebook.cells:
        cell.source = shortened(cell.source)
    nbformat.write(notebook, work / "tutorial.ipynb")
    # The kernel is this environment's Python, since that is what starts it.
    run(home / "bin/python", "-c", "from nbclient.cli import main; main()", "--inplace", "tutorial.ipynb", cwd=work)
    outputs = [output for cell in nbformat.read(work / "tutorial.ipynb", 4).cells for output in cell.get("outputs", [])]
    shown = {kind: data for output in outputs for kind, data in output.get("data", {}).items()}
    assert "<table" in shown["text/html"] and shown["image/png"]
    assert (work / "comparison/report.html").exists() and (work / "my-policy/model.safetensors").exists()


def shortened(code):
    code = re.sub(r"steps=\d+", "steps=1, batch_size=4, max_new_tokens=4", code)
    return re.sub(r"(morl\.sample\(.*?\))", r"\1[:20]", code)
