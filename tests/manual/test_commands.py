"""Every command that the manual shows."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests import jobs
from tests.manual.reader import PAGES, ROOT, SHORT, blocks, furnish

# These need more than a test has, or are run by another.
ELSEWHERE = {
    "scripts/test.sh": "it runs this",
    "scripts/quickstart.sh": "test_install.py",
    "source ": "the environment of the tests",
    "git clone": "the network",
    "python scripts/prepare_data.py": "test_prepare.py",
    "morl run academic": "test_recipes.py",
    "head=$(scontrol": "Slurm",
    "srun ": "Slurm; test_distributed.py has two nodes",
}
NEEDS_A_SHELL = re.compile(r"[|<]|--processes|^(torchrun|accelerate|deepspeed) ")


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    found = (part.strip() for line in lines for part in line.split("#")[0].split("&&"))
    found = (command.replace(".venv/bin/", "") for command in found)
    return [command for command in found if command and not command.startswith(tuple(ELSEWHERE))]


# A launch takes a while, so each has a test of its own.
WALKS = [(page.name, commands(page)) for page in PAGES if page.name != "scaling.md" and commands(page)]
WALKS += [(command, [command]) for command in commands(ROOT / "docs/scaling.md")]


def in_a_shell(command, folder):
    port = jobs.free_port()
    launch = {"distributed_type": "DEEPSPEED", "num_processes": 2, "main_process_port": int(port)}
    launch |= {"compute_environment": "LOCAL_MACHINE", "use_cpu": False, "mixed_precision": "no"}
    launch |= {"main_process_ip": "127.0.0.1", "deepspeed_config": {"zero_stage": 2, "gradient_accumulation_steps": 1}}
    (folder / "mine.yaml").write_text(json.dumps(launch))
    environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "DS_ACCELERATOR": "cpu"}
    environment |= {"GLOO_SOCKET_IFNAME": "lo", "PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": port}
    command = re.sub(r"(processes|node) 4", r"\1 2", command).replace("--module", f"--master_port {port} --module")
    options = {"cwd": folder, "env": os.environ | environment, "capture_output": True, "text": True, "timeout": 400}
    done = subprocess.run(command, shell=True, **options)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(("name", "walk"), WALKS, ids=[name for name, _ in WALKS])
def test_it_runs(morl, tiny, tmp_path, name, walk):
    if re.search("deepspeed|accelerate", name):
        pytest.importorskip("deepspeed")
    short = {"ppo": {"steps": 1, "batch_size": 4, "max_new_tokens": 4}, "sweep": {"seeds": 1}}
    if name == "rewards.md":  # Its audit needs a reward that passes.
        short["reward"] = {"same": {"metric": "chrf", "against": "references"}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(furnish(tiny, tmp_path) | short))
    for command in walk:
        if command.startswith("python scripts/"):  # They need licensed data and a quiet machine.
            status, out, error = in_a_shell(f"python {ROOT / command.split()[1]} --help", tmp_path)
            assert all(option in out for option in re.findall(r"--[\w-]+", command))
        elif NEEDS_A_SHELL.search(command):
            status, _, error = in_a_shell(command, tmp_path)
        else:
            status, _, error = morl(*shlex.split(command)[1:], *SHORT * ("mine/recipe.yaml" in command))
        assert status == 0, f"{command}: {error}"
    if name in walk:
        assert "ppo" in json.loads((tmp_path / "run/evaluation/results.json").read_text())["systems"]
