"""`evaluate` from Python."""

import json
import shutil

import pytest

import rewards
from morl.errors import MorlError
from morl.evaluate.api import evaluate
from morl.policy import Policy
from morl.policy.provenance import digest

SHORT = {"max_new_tokens": 3}


def fix(sources):
    return [source.replace("got", "obtained").replace(" is ", " are ") for source in sources]


def words(completions):
    return [len(text.split()) for text in completions]


def test_every_form_of_system_and_nothing_is_written(bench, server, monkeypatch):
    fixed = fix(bench.column("source"))
    file, server.reply = bench.write("fixed.txt", fixed), lambda prompt: fix([prompt])[0]
    monkeypatch.chdir(bench.folder)
    before = set(bench.folder.rglob("*"))
    endpoint = {"url": server.url, "model": "m", "template": "{source}"}
    systems = {"list": fixed, "function": fix, "file": file, "api": endpoint, "seeds": [fixed, fix, file]}
    results = evaluate(systems | {"files": [file, file]}, bench.rows, resamples=100)
    assert set(bench.folder.rglob("*")) == before
    assert list(results["list"]) == ["bleu", "chrf", "sari", "edits", "length", "repetition"]
    for name in [*systems, "files"]:
        assert results.outputs(name) == fixed
        assert results[name]["bleu"].value == pytest.approx(results["list"]["bleu"].value)
    assert results["list"]["bleu"].verdict == "better"
    assert [len(results[name]["bleu"].run_values) for name in ("seeds", "files")] == [3, 2]
    with pytest.raises(KeyError, match="Did you mean 'bleu'"):
        results["list"]["blue"]


def test_metrics_are_names_functions_metrics_or_dicts_and_the_reward_is_marked(bench):
    metrics = ["sari", words, rewards.load("chrf"), {"metric": "chrf", "against": "references"}]
    results = evaluate({"fix": fix}, bench.rows, metrics=metrics, reward={"short": (words, -1)}, resamples=100)
    assert [(column.name, column.trained_on) for column in results.columns] == [
        *[("short", True), ("sari", False), ("words", True), ("chrf", False), ("chrf_4", False)]
    ]
    assert results.columns[0].higher_is_better is False


def test_a_recipe_and_the_same_call_give_the_same_results(bench):
    systems = {"fix": bench.write("fixed.txt", fix(bench.column("source")))}
    from_recipe = bench.run({"seed": 3}, systems=systems, by="field", metrics={"sari": {"metric": "sari"}})
    folder, test = bench.folder / "mine", bench.folder / "test.jsonl"
    evaluate(
        systems, test, metrics=["sari"], by="field", resamples=200, seed=3, meaning_judge="none", output_dir=folder
    )
    assert json.loads((folder / "results.json").read_text()) == from_recipe


def test_results_display_convert_and_save(bench):
    results = evaluate({"<b>x</b>": [""] * 30}, bench.rows, resamples=100)
    value = f"{results['input']['bleu'].value:.1f}"
    for shown in (results._repr_html_(), str(results)):
        assert all(text in shown for text in (value, "30 of 30 outputs are empty", "Brackets are 95% intervals"))
    assert "<b>x" not in results._repr_html_()
    results.save(bench.folder / "saved")
    assert value in (bench.folder / "saved/table.md").read_text()
    assert results.to_pandas().loc["input", "bleu"] == results["input"]["bleu"].value


def test_a_policy_in_memory_is_scored_as_its_folder_is_with_its_record(bench, tiny):
    policy, rows = Policy.load(tiny("gpt2")), bench.rows[:4]
    prompts_seen = []

    def reward(prompts, completions):
        prompts_seen.extend(prompts)
        return words(completions)

    record = policy.codec.provenance
    record.warnings, record.dev_sources = ["Training stopped early."], {digest(rows[1]["source"])}
    results = evaluate(policy, rows, reward=reward, decoding=SHORT, resamples=100)
    assert results.outputs("policy") == evaluate({"a": tiny("gpt2")}, rows, decoding=SHORT, resamples=100).outputs("a")
    assert "policy: Training stopped early." in results.warnings
    assert any("1 of 4 test rows are also in the dev data" in warning for warning in results.warnings)
    assert prompts_seen[0] == f"[[ {rows[0]['source']} ]] = [["


def test_a_policys_folder_is_no_place_for_a_report(bench, tiny):
    Policy.load(tiny("gpt2")).save(bench.folder / "policy")
    kept = shutil.copytree(bench.folder / "policy", bench.folder / "kept")
    with pytest.raises(MorlError, match="needs a folder of its own"):
        evaluate({"fix": fix}, bench.rows, output_dir=bench.folder / "policy")
    assert {file.name for file in (bench.folder / "policy").iterdir()} == {file.name for file in kept.iterdir()}


@pytest.mark.parametrize(
    ("system", "settings", "message"),
    [
        (["one text"], {}, "has 1 outputs, but the test data has 30 rows"),
        (str.upper, {}, "must take a list of sources"),
        (lambda sources: sources[1:], {}, "for 30 it returned"),
        (3, {}, "expected a policy, a path"),
        ([], {}, "expected a policy, a path"),
        (["runs/0/ppo.txt"] * 30, {}, "no file or folder runs/0/ppo.txt"),
        (fix, {"resample": 200}, "Did you mean 'resamples'"),
        (fix, {"resamples": 10**9}, "resamples: .* 100000"),
        (fix, {"samples": 10**9}, "samples: .* 1000"),
        (fix, {"seed": -1}, "seed must be"),
        (fix, {"decoding": SHORT}, "decoding would have no effect"),
        (fix, {"metrics": ["sari"], "model_metrics": True}, "model_metrics would have no effect"),
    ],
)
def test_bad_arguments_are_refused_in_one_line(bench, system, settings, message):
    with pytest.raises(MorlError, match=message):
        evaluate({"a": system}, bench.rows, **settings)
