"""The commands that run a recipe, as a user types them."""

import json
import subprocess
import sys

import pytest

from morl.recipe.reading import bundled_names, load_recipe
from morl.train.journal import Journal
from tests import jobs


def test_help_imports_no_torch():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "morl", "--help"], capture_output=True, text=True)
    assert "rewrite" in done.stdout
    assert "torch" not in done.stderr


def test_init_run_score_and_evaluate(morl, tiny, tmp_path):
    assert morl("init", "mine")[0] == 0
    assert "overwrites nothing" in morl("init", "mine")[2]
    small = [
        f"policy.model={tiny('bart')}",
        f"reward.fluency.model={tiny('gpt2')}",
        f"reward.meaning.model={tiny('entailment')}",
    ]
    for file in (tmp_path / "mine/data").glob("*.jsonl"):
        rows = [json.loads(line) for line in file.read_text().splitlines()[:6]]
        jobs.write_rows(file, [{name: text[:40] for name, text in row.items()} for row in rows])
    small += ["ppo.steps=1", "ppo.max_new_tokens=4", "evaluate.decoding.max_new_tokens=4"]
    status, out, _ = morl("run", "mine/recipe.yaml", "--dry-run", *small)
    assert (status, "kl_coef: 0.03" in out, (tmp_path / "mine/runs").exists()) == (0, True, False)

    status, out, err = morl("run", "mine/recipe.yaml", *small)
    assert status == 0, err
    results = json.loads((tmp_path / "mine/runs/first/evaluation/results.json").read_text())
    assert list(results["systems"]) == ["input", "sft", "ppo", "ppo_checked", "reference"]
    assert all(name in out for name in results["systems"])
    assert "is finished, and is kept" in morl("ppo", "mine/recipe.yaml", *small)[2]

    jobs.write_rows(tmp_path / "rows.jsonl", [{"source": "It is big.", "output": "It is really big."}])
    status, out, _ = morl("score", "mine/recipe.yaml", *small, "--input", "rows.jsonl", "--output", "scores.jsonl")
    assert "-2.0000 (-10.0000)" in out
    assert json.loads((tmp_path / "scores.jsonl").read_text())["metrics"]["length"] == pytest.approx(4 / 3)


def test_evaluate_needs_no_recipe(morl, tmp_path, shouter):
    jobs.write_rows(tmp_path / "test.jsonl", [{"source": "We test.", "target": "WE TEST."}] * 3)
    (tmp_path / "outputs.txt").write_text("WE TEST.\nno\nno\n")
    words = [
        "--data",
        "test.jsonl",
        f"ppo={shouter}",
        "b=outputs.txt",
        "evaluate.metrics.same={metric: exact_match, against: references}",
    ]
    status, _, err = morl("evaluate", *words)
    assert status == 0, err
    systems = json.loads((tmp_path / "runs/comparison/evaluation/results.json").read_text())["systems"]
    assert systems["b"]["same"]["value"] == pytest.approx(systems["ppo"]["same"]["value"] / 3)


def test_init_writes_through_no_broken_link(morl, tmp_path):
    (tmp_path / "recipe.yaml").symlink_to(tmp_path / "elsewhere.yaml")
    assert "overwrites nothing" in morl("init", ".")[2]


def test_a_run_is_kept_when_its_folder_is_moved(morl, tiny, tmp_path):
    (tmp_path / "here").mkdir()
    settings = json.dumps(jobs.settings(tmp_path / "here", tiny("bart"), ppo={"steps": 1}))
    (tmp_path / "here/recipe.yaml").write_text(settings.replace(str(tmp_path / "here"), "${recipe_dir}"))
    assert morl("ppo", "here/recipe.yaml")[0] == 0
    (tmp_path / "here").rename(tmp_path / "there")
    assert "is finished, and is kept" in morl("ppo", "there/recipe.yaml")[2]


def test_running_out_of_memory_names_the_settings(morl, tiny, tmp_path):
    recipe = jobs.recipe_file(tmp_path, tiny("bart"), ppo={})
    (tmp_path / "mine.py").write_text("import torch\ndef low_ids(completions): return torch.empty(2**58)")
    assert "hardware.micro_batch_tokens" in morl("ppo", recipe)[2]


def test_metrics_are_listed(morl):
    assert {"bartscore", "perplexity", "sari"} <= set(morl("metrics")[1].split())


def test_wandb_gets_the_curves(morl, tiny, tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert morl("ppo", jobs.recipe_file(tmp_path, tiny("bart"), ppo={}, tracker="wandb"))[0] == 0
    (record,) = (tmp_path / "run/ppo/wandb").glob("offline-*/*.wandb")
    assert b"explained_variance" in record.read_bytes()


@pytest.mark.parametrize("name", bundled_names())
def test_every_bundled_recipe_loads(name):
    recipe = load_recipe(name)
    assert str(recipe.output_dir) == f"runs/{name}"
    assert recipe.reward or recipe.evaluate.metrics
    assert all(spec.load() for spec in recipe.reward.values())


@pytest.mark.parametrize(("name", "family"), [("doolittle-bart-large", "bart"), ("doolittle-galactica", "opt")])
def test_the_papers_recipes_run_on_stand_ins(tiny, tmp_path, name, family):
    pytest.importorskip("deepspeed")
    (tmp_path / "AWF-dataset").mkdir()
    for seed, file in enumerate(["train.0", "train.1", "dev.0", "dev.1", "test.0", "test.1"]):
        (tmp_path / f"AWF-dataset/paragraph_native_{file}").write_text("\n".join(jobs.sentences(4, seed)))
    models = {
        "policy": family,
        "scorers.formality": "encoder",
        "scorers.formal_lm": "gpt2",
        "reward.meaning": "encoder",
    }
    models |= {"reward.faithful": "bart", "evaluate.metrics.similarity_to_reference": "encoder"}
    short = ["sft.epochs=1", "ppo.steps=2", "ppo.max_new_tokens=5", "evaluate.decoding.max_new_tokens=5"]
    done = jobs.morl("run", name, *(f"{key}.model={tiny(kind)}" for key, kind in models.items()), *short, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    run = tmp_path / "runs" / name
    assert "ZeRO-2" in (run / "ppo/checkpoints/step-2/state.json").read_text()
    assert {"style", "fluency", "meaning", "faithful", "sari"} <= json.loads(
        (run / "evaluation/results.json").read_text()
    )["systems"]["ppo"].keys()


def test_audit_sweep_and_ablate(morl, tiny, tmp_path):
    sections = {"terms": {"same": {"metric": "chrf", "weight": 0.01}}, "data": {"test": str(tmp_path / "dev.jsonl")}}
    recipe = jobs.recipe_file(tmp_path, tiny("llama"), reward="brevity", ppo={"steps": 1}, **sections)
    status, out, error = morl("audit", recipe)
    assert (status, "BEATS IT, from mine" in out, "truncated (by" in error) == (1, True, True)
    assert "without same" in morl("ablate", recipe)[1]
    assert "no sweep section" in morl("sweep", recipe)[2]
    assert morl("sweep", recipe, "sweep.seeds=2", "--dry-run")[1].count("seed-") == 2


def test_a_stage_names_its_bar_and_tensorboard_gets_the_curves(tmp_path, capsys):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (folder := tmp_path / "ppo/.next").mkdir(parents=True)
    for reward in (1.0, 2.0):  # The second run repeats a step that was lost.
        journal = Journal(folder, "tensorboard", 0, 2, 0)
        journal.write({"step": 1, "reward": reward, "kl": 0.0, "samples": [{"source": "a", "output": "b"}]})
        journal.close()
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("reward")] == [2.0]
    assert "ppo: " in capsys.readouterr().err
