import json

import pytest

from morl.errors import MorlError
from morl.pipeline import sweep
from morl.recipe.reading import load_recipe
from morl.settings.methods import Sweep
from tests import jobs


def loader(folder, model, **sections):
    data = {"dev": str(folder / "dev.jsonl"), "test": str(folder / "train.jsonl")}
    evaluate = {"metrics": {"overlap": {"metric": "chrf", "against": "references"}}, "resamples": 100}
    (folder / "theirs.txt").write_text("we\n" * 24)
    evaluate["systems"] = {"theirs": str(folder / "theirs.txt")}
    file = jobs.recipe_file(folder, model, data=data, evaluate=evaluate, **sections)
    return lambda more: load_recipe(file, more)


def table(folder):
    return json.loads((folder / "results.json").read_text())["systems"]


def test_a_grid_has_every_combination_and_a_random_search_only_grows():
    grid = {"values": {"a": {"b": [1, 2]}, "c": ["x", "y", None]}, "variants": {"on": {"d": {"e": 1}}}, "choose": "m"}
    found = sweep.trials(Sweep(**grid), 0)
    assert len(found) == 6
    assert found["on a.b=2 c=null"] == {"d.e": 1, "a.b": 2, "c": None}
    huge = {"values": {str(key): list(range(10)) for key in range(30)}, "choose": "m"}
    few, more = (sweep.trials(Sweep(**huge, random=count), 0) for count in (3, 5))
    assert (len(few), len(more)) == (3, 5)
    assert few.keys() < more.keys()
    with pytest.raises(MorlError, match=r"Set sweep\.random"):
        sweep.trials(Sweep(**huge), 0)


def test_it_chooses_on_dev_and_tests_only_the_winner(tiny, tmp_path):
    load = loader(tmp_path, tiny("llama"), reward="brevity", sft={"epochs": 12})
    sweep.run(load, Sweep(values={"sft.learning_rate": [1e-6, 1e-2]}, choose="overlap", seeds=2))
    dev, test = (table(tmp_path / "run/sweep" / split) for split in ("dev", "test"))
    winner = "sft.learning_rate=0.01"
    assert dev[winner]["overlap"]["value"] > dev["sft.learning_rate=1e-06"]["overlap"]["value"]
    assert list(test) == ["input", "theirs", winner, "reference"]
    assert len(set(test[winner]["overlap"]["run_values"])) == 2
    assert json.loads((tmp_path / "run/sweep/best.json").read_text())["settings"] == {"sft.learning_rate": 0.01}


def test_an_ablation_shares_stages_and_resumes(tiny, tmp_path):
    terms = {"fluency": {"metric": "log_likelihood", "model": "${output_dir}/scorers/lm"}}
    scorers = {"lm": {"kind": "language_model", "model": tiny("gpt2"), "data": str(tmp_path / "dev.jsonl")}}
    load = loader(tmp_path, tiny("llama"), reward="brevity", terms=terms, scorers=scorers, sft={"epochs": 1}, ppo={})
    sweep.run(load, sweep.ablation(load([])), "ablation")
    systems = list(table(tmp_path / "run/ablation/test"))
    assert systems == ["input", "theirs", "sft", "all terms", "without mine", "without fluency", "reference"]

    def files(stage):
        return {file.stat().st_ino for file in tmp_path.glob(f"run/trials/*/*/{stage}/model.safetensors")}

    assert [len(files(stage)) for stage in ("scorers/lm", "sft", "ppo")] == [1, 1, 3]
    (row, *_) = jobs.log(next(tmp_path.glob("run/trials/without_mine*/*/ppo")))
    assert row["reward"] == pytest.approx(row["metrics/fluency"] - row["cut_off"], abs=0.5)
    before = files("ppo")
    sweep.run(load, sweep.ablation(load([])), "ablation")
    assert files("ppo") == before


def test_prompts_are_swept_with_no_training(tiny, tmp_path):
    load = loader(tmp_path, tiny("gpt2"), reward="brevity", prompt={"template": "{open}{source}{close}{open}"})
    sweep.run(
        load,
        Sweep(values={"prompt.delimiter": ["round", "quotes"]}, choose="overlap", baseline="prompt.delimiter=round"),
    )
    assert table(tmp_path / "run/sweep/test")["prompt.delimiter=round"]["mine"]["p_value"] == 1
    dev = table(tmp_path / "run/sweep/dev")
    assert dev["prompt.delimiter=round"]["mine"]["value"] != dev["prompt.delimiter=quotes"]["mine"]["value"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"values": {"sft.epochs": [1, -1]}, "choose": "overlap"}, "sft.epochs: should be greater"),
        ({"values": {"evaluate.decoding.beams": [2]}, "choose": "overlap"}, "would change nothing"),
        ({"values": {"sft.epoch": [1]}, "choose": "overlap"}, "Did you mean 'epochs'"),
        ({"values": {"sft.epochs": [1]}, "choose": "overlab"}, "Did you mean 'overlap'"),
    ],
)
def test_every_trial_is_checked_before_any_is_run(tiny, tmp_path, settings, message):
    with pytest.raises(MorlError, match=message):
        sweep.run(loader(tmp_path, tiny("llama"), sft={}), Sweep(**settings))
    assert not (tmp_path / "run").exists()


def test_a_stages_own_seed_is_where_its_runs_start(tiny, tmp_path):
    runs = sweep.plan(loader(tmp_path, tiny("bart"), sft={"seed": 7}, ppo={}), Sweep(seeds=2))
    assert [(run.sft.seed, run.ppo.seed) for run in runs["recipe"]] == [(7, 0), (8, 1)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seeds": 2, "reseed": ["ppo"]}, "sweep.seeds would have no effect"),
        ({"reseed": ["sft"]}, "sweep.reseed would have no effect"),
        ({"variants": {"a": {"sweep.seeds": 2}}}, "would change nothing"),
        ({"variants": {"theirs": {}}}, "already has a row of that name"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(tiny, tmp_path, settings, message):
    with pytest.raises(MorlError, match=message):
        sweep.plan(loader(tmp_path, tiny("llama"), sft={}), Sweep(**settings))


def test_an_ablation_follows_a_sweep_section_that_has_no_trials_of_its_own(tmp_path):
    load = loader(tmp_path, "model", terms={"same": {"metric": "chrf"}}, ppo={}, sweep={"choose": "overlap"})
    assert sweep.ablation(load([])).choose == "overlap"


def test_a_users_folder_is_refused_before_any_training(tiny, tmp_path):
    (tmp_path / "run/sweep/test").mkdir(parents=True)
    (tmp_path / "run/sweep/test/table.tex").write_text("mine")
    with pytest.raises(MorlError, match="files that MORL did not write"):
        sweep.run(loader(tmp_path, tiny("llama"), sft={}), Sweep())
    assert not (tmp_path / "run/trials").exists()


def test_the_winner_is_disclosed_and_an_earlier_sweeps_choice_goes(tiny, tmp_path):
    load = loader(tmp_path, tiny("gpt2"), reward="brevity", prompt={"template": "{open}{source}{close}{open}"})
    variants = {name: {"prompt.delimiter": name} for name in ("round", "quotes")}

    def run(**settings):
        fixed = [
            f"data.dev={tmp_path / 'train.jsonl'}",
            "evaluate.baseline=theirs",
            "evaluate.decoding.max_new_tokens=2",
        ]
        sweep.run(lambda more: load([*fixed, *more]), Sweep(variants=variants, **settings))
        return json.loads((tmp_path / "run/sweep/test/results.json").read_text())

    results = run(choose="overlap")
    assert results["baseline"] == "theirs"
    assert any("had the best overlap on dev, of 2 trials" in note for note in results["notes"])
    assert any("24 of 24 test rows are also in the dev data" in warning for warning in results["warnings"])
    run()
    assert [path.name for path in (tmp_path / "run/sweep").iterdir()] == ["test"]
