"""The stage from end to end, on files of outputs."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sacrebleu

from morl.errors import MorlError
from morl.evaluate.statistics import holm
from morl.pipeline import evaluation as evaluate


def half_fixed(bench, every=2):
    return [row["source" if index % every else "target"] for index, row in enumerate(bench.rows)]


def test_scores_are_corpus_scores_and_every_file_is_written(bench, capsys):
    outputs = half_fixed(bench)
    results = bench.run(systems={"half": bench.write("half.txt", outputs)})
    assert (results["version"], results["baseline"], results["rows"]) == (1, "input", 30)
    assert list(results["systems"]) == ["input", "half", "reference"]
    cell = results["systems"]["half"]["bleu"]
    assert cell["value"] == pytest.approx(sacrebleu.corpus_bleu(outputs, [bench.column("target")]).score)
    assert cell["low"] < cell["value"] < cell["high"]
    assert cell["p_value"] < 0.05
    verdicts = [cell["verdict"] for cell in results["systems"]["half"].values()]
    assert verdicts == ["better", "worse", "different"]
    assert results["metrics"]["bleu"]["signature"].startswith("bleu|against:references")

    first = json.loads(bench.read("examples.jsonl").splitlines()[0])
    assert first["systems"]["half"][0]["output"] == outputs[0]
    assert first["systems"]["half"][0]["scores"]["bleu"] == pytest.approx(100)
    printed = capsys.readouterr().out
    for text in (printed, bench.read("table.md"), bench.read("table.tex"), bench.read("report.html")):
        assert f"{cell['value']:.1f}" in text
    assert outputs[0] in printed


def test_identical_systems_give_one_and_the_rest_are_corrected_together(bench):
    path = bench.write("half.txt", half_fixed(bench))
    systems = {"a": path, "b": path, "c": bench.write("third.txt", half_fixed(bench, 3))}
    table = bench.run(systems=systems, baseline="a")["systems"]
    assert table["a"] == table["b"]
    assert {cell["p_value"] for cell in table["b"].values()} == {1.0}
    tested = [cell for name in table if name != "a" for cell in table[name].values() if cell["p_value"] is not None]
    assert [cell["p_value"] for cell in tested] == holm([cell["p_uncorrected"] for cell in tested])


def test_a_lone_reference_is_not_scored_against_itself(bench):
    reference = bench.run()["systems"]["reference"]
    assert [reference["bleu"][key] for key in ("value", "low", "high", "p_value")] == [None] * 4
    assert reference["kept"]["value"] < 100


def test_a_function_that_takes_references_unannounced_never_sees_the_reference_twice(bench):
    source = "def f(completions, **rest): return [c in r for c, r in zip(completions, rest['references'])]"
    table = bench.run(metrics={"mine": {"metric": f"{bench.write('mine.py', [source])}:f"}})["systems"]
    assert (table["input"]["mine"]["value"], table["reference"]["mine"]["value"]) == (0, None)


def test_several_references_take_turns_against_the_others(bench):
    one, two = bench.column("target"), [f"{text} as we show" for text in bench.column("source")]
    bench.data({"source": "a b c", "references": pair} for pair in zip(one, two, strict=True))
    one[1::2], two[1::2] = two[1::2], one[1::2]
    cell = bench.run()["systems"]["reference"]["bleu"]
    assert cell["value"] == pytest.approx(sacrebleu.corpus_bleu(one, [two]).score)
    assert cell["p_value"] is None


def test_data_without_references_and_a_single_blank_row(bench, capsys):
    bench.data([{"source": "only this"}])
    reward = {"reward": {"kept": {"metric": "chrf"}}}
    table = bench.run(reward, metrics={}, systems={"blank": bench.outputs("blank", [""])})["systems"]
    assert list(table) == ["input", "blank"]
    assert list(table["blank"]) == ["kept", "edits", "length", "repetition"]
    assert (table["blank"]["kept"]["low"], table["blank"]["kept"]["p_value"]) == (None, 1.0)
    assert "no reference row" in capsys.readouterr().out


def test_seeds_share_a_row_with_their_spread(bench):
    paths = [bench.write(f"{every}.txt", half_fixed(bench, every)) for every in (2, 3)]
    table = bench.run(systems={"both": paths, "one": paths[0], "two": paths[1]})["systems"]
    one, two = (table[name]["bleu"]["value"] for name in ("one", "two"))
    assert table["both"]["bleu"]["value"] == pytest.approx((one + two) / 2)
    assert table["both"]["bleu"]["spread"] == pytest.approx(abs(one - two) / 2**0.5)
    assert "both (2 seeds)" in bench.read("table.md")


def test_a_breakdown_scores_each_group_alone(bench):
    groups = bench.run(systems={"third": bench.write("third.txt", half_fixed(bench, 3))}, by="field")["by"]["field"]
    assert (groups["biology"]["rows"], groups["law"]["rows"]) == (10, 20)
    assert groups["biology"]["systems"]["third"]["bleu"]["value"] == pytest.approx(100)
    assert groups["law"]["systems"]["third"]["bleu"]["p_value"] == 1.0


def test_reward_terms_are_reported_marked_and_read_as_the_reward_reads_them(bench):
    mine = bench.write("mine.py", ["def ids(completion_ids): return [len(ids) for ids in completion_ids]"])
    reward = {
        "not_a_copy": {"metric": "bleu", "at_most": 80},
        "logged": {"metric": "repetition", "weight": 0},
        "kept": {"metric": "exact_match"},
        "tokens": {"metric": f"{mine}:ids"},
    }
    metrics = bench.run({"reward": reward})["metrics"]
    assert [name for name in metrics if metrics[name]["trained_on"]] == ["not_a_copy"]
    assert metrics["not_a_copy"]["higher_is_better"] is False
    assert metrics["kept"]["signature"].startswith("chrf")
    assert "tokens" not in metrics


def test_a_failing_metric_names_the_row_and_leaves_earlier_results(bench):
    bench.run()
    before = {path.name: path.read_bytes() for path in bench.output.glob("*.*")}
    mine = bench.write(
        "mine.py", ["def f(completions): return [float('nan' if ' 7 ' in c else 1) for c in completions]"]
    )
    with pytest.raises(MorlError, match=r"test.jsonl, line 8: mine cannot score input: returned nan"):
        bench.run(metrics={"mine": {"metric": f"{mine}:f"}})
    assert before == {path.name: path.read_bytes() for path in bench.output.glob("*.*")}


def test_a_prompted_model_is_asked_once(bench):
    asked = []

    class Shouter(BaseHTTPRequestHandler):
        def do_POST(self):
            prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
            asked.append(prompt)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": f"{prompt.upper()}\n"}}]}).encode())

    bench.data(bench.rows[:4])
    with ThreadingHTTPServer(("127.0.0.1", 0), Shouter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        chat = {"url": url, "model": "m", "template": "{field}: {source}", "key_env": "MORL_TEST_NO_KEY"}
        for _ in range(2):
            bench.run(systems={"chat": chat})
        server.shutdown()
    assert len(asked) == 4
    first = json.loads(bench.read("examples.jsonl").splitlines()[0])
    assert first["systems"]["chat"][0]["output"] == f"biology: {first['source']}".upper()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"systems": {"a": "short.txt"}}, "short.txt has 1 outputs, but the test data has 30 rows"),
        ({"systems": {"a": "absent.txt"}}, "evaluate.systems.a: there is no file or folder absent.txt"),
        ({"systems": {"a": ["empty/absent"]}}, "no file or folder empty/absent"),
        ({"systems": {"a": "empty"}}, "empty: cannot open the model in that folder"),
        ({"systems": {"input": "short.txt"}}, "always has a row of that name"),
        ({"systems": {"a": {"url": "http://127.0.0.1/v1", "model": "m", "template": "{feld}"}}}, "column 'feld'"),
        ({"baseline": "imput"}, "Did you mean 'input'"),
        ({"by": "feld"}, "no 'feld' column"),
        ({"plot": ["bleu", "kepd"]}, "Did you mean 'kept'"),
        ({"metrics": {"style": {"metric": "classifier", "model": "x", "label_column": "tone"}}}, "no 'tone' column"),
    ],
)
def test_check_finds_bad_input_and_writes_nothing(bench, monkeypatch, settings, message):
    monkeypatch.chdir(bench.folder)
    bench.write("short.txt", ["one line"])
    (bench.folder / "empty").mkdir()
    with pytest.raises(MorlError, match=message):
        evaluate.check(bench.recipe(**settings))
    assert not bench.output.parent.exists()


def test_check_accepts_what_the_run_has_yet_to_train(bench):
    style = {"metric": "classifier", "model": str(bench.folder / "run/scorers/style"), "label": "formal"}
    sections = {"sft": {}, "ppo": {}, "reward": {"style": style}}
    evaluate.check(bench.recipe(sections, baseline="ppo", systems={"again": str(bench.folder / "run/sft")}))
