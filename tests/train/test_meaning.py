import json
import random

import numpy as np
import pytest
import torch
import transformers as hf
from pydantic import ValidationError

import morl
import rewards
from morl.errors import MorlError
from morl.pipeline import stages
from morl.settings.training import Scorer
from morl.train.faults import Faults, drops_detail, edited_sentences, labelled_pairs
from rewards.metrics.faithfulness import DEFAULT_MODEL
from tests import jobs
from tests.tiny import WINDOW, tokenizer

SOURCE = "Old birds may sings 12 songs in the morning, but young birds never does."
TARGET = "Old birds may sing 12 songs in the morning, but young birds never do."
LONGER = " It uses a very good method and finds bad data in the test model."


@pytest.fixture(scope="module")
def entailment(tmp_path_factory):
    words, folder = tokenizer("masked"), tmp_path_factory.mktemp("entailment")
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    shape |= {"vocab_size": len(words), "pad_token_id": 1, "max_position_embeddings": WINDOW, "pooler_hidden_size": 32}
    labels = dict(enumerate(["contradiction", "entailment", "neutral"]))
    config = hf.DebertaV2Config(**shape, relative_attention=True, pos_att_type=["c2p", "p2c"], id2label=labels)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        hf.DebertaV2ForSequenceClassification(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def masked(entailment, tmp_path_factory):
    config, folder = hf.AutoConfig.from_pretrained(entailment), tmp_path_factory.mktemp("masked")
    shape = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        hf.BertForMaskedLM(hf.BertConfig(**{name: getattr(config, name) for name in shape})).save_pretrained(folder)
    tokenizer("masked").save_pretrained(folder)
    return str(folder)


def pairs(count, seed=0, more=""):
    rng = random.Random(seed)
    texts = (rng.choices(["model", "data", "result", "method", "good", "bad", "test"], k=4) for _ in range(count))
    form = "The {} {} VERB a {} {}."
    return [
        {"source": form.format(*t).replace("VERB", "are") + more, "target": form.format(*t).replace("VERB", "is")}
        for t in texts
    ]


def scores(metric, rows, change=lambda text: text):
    return np.array(metric(sources=[r["source"] for r in rows], completions=[change(r["target"]) for r in rows]))


def weights_of(folder):
    return json.loads((folder / "config.json").read_text())["faithfulness"]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("negation", TARGET.replace("never ", "")),
        ("lost_qualifier", TARGET.replace("may ", "")),
        ("lost_word", TARGET.replace("young ", "")),
        ("lost_clause", TARGET.replace(" in the morning", "")),
    ],
)
def test_each_kind_of_fault_harms_what_source_and_reference_share(kind, expected):
    faults = Faults([(SOURCE, TARGET)], random.Random(0))
    assert expected in [" ".join(text.split()) for text in getattr(faults, kind)(SOURCE, TARGET)]


def test_a_plausible_word_is_one_that_the_pair_lacks():
    faults = Faults([], random.Random(0), fill=lambda before, after: ["the", "bird", "Paris", "cats"])
    assert faults.plausible_word("The birds is here.", "The birds are here.") == "The cats are here."


def test_examples_are_repeatable_and_no_text_has_both_labels():
    sentences = edited_sentences([(f"All is well. {SOURCE}", f"All is well. {TARGET}"), ("Same.", "Same."), ("A.", "")])
    assert sentences == [(SOURCE, TARGET)]
    made, again = (labelled_pairs(sentences * 20, Faults(sentences, random.Random(0)), 51) for _ in range(2))
    assert made == again and len(made) == 51
    kept, changed = ({pair.rewrite for pair in made if pair.kept == label} for label in (True, False))
    assert kept == {TARGET, TARGET.replace("sing", "sings"), TARGET.replace("do.", "does.")}
    assert len(changed) > 10 and not changed & {*kept, SOURCE}


def test_the_scorer_learns_and_lets_new_references_pass(entailment, masked):
    settings = {"examples": 400, "epochs": 3, "learning_rate": 3e-3, "freeze_embeddings": False}
    scorer = morl.train_scorer("faithfulness", entailment, pairs(200), masked_model=masked, **settings)
    assert scorer.scores["accuracy"] > 0.6
    report = json.loads((scorer.folder / "held_out.json").read_text())
    assert report["references"] > 40 and report["passed"] >= 0.95
    metric, rows = scorer.metric(), pairs(100, seed=1)
    assert (scores(metric, rows) > 0.5).mean() > 0.85
    assert (scores(metric, rows, lambda text: text.replace(" is ", " is not ")) < 0.5).all()


def test_a_task_that_drops_detail_is_not_held_to_it(entailment, tmp_path):
    assert not drops_detail([(SOURCE, TARGET)])
    rows = jobs.write_rows(tmp_path / "pairs.jsonl", pairs(50, more=LONGER))
    scorers = {"meaning": {"kind": "faithfulness", "model": entailment, "data": rows, "examples": 32, "lora": {}}}
    scorers["meaning"]["masked_model"] = None
    stages.run(jobs.recipe(tmp_path, None, policy={}, scorers=scorers))
    folder = tmp_path / "run/scorers/meaning"
    assert weights_of(folder)["backward"] == weights_of(folder)["lost"] == 0
    metric = rewards.load("faithfulness", model=folder)
    assert scores(metric, pairs(50, more=LONGER)) == pytest.approx(scores(metric, pairs(50)), abs=0.01)
    # So little training cannot tell references from faults. It then refuses references, and does not pass faults.
    assert json.loads((folder / "held_out.json").read_text())["caught"] >= 0.6
    assert "refuses some edits such as theirs" in (folder / "summary.md").read_text()


def test_a_recipe_trains_the_scorer_that_its_gate_names(entailment, tiny, tmp_path):
    rows = jobs.write_rows(tmp_path / "pairs.jsonl", pairs(3))
    scorer = {"kind": "faithfulness", "model": entailment, "data": rows, "examples": 8, "masked_model": None}
    gate = {"metric": "faithfulness", "model": str(tmp_path / "run/scorers/meaning"), "at_least": 0.5, "gate": True}
    sections = {"scorers": {"meaning": scorer}, "ppo": {"steps": 1, "audit": False}, "terms": {"meaning": gate}}
    stages.run(jobs.recipe(tmp_path, tiny("bart"), reward="brevity", **sections))
    assert weights_of(tmp_path / "run/ppo/meaning-1") == weights_of(tmp_path / "run/scorers/meaning")


def test_with_nothing_held_out_the_bias_comes_with_a_warning(entailment, caplog):
    scorer = morl.train_scorer("faithfulness", entailment, pairs(3), examples=8, masked_model=None)
    assert "bias is set on training rows" in caplog.text
    assert (scores(scorer.metric(), pairs(3)) > 0.5).all()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"source": "Same.", "target": "Same."}, "no edits"),
        ({"source": "Das ist nicht gut und zu klein.", "target": "Das ist schlecht."}, "English"),
        ({"source": "No target."}, "target"),
        ({"source": "zq " * 100 + "a", "target": "zq " * 100 + "b"}, "fits the model"),
    ],
)
def test_pairs_that_cannot_teach_are_refused(entailment, row, message):
    with pytest.raises(MorlError, match=message):
        morl.train_scorer("faithfulness", entailment, [row], masked_model=None)


def test_settings(tiny):
    assert Scorer(kind="faithfulness", data="pairs.jsonl").model == DEFAULT_MODEL
    with pytest.raises(ValidationError, match="examples has an effect only with kind: faithfulness"):
        Scorer(kind="classifier", model="any", data="rows.jsonl", examples=10)
    with pytest.raises(MorlError, match="unknown label 'entailment'"):
        morl.train_scorer("faithfulness", tiny("classifier"), pairs(3))
