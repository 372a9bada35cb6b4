"""Small recipes, and ways to run them and read what they wrote."""

import json
import multiprocessing
import os
import random
import subprocess
import sys
import time

from safetensors.torch import load_file

from morl.recipe.schema import Recipe
from morl.train import local
from tests.tiny import WORDS

REWARDS = """
import os, time

def low_ids(completion_ids):
    return [sum(token < 100 for token in ids) / len(ids) for ids in completion_ids]

def fragile(completion_ids):
    calls.extend([1] * (len(completion_ids) <= 8))
    if len(calls) >= int(os.environ.get("FAIL_AT", 10**6)) and os.environ.get("RANK", "1") == "1":
        raise RuntimeError("the service is down")
    return low_ids(completion_ids)

def hanging(completion_ids):
    calls.extend([1] * (len(completion_ids) <= 8))
    if len(calls) > 2:
        open(os.environ["HANGING"], "w").close()
        time.sleep(1000)
    return low_ids(completion_ids)

def peaks_on_dev(completion_ids):
    if len(completion_ids) != 5:
        return low_ids(completion_ids)
    calls.append(1)
    return [-abs(len(calls) - 3)] * 5

def brevity(completions):
    return [-len(text) for text in completions]

def one_word(completions):
    return [-abs(len(text.split()) - 1) for text in completions]

def nearly_one(completions):
    return [1 - len(text) / 1e5 for text in completions]

def none_for_one(completions):
    return [None if row == 2 else 0.0 for row in range(len(completions))]

def singular(completions, source):
    return [0.0] * len(completions)

def by_tone(completions, tone):
    return [float(name in text) for name, text in zip(tone, completions)]

calls = []
"""


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def sentences(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, 7))) for _ in range(count)]


def settings(folder, model, reward="low_ids", terms=None, **sections):
    """A recipe's keys, with its data and reward files in `folder`. A `ppo` section is made quick."""
    if not (folder / "train.jsonl").exists():
        write_rows(folder / "train.jsonl", [{"source": s, "target": s.replace("bad", "good")} for s in sentences(24)])
        write_rows(folder / "dev.jsonl", [{"source": s, "target": s.replace("bad", "good")} for s in sentences(5, 1)])
        (folder / "mine.py").write_text(REWARDS)
    if "ppo" in sections:
        quick = {"steps": 3, "batch_size": 8, "max_new_tokens": 6, "learning_rate": 1e-3}
        sections["ppo"] = quick | {"group_size": 1, "audit": False, "watch": False, "holdout": 0} | sections["ppo"]
    return {
        "output_dir": str(folder / "run"),
        "tracker": "none",
        "policy": {"model": model},
        "reward": {"mine": {"metric": f"{folder / 'mine.py'}:{reward}"}} | (terms or {}),
        **sections,
        "data": {"train": str(folder / "train.jsonl")} | sections.get("data", {}),
        "hardware": {"precision": "fp32"} | sections.get("hardware", {}),
    }


def recipe(folder, model, **sections):
    return Recipe.model_validate(settings(folder, model, **sections))


def recipe_file(folder, model, **sections):
    (folder / "recipe.yaml").write_text(json.dumps(settings(folder, model, **sections)))
    return str(folder / "recipe.yaml")


def log(stage):
    """Its rows, timings aside."""
    rows = map(json.loads, (stage / "log.jsonl").read_text().split("\n")[:-1])
    return [{name: value for name, value in row.items() if name != "seconds"} for row in rows]


def weights(stage):
    return load_file(stage / "model.safetensors")


def same_run(one, other):
    return (
        log(one) == log(other)
        and (one / "model.safetensors").read_bytes() == (other / "model.safetensors").read_bytes()
    )


def morl(*words, **options):
    """The real command, in a process of its own."""
    command = [sys.executable, "-m", "morl", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)


def free_port():
    return local.environments(1)[0]["MASTER_PORT"]


def _work(environment, function, arguments):
    os.environ.update(environment)
    try:
        function(*arguments)
    except KeyboardInterrupt:
        sys.exit(130)


def spawn(function, *arguments, processes=1, **environment):
    """Real processes, forked from a server that has paid for the imports once."""
    context = multiprocessing.get_context("forkserver")
    models = [f"transformers.models.{name}.modeling_{name}" for name in ("bart", "opt")]
    context.set_forkserver_preload(["morl.pipeline.stages", "torch._dynamo", *models])
    ranks = [job | {"GLOO_SOCKET_IFNAME": "lo"} for job in local.environments(processes)] if processes > 1 else [{}]
    workers = [
        context.Process(target=_work, args=(environment | rank, function, arguments), daemon=True) for rank in ranks
    ]
    for worker in workers:
        worker.start()
    return workers


def statuses(workers, timeout=400):
    for worker in workers:
        worker.join(timeout)
    found = [worker.exitcode for worker in workers]
    for worker in workers:
        worker.kill()
    return found


def wait_until(condition, workers):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline and all(worker.is_alive() for worker in workers)
        time.sleep(0.0005)


def run_all(*recipes):
    from morl.pipeline import stages as pipeline

    for one in recipes:
        pipeline.run(one)
