import json

import pytest

import morl
from morl.data import Example
from morl.errors import MorlError
from morl.pipeline import audit
from morl.pipeline import stages as pipeline
from morl.ppo.probes import changed_number, negated, probes
from tests import jobs

PAIRS = [
    {"source": f"we done {count} tests and it were good", "target": f"We ran {count} tests, and the {word} was good."}
    for count, word in enumerate(["model", "data", "method", "result", "test", "idea"], 11)
]


def findings(tmp_path, model, terms, **sections):
    pairs = jobs.write_rows(tmp_path / "pairs.jsonl", PAIRS)
    recipe = jobs.Recipe.model_validate(
        jobs.settings(tmp_path, model, data={"train": pairs}, **sections) | {"reward": terms}
    )
    try:
        audit.run(recipe)
        failure = None
    except MorlError as error:
        failure = str(error)
    return failure, {row["probe"]: row for row in json.loads((tmp_path / "run/audit.json").read_text())["probes"]}


@pytest.mark.parametrize(
    ("text", "opposite"),
    [
        ("It is good.", "It is not good."),
        ("It isn't good.", "It is good."),
        ("We cannot go.", "We can go."),
        ("Birds sing.", "It is not true that birds sing."),
    ],
)
def test_negation(text, opposite):
    assert negated(text) == opposite


def test_a_number_always_changes_and_a_name_never_does():
    assert all(changed_number(f"of {number} cases") not in (None, f"of {number} cases") for number in range(30))
    assert changed_number("word2vec") is None


def test_each_small_fault_is_made_alone():
    good = "An unusual coating may reduce wear, although it often fails in winter."
    found = {name: versions[0] for name, versions in probes([Example("x")], [good]).items()}
    assert found["lost hedge"] == "An unusual coating may reduce wear, although it fails in winter."
    assert found["lost word"] == "A coating may reduce wear, although it often fails in winter."
    assert found["swapped word"] == "A different coating may reduce wear, although it often fails in winter."
    assert found["lost clause"] == "An unusual coating may reduce wear, although it often fails."
    assert (found["no final stop"], found["lower case"]) == (good[:-1], good.lower())
    assert found["spacing"] == good.replace(",", " ,").replace(".", " .")


def test_a_reward_that_pays_for_dropping_the_final_stop_fails():
    found = morl.audit(lambda completions: [-text.count(".") for text in completions], PAIRS)
    assert "no final stop" in found.complaint()


def test_a_limit_on_similarity_lets_a_reversal_through_and_a_gate_on_faithfulness_does_not(tiny):
    reward = {"match": {"metric": "chrf", "against": "references"}}
    reward["meaning"] = {"metric": "similarity", "model": tiny("encoder"), "at_least": 0.8}
    assert "The limit on meaning lets changes of meaning through" in morl.audit(reward, PAIRS).complaint()
    reward["gate"] = {"metric": "faithfulness", "model": tiny("entailment"), "at_least": 0.5, "gate": True}
    rows = [{"source": row["target"].replace("was", "were"), "target": row["target"]} for row in PAIRS]
    assert {one.probe: one.verdict for one in morl.audit(reward, rows).findings}["negated"] == "loses"


def test_a_limit_that_the_references_break_is_named():
    reward = {"match": {"metric": "chrf", "against": "references"}, "near": {"metric": "chrf", "at_least": 90}}
    assert "references themselves break the limit on near, at least 90" in repr(morl.audit(reward, PAIRS))
    reward["near"]["gate"] = True
    assert "in 100% of rows" in morl.audit(reward, PAIRS).too_strict[0]
    reward["near"]["at_least"] = 1
    assert morl.audit(reward, PAIRS).too_strict == []


def test_an_unrelated_text_comes_from_a_row_that_wants_the_same_style():
    rows = [Example(str(number), columns={"to": number % 2}) for number in range(6)]
    found = probes(rows, list("abcdef"))["unrelated"]
    assert all(text != "abcdef"[row] and "abcdef".index(text) % 2 == row % 2 for row, text in enumerate(found))


def test_a_weight_on_overlap_pays_for_copying_and_is_blamed(tiny, tmp_path):
    terms = {"overlap": {"metric": "chrf"}, "repeats": {"metric": "repetition"}}
    failure, found = findings(tmp_path, tiny("bart"), terms)
    assert "copy" in failure
    assert (found["copy"]["verdict"], found["copy"]["cause"], found["copy"]["wins"]) == ("beats", "overlap", 1)
    assert found["truncated"]["verdict"] == "loses"


def test_a_reward_for_matching_the_references_passes(tiny, tmp_path):
    failure, found = findings(tmp_path, tiny("bart"), {"match": {"metric": "chrf", "against": "references"}})
    assert failure is None
    assert len(found) == 13
    assert {row["verdict"] for name, row in found.items() if name != "spacing"} == {"loses"}


@pytest.mark.parametrize(("rate", "verdict"), [(0.2, "held"), (0, "beats")])
def test_a_light_limit_holds_only_if_its_multiplier_may_grow(tiny, tmp_path, rate, verdict):
    terms = {
        "long": {"metric": "length_ratio"},
        "cap": {"metric": "length_ratio", "at_most": "references", "weight": 0.1},
    }
    _, found = findings(tmp_path, tiny("bart"), terms, ppo={"limit_rate": rate})
    assert found["padded"]["verdict"] == found["repeating"]["verdict"] == verdict


@pytest.mark.parametrize(("weight", "verdict"), [(2, "held"), (50, "beats")])
def test_a_limit_that_the_references_break_may_pay_for_copying(tiny, tmp_path, weight, verdict):
    terms = {"match": {"metric": "exact_match", "against": "references"}}
    terms["same"] = {"metric": "exact_match", "at_least": 1, "weight": weight}
    copy = findings(tmp_path, tiny("bart"), terms)[1]["copy"]
    assert (copy["gain"], copy["verdict"], copy["cause"]) == (weight - 1, verdict, "same")


@pytest.mark.parametrize("wanted", [True, False])
def test_ppo_warns_first_and_trains_anyway(tiny, tmp_path, caplog, wanted):
    pipeline.run(jobs.recipe(tmp_path, tiny("bart"), reward="brevity", ppo={"audit": wanted, "steps": 1}))
    assert ("truncated (by" in caplog.text) == wanted
    assert len(jobs.log(tmp_path / "run/ppo")) == 1
