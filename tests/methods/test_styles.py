"""A style in degrees, a style from examples, and the tables that check a metric."""

import json
import math
import re

import pytest
import torch
from scipy import stats

import rewards
from morl.errors import MorlError
from morl.methods import writing
from morl.pipeline import stages as pipeline
from morl.train import heads
from tests import jobs


def rows_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


def ranked(count, seed):
    return [{"ranked": [f"{word} {text}" for word in ("very", "good", "bad")]} for text in jobs.sentences(count, seed)]


def test_the_ranking_loss_sums_over_every_pair_of_each_list():
    found = heads.ranking_losses(
        torch.tensor([[2.0], [1.0], [3.0], [0.5], [0.0]]), [heads.Item([[]] * n, 0) for n in (3, 2)]
    )
    assert float(found["loss"]) == pytest.approx(sum(math.log1p(math.exp(-gap)) for gap in (1, -1, -2, 0.5)))
    assert found["accuracy"] == 2


@pytest.mark.parametrize(("family", "lora"), [("encoder", None), ("encoder", {"rank": 4}), ("gpt2", {"rank": 4})])
def test_a_ranker_learns_an_order_and_is_a_metric(tiny, tmp_path, family, lora):
    train, test = (jobs.write_rows(tmp_path / f"{seed}.jsonl", ranked(40, seed)) for seed in (1, 2))
    scorer = {"kind": "ranker", "model": tiny(family), "data": train, "epochs": 20, "learning_rate": 5e-3, "lora": lora}
    metrics = {"strength": {"metric": "ranker", "model": str(tmp_path / "run/scorers/s")}}
    pipeline.run(
        jobs.recipe(tmp_path, None, policy={}, scorers={"s": scorer}, evaluate={"metrics": metrics, "rankings": test})
    )
    (table,) = json.loads((tmp_path / "run/evaluation/exhibits.json").read_text())["exhibits"]
    assert table["headings"] == ["120 pairs", "120 of like length"]
    assert table["rows"]["strength"][0]["value"] > 0.9
    assert table["rows"]["word count"][0]["value"] == 0.5


def test_a_passage_is_scored_by_its_sentences_and_their_place(tiny, tmp_path):
    scorer = {"kind": "ranker", "model": tiny("encoder"), "data": jobs.write_rows(tmp_path / "r.jsonl", ranked(8, 0))}
    pipeline.run(jobs.recipe(tmp_path, None, policy={}, scorers={"s": scorer | {"learning_rate": 1e-2}}))
    parts, model = ["We test.", "Very good data!", "A bad model?"], tmp_path / "run/scorers/s"
    first, second, third = rewards.load("ranker", model=model)(completions=parts)
    expected = {"all": [(first + second + third) / 3, (first + second) / 2], "opening": [first, first]}
    expected |= {"middle": [second, (first + second) / 2], "ending": [third, second]}
    for place, values in expected.items():
        found = rewards.load("ranker", model=model, sentences=place)(completions=[" ".join(parts), " ".join(parts[:2])])
        assert found == pytest.approx(values, abs=1e-5)


def test_readability_is_the_published_formula():
    (grade,) = rewards.load("readability")(completions=["The cat sat. It was glad."])
    assert grade == pytest.approx(4.71 * 18 / 6 + 0.5 * 6 / 2 - 21.43)


def test_lists_are_written_by_an_endpoint_and_bad_replies_counted(tiny, tmp_path, server):
    def reply(prompt):
        source = prompt.rpartition("Sentence: ")[2]
        if "extremely" in prompt:
            return f"Sure!\n\n{source}" if "data" in source else f'"very very {source}"'
        return (
            source
            if "slightly" in prompt and "model" in source
            else f"{'very' if 'clearly' in prompt else 'a'} {source}"
        )

    server.reply = reply
    texts = jobs.write_rows(tmp_path / "t.jsonl", [{"text": text} for text in ("we test", "good data", "the model")])
    lists = {"model": "any", "url": server.url, "dimension": "emotional"}
    scorers = {"s": {"kind": "ranker", "model": tiny("encoder"), "data": texts, "lists": lists}}
    pipeline.run(jobs.recipe(tmp_path, None, policy={}, scorers=scorers))
    found = [row["ranked"] for row in rows_of(tmp_path / "run/scorers/s/lists.jsonl")]
    assert found[0] == ["very very we test", "very we test", "a we test", "we test"]
    assert list(map(len, found)) == [4, 3, 3]
    assert "Rejected 2 of 9 model-written" in (tmp_path / "run/scorers/s/lists.md").read_text()
    server.reply = lambda prompt: ""
    with pytest.raises(MorlError, match="Rejected 9 of 9"):
        pipeline.run(jobs.recipe(tmp_path, None, policy={}, scorers=scorers, output_dir=tmp_path / "other"))


@pytest.mark.parametrize(
    ("source", "reply", "text"),
    [
        ("It failed.", 'Rewritten sentence: "It sadly failed."', "It sadly failed."),
        ("It failed.", "Sure! Here is a more vivid version:\n\nIt crashed.", "It crashed."),
        ("It failed.", "The result: it failed.", "The result: it failed."),
        ("The sentence: five years.", "The sentence: five long years.", "The sentence: five long years."),
    ],
)
def test_a_heading_that_the_model_adds_is_no_part_of_its_reply(source, reply, text):
    assert writing.bare(reply, source) == text


def test_metrics_are_correlated_with_ratings(morl, tmp_path):
    texts = jobs.sentences(30)
    ratings = [len(text) // 7 + row % 3 for row, text in enumerate(texts)]
    rows = [{"source": "a b", "output": text, "rating": rating} for text, rating in zip(texts, ratings, strict=True)]
    file = jobs.write_rows(tmp_path / "r.jsonl", rows)
    status, out, _ = morl("evaluate", "--ratings", file, "evaluate.metrics.length.metric=length_ratio")
    assert (status, "Correlation with 30 ratings" in out) == (0, True)
    (table,) = json.loads((tmp_path / "runs/comparison/evaluation/exhibits.json").read_text())["exhibits"]
    for cell, test in zip(table["rows"]["length"], (stats.spearmanr, stats.pearsonr), strict=True):
        assert cell["value"] == pytest.approx(test([len(text.split()) for text in texts], ratings).statistic)
        assert 0 < cell["low"] < cell["value"] < cell["high"] <= 1


def test_a_style_is_taken_from_examples(morl, tiny, tmp_path, server):
    server.reply = lambda prompt: "{" * ("good" in prompt) + re.search(r"\{\w+ (.*\})", prompt)[1]
    texts = [f"{a} {b}" for a in ("we", "the", "a", "this") for b in ("test", "data", "model", "result", "method")]
    rows = [{"text": f"{style} {text}", "label": style} for style in ("good", "bad", "very") for text in texts]
    rows += [{"text": text, "label": "good"} for text in ("good", "see https://x.test now", "[removed] by us")]
    styles = {"data": jobs.write_rows(tmp_path / "s.jsonl", rows), "words": [2, 5], "keep": 16, "held_out": ["very"]}
    styles |= {"language_model": tiny("gpt2"), "neutralise": {"model": "any", "url": server.url}}
    made = tmp_path / "run/styles"
    scorers = {
        "lm": {"kind": "language_model", "model": tiny("gpt2"), "data": str(made / "rest.jsonl"), "label": "very"}
    }
    perplexity = {"metric": "perplexity", "models": {"very": str(tmp_path / "run/scorers/lm")}, "model_column": "style"}
    sections = {
        "policy": {"model": tiny("bart"), "template": "{examples} {source}"},
        "data": {"train": str(made / "train.jsonl"), "test": str(made / "test.jsonl")},
        "sft": {"epochs": 80, "learning_rate": 1e-2, "batch_size": 32},
        "evaluate": {"styles": str(made / "marked.jsonl"), "metrics": {"fit": perplexity}, "resamples": 100},
    }
    assert (
        morl("run", jobs.recipe_file(tmp_path, None, styles=styles, scorers=scorers, reward="brevity", **sections))[0]
        == 0
    )

    train, test, marked, rest = (rows_of(made / f"{name}.jsonl") for name in ("train", "test", "marked", "rest"))
    assert ({row["style"] for row in train}, {row["style"] for row in test}) == ({"good", "bad"}, {"very"})
    assert (len(marked), len(rest)) == (48, 12)
    for row in train + test:
        examples = re.findall(r"\[(.*?)\]", row["examples"])
        assert row["target"] == f"{row['style']} {row['source']}" not in examples
        assert [text.split()[0] for text in set(examples)] == [row["style"]] * 3
    metric = rewards.load("perplexity", model=tiny("gpt2"))
    high, low = (metric(completions=[row["text"] for row in some if row["label"] == "bad"]) for some in (marked, rest))
    assert min(high) >= max(low)
    page = (tmp_path / "run/evaluation/report.html").read_text()
    assert all(title in page for title in ("Median perplexity of each style", "model of very", "word pairs that two"))

    (tmp_path / "in.txt").write_text("we test\n")
    for style in ("good", "bad"):
        (tmp_path / "like.txt").write_text("".join(f"{style} {text}\n" for text in texts))
        assert morl("rewrite", "--policy", "run/sft", "--like", "like.txt", "--input", "in.txt")[1].startswith(style)
    assert "names {examples}" in morl("rewrite", "--policy", tiny("bart"), "--like", "like.txt", "--input", "in.txt")[2]
