"""MORL removes or replaces only what it wrote, never an input, and only once the replacement is whole."""

import os
import random
import shutil
import signal
from pathlib import Path

import pytest

from morl.errors import MorlError
from morl.pipeline import stages
from morl.policy import Policy
from morl.recipe.reading import load_recipe
from rewards import RewardError
from tests import jobs


@pytest.fixture
def recipe(tiny, tmp_path):
    """Makes the recipe of a finished run, with changes."""

    def make(**sections):
        return jobs.recipe(tmp_path, tiny("opt"), **{"sft": {"epochs": 1}, "ppo": {}} | sections)

    stages.run(make())
    return make


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.parametrize("stage", ["sft", "ppo"])
def test_overwrite_never_replaces_the_starting_model(recipe, tmp_path, stage):
    before = contents(tmp_path / "run")
    with pytest.raises(MorlError, match="is an input of this job"):
        stages.run(recipe(policy={"model": str(tmp_path / "run" / stage)}), overwrite=True)
    assert contents(tmp_path / "run") == before


def test_a_failed_overwrite_leaves_the_old_stage_and_its_recipe(recipe, tmp_path, monkeypatch):
    before = contents(tmp_path / "run")
    with pytest.raises(RewardError, match="row 2"):
        stages.run(recipe(reward="none_for_one"), overwrite=True)
    assert contents(tmp_path / "run") == before
    monkeypatch.setenv("FAIL_AT", "3")
    with pytest.raises(RewardError, match="service is down"):
        stages.run(recipe(reward="fragile", ppo={"save_every": 1}), overwrite=True)
    assert before.items() <= contents(tmp_path / "run").items()
    stages.run(recipe())
    monkeypatch.delenv("FAIL_AT")
    stages.run(recipe(reward="fragile"), overwrite=True)
    stages.run(recipe(reward="fragile", output_dir=tmp_path / "fresh"))
    assert jobs.same_run(tmp_path / "run/ppo", tmp_path / "fresh/ppo")
    assert not (tmp_path / "run/ppo/.next").exists()
    assert "fragile" in (tmp_path / "run/resolved.yaml").read_text()


def test_notes_beside_a_policy_change_nothing_and_outlive_it(recipe, tmp_path):
    names = ["sft/notes.txt", "sft/mine.json", "ppo/checkpoints/why.txt", "ppo/plots/a.png"]
    notes = [tmp_path / "run" / name for name in names]
    for note in notes:
        note.parent.mkdir(exist_ok=True)
        note.write_text("{}")
    (tmp_path / "run/ppo/summary.md").write_text("edited")
    shutil.copytree(tmp_path / "run/ppo/checkpoints/step-3", backup := tmp_path / "run/ppo/checkpoints/step-3.bak")
    stages.run(recipe(ppo={"steps": 4}))
    stages.run(recipe(sft={"epochs": 2}), overwrite=True)
    assert all(note.read_text() == "{}" for note in notes)
    assert (backup / "engine.pt").exists()
    assert (tmp_path / "run/ppo/summary.yours.md").read_text() == "edited"


def test_notes_in_a_starting_models_folder_are_no_change(tiny, tmp_path):
    model = shutil.copytree(tiny("opt"), tmp_path / "model")
    stages.run(run := jobs.recipe(tmp_path, str(model), sft={"epochs": 1}))
    before = contents(tmp_path / "run")
    (model / "notes.txt").write_text("mine")
    stages.run(run)
    assert contents(tmp_path / "run") == before


def truncate(file):
    file.write_bytes(file.read_bytes()[:100])


@pytest.mark.parametrize(
    ("file", "harm", "message"),
    [
        ("sft/model.safetensors", Path.unlink, "model.safetensors is missing"),
        ("sft/tokenizer.json", Path.unlink, "tokenizer.json is missing"),
        ("sft/stage.json", Path.unlink, "has no stage.json"),
        ("sft/stage.json", truncate, "stage.json is damaged"),
        ("sft/model.safetensors", truncate, "model.safetensors has 100 bytes"),
        ("ppo/checkpoints/step-3/engine.pt", truncate, "engine.pt has 100 bytes"),
        ("ppo/checkpoints/step-3/state.json", truncate, "state.json is not valid"),
        ("ppo/checkpoints", shutil.rmtree, "no checkpoint of step 3 to go on from"),
    ],
)
def test_damage_is_named_with_the_way_out(recipe, tmp_path, file, harm, message):
    harm(tmp_path / "run" / file)
    with pytest.raises(MorlError, match=f"{message}.*--overwrite"):
        stages.check(longer := recipe(ppo={"steps": 4}), ["ppo"])
    stages.run(longer, overwrite=True)
    stages.run(recipe(ppo={"steps": 4}, output_dir=tmp_path / "fresh"))
    assert jobs.same_run(tmp_path / "run/ppo", tmp_path / "fresh/ppo")


def test_a_lost_best_step_is_named(tiny, tmp_path):
    sections = {"data": {"dev": str(tmp_path / "dev.jsonl")}}
    stages.run(jobs.recipe(tmp_path, tiny("opt"), ppo={}, **sections))
    shutil.rmtree(next(tmp_path.glob("run/ppo/checkpoints/export-*")))
    with pytest.raises(MorlError, match=r"export-\d, everything is missing.*--overwrite"):
        stages.run(jobs.recipe(tmp_path, tiny("opt"), ppo={"steps": 4}, **sections))


def test_a_linked_stage_is_used_but_never_replaced(recipe, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/sft").symlink_to(tmp_path / "run/sft")
    before = contents(tmp_path / "run")
    stages.run(recipe(output_dir=tmp_path / "other"))
    with pytest.raises(MorlError, match=r"is a link to .* remove the link"):
        stages.run(recipe(output_dir=tmp_path / "other", sft={"epochs": 2}), overwrite=True)
    assert contents(tmp_path / "run") == before
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(MorlError, match="broken link"):
        stages.run(recipe(output_dir=tmp_path / "other"))


def test_resolved_yaml_is_not_replaced_when_it_is_the_recipe_or_edited(morl, recipe, tmp_path):
    resolved = tmp_path / "run/resolved.yaml"
    text = resolved.read_text()
    assert morl("ppo", resolved, "ppo.steps=4")[0] == 0
    assert resolved.read_text() == text
    assert load_recipe(tmp_path / "run/resolved.morl.yaml").ppo.steps == 4
    resolved.write_text(f"{text}# my note\n")
    stages.run(recipe(ppo={"steps": 5}))
    assert resolved.read_text().endswith("# my note\n")


def test_sigterm_stops_a_reward_that_hangs(tiny, tmp_path):
    run = jobs.recipe(tmp_path, tiny("opt"), reward="hanging", ppo={"save_every": 1, "steps": 9})
    (worker,) = workers = jobs.spawn(jobs.run_all, run, HANGING=str(tmp_path / "hangs"))
    jobs.wait_until((tmp_path / "hangs").exists, workers)
    os.kill(worker.pid, signal.SIGTERM)
    assert jobs.statuses(workers, 60) == [143]
    assert list((tmp_path / "run/ppo/checkpoints").glob("step-*"))


def die_at_a_write(count, recipe, overwrite):
    """Run the recipe, and die as `kill -9` would at the `count`-th change to a file or folder."""
    import sys

    left = [count]

    def watch(event, arguments):
        if event in ("os.rename", "os.remove", "os.rmdir", "os.link") and str(recipe.output_dir) in str(arguments):
            left[0] -= 1
            if left[0] == 0:
                os._exit(9)

    sys.addaudithook(watch)
    try:
        stages.run(recipe, overwrite=overwrite)
    except (MorlError, RewardError):
        sys.exit(1)


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_commands_edits_and_kills_loses_work(tiny, tmp_path, seed):
    rng, run = random.Random(seed), tmp_path / "run"
    sections = {"sft": {"epochs": 1}, "ppo": {"save_every": 1}, "reward": "low_ids"}
    stages.run(jobs.recipe(tmp_path, tiny("opt"), **sections))
    mine, kills = {file.read_bytes() for file in tmp_path.glob("*.*")}, 0
    for turn in range(10):
        edit = rng.choice(["sft", "ppo", "steps", "typo", "start", "note", "note", "rewrite"])
        tried = dict(sections)
        if edit in ("sft", "ppo"):
            tried[edit] = sections[edit] = sections[edit] | {"learning_rate": rng.uniform(1e-4, 1e-3)}
        elif edit == "steps":
            tried["ppo"] = sections["ppo"] = sections["ppo"] | {"steps": rng.randint(2, 5)}
        elif edit == "typo":
            tried["reward"] = "none_for_one"
        elif edit == "start":
            tried["policy"] = {"model": str(run / rng.choice(["sft", "ppo"]))}
        else:
            folder = rng.choice([run, run / "sft", run / "ppo", *run.glob("ppo/checkpoints/step-?")])
            file = (
                folder / f"note-{turn}.txt"
                if edit == "note"
                else rng.choice([run / "resolved.yaml", run / "ppo/summary.md"])
            )
            file.write_text(text := f"mine {turn}")
            mine.add(text.encode())
            mine &= {path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        recipe = jobs.recipe(tmp_path, tiny("opt"), **tried)
        (status,) = jobs.statuses(jobs.spawn(die_at_a_write, rng.randint(1, 150), recipe, rng.random() < 0.8))
        assert status in (0, 1, 9)
        kills += status == 9
        assert mine <= {path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        for stage in (run / "sft", run / "ppo"):
            # While its files are being moved in, the whole policy is the one that they are copies of.
            copies = (
                [stage / ".next", *stage.glob("checkpoints/export-?")] if (stage / ".morl-incoming").exists() else []
            )
            assert Policy.load(next((copy for copy in copies if (copy / "morl.json").exists()), stage))
    assert kills
    stages.run(jobs.recipe(tmp_path, tiny("opt"), **sections), overwrite=True)
    stages.run(jobs.recipe(tmp_path, tiny("opt"), **sections, output_dir=tmp_path / "fresh"))
    assert jobs.same_run(run / "ppo", tmp_path / "fresh/ppo")
    assert mine <= {path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
