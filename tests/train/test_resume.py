"""Work is never lost, mixed or overwritten unasked."""

import os
import random
import resource
import shutil
import signal
import time

import pytest
from filelock import FileLock

from morl.errors import MorlError
from morl.pipeline import stages as pipeline
from rewards import RewardError
from tests import jobs

PPO = {"steps": 12, "save_every": 2, "eval_every": 3, "kl_target": 0.1, "kl_horizon": 50, "minibatch_size": 4}
# The shipped defaults, which the quick settings of other tests turn off.
PPO |= {"group_size": 4, "audit": True, "watch": True, "holdout": None, "learning_rate": 1e-4}


def twins(folder, model, **sections):
    """The same recipe for a run that will be broken, and for one that has run unbroken."""
    sections["data"] = {"dev": str(folder / "dev.jsonl")}
    sections["terms"] = {"near": {"metric": "chrf", "at_least": "sft + 1"}}
    broken, whole = (jobs.recipe(folder, model, output_dir=folder / name, **sections) for name in ("run", "whole"))
    return broken, whole


def logged(stage):
    return (stage / "log.jsonl").read_bytes().count(b"\n") if (stage / "log.jsonl").exists() else 0


def kill_repeatedly(recipe, stage, kills):
    """kill -9 at random moments, every other time during a save. Returns how many left a save half done."""
    rng, torn = random.Random(0), 0
    saving = lambda: any((stage / "checkpoints").glob(".*.partial"))  # noqa: E731
    for kill in range(kills):
        goal = logged(stage) + rng.randint(1, 2)
        workers = jobs.spawn(jobs.run_all, recipe)
        jobs.wait_until(lambda: logged(stage) >= goal, workers)  # noqa: B023
        if kill % 2:
            time.sleep(rng.uniform(0, 0.04))
        else:
            jobs.wait_until(saving, workers)
        for worker in workers:
            worker.kill()
        assert jobs.statuses(workers) == [-signal.SIGKILL]
        torn += saving()
    return torn


@pytest.mark.parametrize(
    ("stage", "settings", "kills"),
    [("ppo", PPO | {"steps": 70}, 12), ("sft", {"epochs": 25, "batch_size": 4, "save_every": 2}, 6)],
)
def test_a_run_killed_again_and_again_equals_an_unbroken_one(tiny, tmp_path, stage, settings, kills):
    broken, whole = twins(tmp_path, tiny("bart"), **{stage: settings})
    assert kill_repeatedly(broken, tmp_path / "run" / stage, kills) > 0
    assert jobs.statuses(jobs.spawn(jobs.run_all, broken, whole)) == [0]
    assert jobs.same_run(tmp_path / "run" / stage, tmp_path / "whole" / stage)
    assert (tmp_path / "run" / stage / "morl.json").read_text() == (
        tmp_path / "whole" / stage / "morl.json"
    ).read_text()
    wanted = {"dev/loss"} if stage == "sft" else {"multipliers/near", "dev/watch/bleu"}
    assert wanted <= jobs.log(tmp_path / "run" / stage)[-1].keys()


def test_so_does_one_under_zero_2(tiny, tmp_path):
    pytest.importorskip("deepspeed")
    broken, whole = twins(tmp_path, tiny("opt"), ppo=PPO, deepspeed={"stage": 2})
    workers = jobs.spawn(jobs.run_all, broken, processes=2)
    jobs.wait_until(lambda: logged(tmp_path / "run/ppo") >= 5, workers)
    for worker in workers:
        worker.kill()
    assert jobs.statuses(workers) == [-signal.SIGKILL] * 2
    with pytest.raises(MorlError, match="written with ZeRO-2 on 2 processes"):
        pipeline.run(broken.model_copy(update={"deepspeed": None}))
    assert jobs.statuses(jobs.spawn(jobs.run_all, broken, whole, processes=2)) == [0, 0]
    assert jobs.same_run(tmp_path / "run/ppo", tmp_path / "whole/ppo")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_checkpoints_and_exits(tiny, tmp_path, number):
    broken, whole = twins(tmp_path, tiny("opt"), ppo=PPO | {"steps": 30, "save_every": 1000})
    (worker,) = workers = jobs.spawn(jobs.run_all, broken)
    jobs.wait_until(lambda: logged(tmp_path / "run/ppo") >= 2, workers)
    os.kill(worker.pid, number)
    assert jobs.statuses(workers) == [128 + number]
    assert (tmp_path / f"run/ppo/checkpoints/step-{logged(tmp_path / 'run/ppo')}").is_dir()
    jobs.run_all(broken, whole)
    assert jobs.same_run(tmp_path / "run/ppo", tmp_path / "whole/ppo")


def test_more_steps_continue_a_run_even_after_the_disk_was_full(tiny, tmp_path):
    longer, whole = twins(tmp_path, tiny("bart"), ppo=PPO)
    pipeline.run(twins(tmp_path, tiny("bart"), ppo=PPO | {"steps": 6})[0])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Writes past this size fail part way, as they do on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(MorlError, match=r"cannot write .*File too large.*last checkpoint stands"):
            pipeline.run(longer)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (tmp_path / "run/ppo/checkpoints").glob("*step*")] == ["step-6"]
    jobs.run_all(longer, whole)
    assert jobs.same_run(tmp_path / "run/ppo", tmp_path / "whole/ppo")


def test_a_reward_that_raises_leaves_the_last_checkpoint(tiny, tmp_path, monkeypatch):
    recipe = jobs.recipe(tmp_path, tiny("opt"), reward="fragile", ppo={"steps": 12, "save_every": 2})
    monkeypatch.setenv("FAIL_AT", "6")
    with pytest.raises(RewardError, match="the service is down"):
        pipeline.run(recipe)
    assert (tmp_path / "run/ppo/checkpoints/step-4").is_dir()
    monkeypatch.delenv("FAIL_AT")
    pipeline.run(recipe)
    assert [row["step"] for row in jobs.log(tmp_path / "run/ppo")] == list(range(1, 13))


def test_a_non_finite_loss_stops_training(tiny, tmp_path):
    with pytest.raises(MorlError, match=r"is (nan|inf).*learning rate"):
        pipeline.run(jobs.recipe(tmp_path, tiny("opt"), sft={"learning_rate": 1e30, "save_every": 1}))
    assert not (tmp_path / "run/sft/model.safetensors").exists()


@pytest.fixture
def finished(tiny, tmp_path):
    def recipe(**sections):
        return jobs.recipe(tmp_path, tiny("opt"), **{"sft": {"epochs": 1}, "ppo": {}} | sections)

    pipeline.run(recipe())
    return recipe


def written_at(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/*")}


def test_finished_stages_are_kept_even_if_the_folder_moves(finished, tmp_path):
    shutil.move(tmp_path / "run", tmp_path / "moved")
    before = written_at(tmp_path / "moved")
    changed = {"ppo": {"save_every": 1}, "hardware": {"micro_batch_tokens": 64}, "output_dir": tmp_path / "moved"}
    pipeline.run(finished(**changed), overwrite=True)
    assert written_at(tmp_path / "moved") == before


def test_a_change_that_matters_is_named_and_refused(finished, tmp_path):
    before = written_at(tmp_path / "run")
    for change, message in [
        ({"ppo": {"kl_coef": 0.5}}, r"ppo.kl_coef was 0.03 and is now 0.5.*--overwrite"),
        ({"ppo": {"steps": 2}}, "has run 3 steps"),
        ({"sft": {"epochs": 2}}, "sft.epochs was 1 and is now 2"),
        ({"reward": "brevity"}, r"reward\.mine"),
    ]:
        with pytest.raises(MorlError, match=message):
            pipeline.run(finished(**change), ["ppo"])
    with (tmp_path / "train.jsonl").open("a") as file:
        file.write('{"source": "a", "target": "the"}\n')
    with pytest.raises(MorlError, match=r"content of data\.train has changed"):
        pipeline.run(finished())
    assert written_at(tmp_path / "run") == before


def test_a_stage_made_from_an_older_one_is_stale(finished, tmp_path):
    changed = finished(sft={"epochs": 2}, data={"test": str(tmp_path / "dev.jsonl")})
    pipeline.run(changed, ["sft"], overwrite=True)
    for wanted in ("ppo", "evaluate"):
        with pytest.raises(MorlError, match=r"content of policy\.model has changed"):
            pipeline.run(changed, [wanted])
    pipeline.run(changed, ["ppo"], overwrite=True)
    assert len(jobs.log(tmp_path / "run/ppo")) == 3


def test_other_peoples_files_are_never_overwritten(tiny, tmp_path):
    shutil.copytree(tiny("opt"), tmp_path / "run/sft")
    with pytest.raises(MorlError, match="did not write"):
        pipeline.run(jobs.recipe(tmp_path, tiny("opt"), sft={}), overwrite=True)


def test_two_jobs_cannot_share_a_folder(tiny, tmp_path):
    with FileLock(tmp_path / "run/.lock"), pytest.raises(MorlError, match="another job"):
        pipeline.run(jobs.recipe(tmp_path, tiny("opt"), sft={}))
