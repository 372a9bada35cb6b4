"""Reranking, the low-resource options of SFT, and self-training."""

import json
import math

import pytest

import rewards
from morl.data import Example
from morl.errors import MorlError
from morl.methods import augmentation
from morl.methods.ranking import Rewriter, paper_reward
from morl.pipeline import stages as pipeline
from morl.policy import Policy
from morl.settings.methods import Augment, Rerank
from morl.settings.sections import Decoding
from tests import jobs

PAIRS = [Example(text, ("x",), {"from": "a", "to": "b"}) for text in jobs.sentences(40) if len(text) > 20]


def results(folder):
    return json.loads((folder / "evaluation/results.json").read_text())["systems"]


def test_a_product_ranks_as_a_geometric_mean():
    terms = {"a": lambda completions: [0.5, 0.0], "b": (lambda completions: [4.0, 4.0], 2)}
    assert rewards.Product(terms)(completions=["x", "y"]) == pytest.approx([math.log(8), math.log(16e-12)])


@pytest.mark.parametrize("fluency", [True, False])
def test_the_papers_reward_is_its_three_scores_multiplied(tiny, fluency):
    batch = {"sources": ["we test"] * 2, "completions": ["we test the data", "a model"]}
    reward = paper_reward(Rerank(masked_model=tiny("masked"), language_model=tiny("gpt2"), fluency=fluency))
    totals = reward(**batch, source_style=["bad", "good"], target_style=["good", "bad"])
    good = rewards.load("cloze", model=tiny("masked"), labels=["good", "bad"], label="good")(**batch)
    meaning = rewards.load("bertscore", model=tiny("masked"))(**batch)
    each = rewards.load("log_likelihood", model=tiny("gpt2"))(**batch)
    counts = [len(Policy.load(tiny("gpt2")).codec.plain(text)) for text in batch["completions"]]
    parts = zip([good[0], 1 - good[1]], meaning, each, counts, strict=True)
    assert totals == pytest.approx([math.log(a * b) + fluency * mean * count for a, b, mean, count in parts], abs=1e-4)


@pytest.mark.parametrize("method", ["beam", "sample"])
def test_the_best_candidate_is_kept_and_the_first_is_the_plain_rewrite(tiny, method):
    policy, decoding = Policy.load(tiny("gpt2")), Decoding(method=method, beams=4, max_new_tokens=4)
    rows = [Example("we test"), Example(" "), Example("a model")]
    reward = rewards.Reward({"long": lambda completions: list(map(len, completions))})
    first, blank, last = Rewriter(policy, decoding, reward=reward, count=4).attempt(rows)
    assert blank == (" ", True, [])
    for choice, plain in zip([first, last], policy.attempt(rows[::2], decoding), strict=True):
        outputs = [candidate["output"] for candidate in choice.candidates]
        assert len(set(outputs)) > 1
        assert (outputs[0], choice.text) == (plain.text, max(outputs, key=len))


def test_evaluation_shows_a_trained_policy_beside_its_best_of_k(tiny, tmp_path):
    sections = {"sft": {"epochs": 6, "learning_rate": 1e-2}, "rerank": {"method": "sample", "candidates": 6}}
    sections |= {"data": {"test": str(tmp_path / "dev.jsonl")}, "evaluate": {"decoding": {"method": "sample"}}}
    pipeline.run(jobs.recipe(tmp_path, tiny("llama"), reward="brevity", **sections))
    found = results(tmp_path / "run")
    assert found["reranked"]["mine"]["value"] > found["sft"]["mine"]["value"]


def test_each_operation_adds_seeded_pairs_of_its_own(tiny):
    operations = ["spelling", "insert", "substitute", "swap", "delete", "split", "learner"]
    settings = {"masked_model": tiny("masked"), "probability": 1}
    apart = {name: augmentation.augmented(PAIRS, Augment(operations=[name], **settings), 0) for name in operations}
    together = augmentation.augmented(PAIRS, Augment(operations=operations, **settings), 0)
    assert together == [pair for pairs in apart.values() for pair in pairs]
    assert together != augmentation.augmented(PAIRS, Augment(operations=operations, **settings), 1)
    assert all(len(pairs) > len(PAIRS) / 2 for pairs in apart.values())
    assert all(pair.references == ("x",) and pair not in PAIRS for pair in together)
    originals = [pair.source.split() for pair in PAIRS]
    for pair in apart["insert"]:
        words = pair.source.split()
        assert any(words[:at] + words[at + 1 :] in originals for at in range(len(words)))


def test_back_translation_goes_there_and_back(tiny, tmp_path):
    rows = [{"source": "we test", "target": "good data"}, {"source": "good data", "target": "this method"}]
    train = jobs.write_rows(tmp_path / "a.jsonl", rows)
    pipeline.run(jobs.recipe(tmp_path, tiny("llama"), data={"train": train}, sft={"epochs": 60, "learning_rate": 1e-2}))
    settings = Augment(operations=["back_translation"], probability=1, translators=[str(tmp_path / "run/sft")] * 2)
    assert augmentation.augmented([Example("we test", ("x",))], settings, 0) == [Example("this method", ("x",))]


@pytest.mark.parametrize(
    ("sft", "message"),
    [
        ({"augment": {"operations": ["synonym"], "wordnet": "nowhere"}}, "cannot do synonym.*WordNet"),
        ({"augment": {"operations": ["insert"], "masked_model": "./no/model"}}, "cannot do insert"),
        ({"augment": {"operations": ["back_translation"], "translators": ["./a/b", "./a/c"]}}, "cannot do back_tr"),
        ({"dropout": {"dropuot": 0.1}}, "rates of .* are .*attention_dropout"),
        ({"reward_loss": {"terms": ["mien"]}}, "Did you mean 'mine'"),
    ],
)
def test_what_is_missing_is_named_before_training(tiny, tmp_path, sft, message):
    with pytest.raises(MorlError, match=message):
        pipeline.run(jobs.recipe(tmp_path, tiny("bart"), sft=sft))
    assert not (tmp_path / "run").exists()


def test_a_policy_learns_both_directions_from_a_control_prefix(tiny, tmp_path):
    train = jobs.write_rows(
        tmp_path / "a.jsonl", [{"source": "bad test", "target": "good data", "now": "a", "to": "we"}]
    )
    sft = {"epochs": 60, "learning_rate": 1e-2, "reverse": ["now", "to"]}
    policy = {"model": tiny("llama"), "template": "{to}: {source}"}
    pipeline.run(jobs.recipe(tmp_path, None, data={"train": train}, sft=sft, policy=policy))
    rows = [Example("bad test", columns={"to": "we"}), Example("good data", columns={"to": "a"})]
    assert Policy.load(tmp_path / "run/sft").rewrite(rows) == ["good data", "bad test"]


def test_dropout_smoothing_noise_and_augmentation_reach_training(tiny, tmp_path):
    def rows(name, **sft):
        pipeline.run(jobs.recipe(tmp_path, tiny("llama"), sft={"epochs": 1} | sft, output_dir=tmp_path / name))
        return jobs.log(tmp_path / name / "sft")

    plain = rows("plain")
    assert rows("dropout", dropout={"attention_dropout": 0.5})[0]["loss"] != plain[0]["loss"]
    assert rows("smooth", label_smoothing=0.5)[0]["grad_norm"] < 0.7 * plain[0]["grad_norm"]
    assert len(rows("noise", noise_data=str(tmp_path / "dev.jsonl"))) == len(plain) + 1
    assert len(rows("more", augment={"operations": ["swap"], "probability": 1})) > len(plain)


def test_the_reward_in_the_loss_has_a_gradient(tiny, tmp_path):
    """The pairs are as often long as short, so only the reward can tip the policy."""
    rows = [{"source": "we", "references": ["a", "the model is very good"]}] * 8
    data, shares = {"train": jobs.write_rows(tmp_path / "a.jsonl", rows)}, {}
    for name, loss in {"plain": None, "rewarded": {"weight": 0.5}}.items():
        sft = {"epochs": 60, "learning_rate": 5e-3, "reward_loss": loss}
        pipeline.run(
            jobs.recipe(tmp_path, tiny("llama"), reward="one_word", data=data, sft=sft, output_dir=tmp_path / name)
        )
        (found,) = Policy.load(tmp_path / name / "sft").candidates([Example("we")], Decoding(method="sample"), 200)
        shares[name] = sum(len(one.text.split()) == 1 for one in found) / 200
    assert shares["rewarded"] > shares["plain"] + 0.15


def test_self_training_keeps_the_best_pairs_in_each_round_and_ppo_follows(tiny, tmp_path):
    rows = [{"source": text, "kind": number % 2} for number, text in enumerate(jobs.sentences(20, 7))]
    rounds = {"data": jobs.write_rows(tmp_path / "u.jsonl", rows), "keep": 6, "rounds": 2, "balance": "kind"}
    rounds["product"] = {"overlap": {"metric": "chrf"}, "length": {"metric": "length_ratio"}}
    sections = {"sft": {"epochs": 15, "learning_rate": 1e-2}, "self_training": rounds, "ppo": {"steps": 1}}
    recipe = jobs.recipe(tmp_path, tiny("llama"), data={"test": str(tmp_path / "dev.jsonl")}, **sections)
    pipeline.run(recipe)
    for number, teacher in [(1, "sft"), (2, "self_training/round-1")]:
        kept = list(map(json.loads, (recipe.round_folder(number) / "pairs.jsonl").read_text().splitlines()))
        sources = [row["source"] for row in rows]
        written = Policy.load(tmp_path / "run" / teacher).attempt([Example(source) for source in sources])
        batch = {"sources": sources, "completions": [one.text for one in written]}
        products = [
            a * b for a, b in zip(rewards.load("chrf")(**batch), rewards.load("length_ratio")(**batch), strict=True)
        ]
        for kind in (0, 1):
            best = sorted(p for p, one in list(zip(products, written, strict=True))[kind::2] if one.finished)[-3:]
            assert sorted(math.exp(row["total"]) for row in kept if row["kind"] == kind) == pytest.approx(
                best, abs=1e-6
            )
    assert list(results(tmp_path / "run")) == ["input", "sft", "self_trained", "ppo", "reference"]
    before = (tmp_path / "run/ppo/model.safetensors").stat().st_mtime_ns
    pipeline.run(recipe)
    assert (tmp_path / "run/ppo/model.safetensors").stat().st_mtime_ns == before
