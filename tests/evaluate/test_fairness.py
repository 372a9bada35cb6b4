"""A comparison scores the right texts, claims no more than they show, and says what went wrong."""

import json
import random
import re
import shutil

import pytest

from morl.errors import MorlError
from morl.evaluate.api import evaluate
from morl.policy.provenance import Provenance, digest
from rewards import Metric
from rewards.errors import Unreadable
from tests import jobs

BLEU = {"bleu": {"metric": "bleu", "against": "references"}}


def scored(bench, system="a"):
    return [json.loads(line)["systems"][system][0]["output"] for line in bench.read("examples.jsonl").splitlines()]


def with_test(bench, **settings):
    return {"data": {"test": {"path": str(bench.folder / "test.jsonl"), **settings}}}


def test_outputs_are_matched_to_their_sources_or_refused(bench):
    rows = [{"source": source.upper(), "output": f"out {row}"} for row, source in enumerate(bench.column("source"))]
    bench.run(
        systems={"a": bench.write("shuffled.jsonl", map(json.dumps, [{"source": "x", "output": ""}, *rows[::-1]]))}
    )
    assert scored(bench) == [row["output"] for row in rows]
    rows[4]["source"] = "of another data set"
    with pytest.raises(MorlError, match=r"has no output for the source .*line 5"):
        bench.run(systems={"a": bench.write("other.jsonl", map(json.dumps, rows))})


def test_sources_are_checked_under_the_test_datas_column_names(bench):
    bench.data({"draft": source} for source in bench.column("source"))
    rows = [row | {"output": row["draft"][::-1]} for row in bench.rows]
    systems, metrics = {"a": bench.write("a.jsonl", map(json.dumps, rows[::-1]))}, {"kept": {"metric": "chrf"}}
    bench.run(with_test(bench, columns={"source": "draft"}), systems=systems, metrics=metrics)
    assert scored(bench) == [row["output"] for row in rows]


def test_plain_lines_that_have_slipped_are_pointed_out(bench, everywhere):
    sources = [" ".join(jobs.sentences(5, seed)) for seed in range(12)]
    bench.data({"source": source, "target": source.upper()} for source in sources)
    bench.run(systems={"a": bench.write("a.txt", sources[1:] + sources[:1])})
    everywhere("Are they in order?")


@pytest.mark.parametrize("selection", [{"every": 4, "limit": 5}, {"where": {"field": "biology"}}, {"part": "test"}])
def test_a_file_with_every_rows_output_is_thinned_as_the_test_data_is(bench, selection):
    bench.run(
        with_test(bench, **selection), systems={"a": bench.write("a.txt", map(str.upper, bench.column("source")))}
    )
    assert len(scored(bench)) < 30
    assert scored(bench) == list(map(str.upper, scored(bench, "input")))


def test_outputs_may_be_in_the_test_datas_encoding(bench):
    (bench.folder / "test.jsonl").write_text('{"source": "café", "target": "thé"}', "cp1252")
    for encoding in ("cp1252", "utf-8"):
        (bench.folder / "a.txt").write_text("déjà", encoding)
        bench.run(with_test(bench, encoding="cp1252"), systems={"a": str(bench.folder / "a.txt")})
        assert scored(bench) == ["déjà"]


@pytest.mark.parametrize("detokenize", [False, True])
def test_tokenised_references_and_plain_outputs_are_treated_alike(bench, everywhere, detokenize):
    bench.data({"source": f"case {n} not be true", "target": f"case {n} is n't true at all ."} for n in range(9))
    tokenised = bench.column("target")
    plain = [f"case {n} isn't true at all." for n in range(9)]
    systems = {"plain": bench.write("plain.txt", plain), "tokenised": bench.write("tokenised.txt", tokenised)}
    table = bench.run(with_test(bench, detokenize=detokenize), systems=systems)["systems"]
    assert [table[name]["bleu"]["value"] for name in systems] == pytest.approx([100, 100])
    everywhere(*["The references are tokenised"] * (not detokenize))


def test_spaces_that_a_system_adds_and_case_that_references_lack_are_named():
    rows = [{"source": f"it be {n}", "target": f"it is {n}, sir."} for n in range(5)]
    results = evaluate({"a": [f"It is {n} , sir ." for n in range(5)]}, rows, resamples=100)
    assert results.outputs("a")[0] == "It is 0 , sir ."
    assert all(words in " ".join(results.warnings) for words in ("outputs are tokenised", "have capitals"))


def test_a_reference_file_is_called_one_and_wins_nothing(bench, everywhere):
    cell = bench.run(systems={"a": bench.write("a.txt", bench.column("target"))})["systems"]["a"]["bleu"]
    assert (cell["verdict"], cell["p_value"]) == (None, None)
    everywhere("a: 30 of 30 outputs are the test data")


def test_the_same_text_ties_whatever_noise_the_metric_has(bench):
    source = "import random\ndef f(completions): return [len(c) + random.random() for c in completions]"
    outputs = [*bench.column("source")[:-1], "other"]
    metrics = {"noisy": {"metric": f"{bench.write('noisy.py', [source])}:f"}}
    bench.run(systems={"a": bench.write("a.txt", outputs)}, metrics=metrics)
    rows = [json.loads(line)["systems"] for line in bench.read("examples.jsonl").splitlines()]
    assert [row["a"][0]["scores"] == row["input"][0]["scores"] for row in rows] == [True] * 29 + [False]


def test_repeating_the_test_rows_adds_no_evidence(bench):
    rows, outputs = bench.rows[:4], [text + " too" for text in bench.column("target")[:4]]
    cells = []
    for times in (1, 10):
        bench.data(rows * times)
        cells.append(bench.run(systems={"a": bench.write("a.txt", outputs * times)})["systems"]["a"]["bleu"])
    for key in ("low", "high", "p_value"):
        assert cells[1][key] == pytest.approx(cells[0][key])


@pytest.fixture
def ratings(bench):
    noise = random.Random(0)
    rows = [
        {"source": "a b", "output": "we " * n, "rating": sign * n + noise.gauss(0, 8), "aspect": aspect}
        for n in range(1, 31)
        for aspect, sign in {"longer": 1, "shorter": -1}.items()
    ]

    def run(times=1, **settings):
        file = bench.write("ratings.jsonl", map(json.dumps, rows * times))
        recipe = bench.recipe({"data": {}}, ratings=file, **settings)
        bench.stage.check(recipe)
        bench.stage.run(recipe)
        return json.loads(bench.read("exhibits.json"))

    return run


def test_more_ratings_of_the_same_outputs_do_not_narrow_an_interval(ratings):
    once, often = (ratings(times)["exhibits"][0]["rows"]["length"][1] for times in (1, 15))
    assert (often["low"], often["high"]) == pytest.approx((once["low"], once["high"]))


def test_ratings_are_broken_down_and_a_metric_that_drops_out_is_named(ratings, capsys):
    found = ratings(by="aspect")
    _, longer, shorter = (table["rows"]["length"][0]["value"] for table in found["exhibits"])
    assert (longer > 0.5, shorter < -0.5) == (True, True)
    assert found["warnings"] == ["The metric bleu is left out of the ratings, which have no references."]
    assert found["warnings"][0] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": "aspekt"}, "no 'aspekt' column"),
        ({"baseline": "input"}, "baseline would have no effect"),
        ({"systems": {"a": __file__}}, "systems would have no effect"),
        ({"samples": 5}, "samples would have no effect"),
        ({"decoding": {"max_new_tokens": 4}}, "decoding would have no effect"),
    ],
)
def test_settings_that_ratings_cannot_use_are_refused(ratings, settings, message):
    with pytest.raises(MorlError, match=message):
        ratings(**settings)


def test_how_training_ended_and_what_was_cut_off_are_told_on_a_rerun_too(bench, tiny, everywhere):
    bench.data(bench.rows[:3])
    outcome = {"steps": 20, "exported_step": 0, "stopped_early": True}
    record = Provenance(outcome=outcome, notes=["Exported step 0."], warnings=["Training stopped early."])
    record.sources, record.dev_sources = {digest("other")}, {digest(bench.rows[1]["source"])}
    record.write(shutil.copytree(tiny("gpt2"), bench.folder / "run/ppo"))
    for _ in range(2):
        ppo = bench.run(systems={"hub": tiny("llama")}, decoding={"max_new_tokens": 1})["provenance"]["ppo"]
        assert (ppo["outcome"], ppo["rows_seen_in_dev"]) == (outcome, [2])
        everywhere(
            "ppo: Training stopped early.",
            "ppo: Exported step 0.",
            "ppo: 3 of 3 outputs reached the token limit",
            "1 of 3 test rows are also in the dev data on which ppo was chosen",
            "hub: MORL did not train this model",
        )


def test_a_reply_that_was_cut_off_is_scored_and_counted(bench, server, everywhere):
    bench.data(bench.rows[:2])
    server.reply = lambda prompt: (200, {"choices": [{"message": {"content": prompt[:8]}, "finish_reason": "length"}]})
    for _ in range(2):
        bench.run(systems={"a": {"url": server.url, "model": "m", "template": "{source}"}})
        assert scored(bench) == ["we got 0", "we got 1"]
        everywhere("a: 2 of 2 outputs reached the token limit")


def test_what_is_left_out_is_told(bench, everywhere):
    mine = bench.write("mine.py", ["def ids(completion_ids): return [len(ids) for ids in completion_ids]"])
    reward = {"tokens": {"metric": f"{mine}:ids"}, "kept": {"metric": "exact_match"}}
    bench.run({"reward": reward, "ppo": {}}, decoding={"max_new_tokens": 4})
    everywhere("ppo is left out", "The metric tokens is left out", "term kept is left out")


def test_losses_are_stated_in_words(bench, everywhere):
    good, bad = ([f"{text} {end}" for text in bench.column("target")] for end in ("so", "so so so so so so"))
    systems = {"good": bench.write("good.txt", good), "bad": bench.write("bad.txt", bad)}
    bench.run(systems=systems, baseline="good", metrics=BLEU)
    everywhere("bad is significantly worse than good on bleu")


def test_a_gap_within_the_spread_of_seeds_is_not_passed_off_as_settled(bench):
    seeds = [[f"{text} so" for text in bench.column("target")], [text[:-9] for text in bench.column("source")]]
    results = evaluate({"a": seeds}, bench.rows, metrics=BLEU, resamples=200, meaning_judge="none")
    assert results["a"]["bleu"].verdict
    assert results.warnings == ["On bleu, the gap between a and input is smaller than the spread over seeds."]


def test_a_metric_that_was_asked_for_and_cannot_read_the_texts_is_an_error(bench):
    def measure(batch):
        raise Unreadable("unknown script")

    with pytest.raises(MorlError, match="unknown script"):
        evaluate({}, bench.rows, metrics={"mine": Metric(measure)})


def test_control_characters_in_names_and_values_are_spelt_out(bench, capsys):
    nasty = "x\x1b[2J\x9b\x07\u202e"
    bench.data(row | {"field": nasty} for row in bench.rows)
    bench.run(systems={nasty: bench.outputs("a", [""] * 30)}, by="field")
    for text in (capsys.readouterr().out, bench.read("table.md"), bench.read("table.tex")):
        assert "x1b" in text
        assert not re.search("[\x1b\x9b\x07\u202e]", text)
