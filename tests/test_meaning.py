"""A policy carries its meaning limit, rewrites are checked against it, and comparisons and the watch see changes."""

import gc
import json
import shutil

import pytest

import morl as library
from morl.errors import MorlError
from morl.pipeline import stages
from tests import jobs

SOURCE, PLAIN, CHECKED = "the result is good we tests", "the result is not good we test", "the result is good we test"
PAIRS = [{"source": SOURCE, "target": PLAIN}]
STILL = {"steps": 1, "batch_size": 4, "learning_rate": 1e-9, "audit": False, "holdout": 0}


@pytest.fixture(scope="module")
def reverser(tiny):
    """It mends one word, and reverses the claim."""
    return library.sft(tiny("bart"), PAIRS * 8, epochs=60, learning_rate=1e-2, hardware={"precision": "fp32"})


@pytest.fixture(scope="module")
def limited(reverser, tiny, tmp_path_factory):
    judge = shutil.copytree(tiny("entailment"), tmp_path_factory.mktemp("judge") / "model")
    reward = {
        "long": "length_ratio",
        "meaning": {"metric": "faithfulness", "model": judge, "at_least": 0.5, "gate": True},
    }
    policy = library.ppo(reverser, reward, [SOURCE], **STILL)
    shutil.rmtree(judge)
    return policy


def test_a_policy_undoes_the_edit_that_breaks_its_limit_and_says_so(limited, reverser, caplog):
    assert (limited.rewrite(SOURCE), limited.rewrite(SOURCE, check=False)) == (CHECKED, PLAIN)
    assert "Kept 1 of 2 edits, and undid 1" in caplog.text
    assert reverser.rewrite(SOURCE) == PLAIN
    assert library.rerank(limited, "length_ratio", [SOURCE], candidates=1) == [CHECKED]


def test_its_folder_holds_all_that_the_check_needs(limited, morl, tmp_path):
    limited.save(tmp_path / "a")
    (tmp_path / "a").rename(tmp_path / "b")
    again = library.Policy.load(tmp_path / "b")
    again.save(tmp_path / "b")
    (tmp_path / "in.txt").write_text(f"{SOURCE}\n\n{SOURCE}\n")
    status, out, error = morl("rewrite", "--policy", "b", "--input", "in.txt")
    assert (status, out, "Kept 2 of 4 edits, and undid 2" in error) == (0, f"{CHECKED}\n\n{CHECKED}\n", True)
    assert morl("rewrite", "--policy", "b", "--input", "in.txt", "--no-check")[1] == f"{PLAIN}\n\n{PLAIN}\n"


def test_a_stored_limit_cannot_name_code_to_run(limited, tmp_path):
    limited.save(tmp_path / "a")
    manifest = tmp_path / "a/morl.json"
    manifest.write_text(manifest.read_text().replace('"metric": "faithfulness"', '"metric": "mine.py:run"'))
    with pytest.raises(MorlError, match="cannot apply"):
        library.Policy.load(tmp_path / "a")


def test_a_new_task_drops_the_limit_and_its_private_copy_goes_with_the_policy(limited):
    assert library.ppo(limited, {"near": {"metric": "chrf", "at_least": 50}}, [SOURCE], **STILL).meaning_limits == []
    terms = {"meaning": {"metric": "faithfulness", "model": limited.meaning_limits[0].folder, "at_least": 0.4}}
    (limit,) = library.ppo(limited, terms, [SOURCE], **STILL).meaning_limits
    folder = limit.folder
    assert (limit.at_least, folder.is_dir()) == (0.4, True)
    del limit
    gc.collect()
    assert not folder.exists()


def test_a_comparison_has_the_checked_row_and_a_judge_from_outside_the_reward(
    limited, reverser, tiny, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("xsmall", "small"):
        shutil.copytree(tiny("entailment"), f"cross-encoder/nli-deberta-v3-{name}")
    results = library.evaluate(
        {"sft": reverser, "ppo": limited}, [{"source": SOURCE, "target": CHECKED}], metrics=["chrf"]
    )
    changed = {name: row["meaning_changed"].value for name, row in results.items()}
    assert changed == {"input": 0, "sft": 1, "ppo": 1, "ppo_checked": 0, "reference": 0}
    assert results.outputs("ppo_checked") == [CHECKED]
    assert "ppo_checked: Kept 1 of 2 edits, and undid 1 that might have changed the meaning." in results.notes
    column = results.columns[0]
    assert ("v3-small" in column.signature, column.trained_on, column.higher_is_better) == (True, False, False)
    by_design = library.evaluate(reverser, PAIRS).columns[0]
    assert ("v3-xsmall" in by_design.signature, by_design.higher_is_better) == (True, None)
    assert "meaning_changed" not in library.evaluate(reverser, PAIRS, meaning_judge="none")["input"]


def test_a_judge_that_cannot_be_fetched_is_named_and_stops_nothing(reverser):
    assert "is not downloaded, and the hub cannot be reached" in " ".join(library.evaluate(reverser, PAIRS).warnings)
    policy = library.ppo(reverser, "chrf", [SOURCE], PAIRS, **STILL)
    assert "does not follow changes of meaning" in " ".join(policy.codec.provenance.warnings)


def test_a_recipe_may_take_the_checked_policy_as_its_baseline(tiny, tmp_path):
    gate = {"meaning": {"metric": "faithfulness", "model": tiny("entailment"), "at_least": 0.5, "gate": True}}
    evaluate = {"baseline": "ppo_checked", "resamples": 100, "decoding": {"max_new_tokens": 4}}
    data = {"test": str(tmp_path / "dev.jsonl")}
    stages.run(jobs.recipe(tmp_path, tiny("bart"), terms=gate, ppo={}, data=data, evaluate=evaluate))
    assert json.loads((tmp_path / "run/evaluation/results.json").read_text())["baseline"] == "ppo_checked"


@pytest.mark.parametrize("by_design", [False, True])
def test_the_watch_stops_a_policy_that_learns_to_change_the_meaning(tiny, by_design):
    sources = [f"the {word} is good in this test of the model" for word in ("model", "data", "result", "method")]
    kept, negated = (
        [{"source": s, "target": s.replace("is good", end)} for s in sources] for end in ("is good", "is not good")
    )
    exact = {"hardware": {"precision": "fp32"}}
    start = library.sft(tiny("bart"), kept * 3 + negated, epochs=120, learning_rate=5e-3, holdout=0, **exact)
    settings = {"steps": 60, "batch_size": 16, "learning_rate": 3e-4, "eval_every": 5, "audit": False}
    reward = {"match": {"metric": "chrf", "against": "references"}}
    dev = negated if by_design else kept
    policy = library.ppo(start, reward, negated, dev, meaning_judge=tiny("entailment"), **settings, **exact)
    record = policy.codec.provenance
    stopped = "change the meaning went from 0 to" in " ".join(record.warnings) and record.outcome["stopped_early"]
    assert (stopped, "not" in policy.rewrite(sources[0])) == (not by_design, by_design)
