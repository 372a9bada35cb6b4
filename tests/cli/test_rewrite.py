"""`morl rewrite`, and the files that commands write."""

import json
import subprocess
import sys

import pytest

from morl import data
from morl.data import DataSpec
from morl.policy import Policy
from morl.policy.decoding import Completion
from morl.storage.tables import write_table
from tests import jobs


def test_rewrite_keeps_a_documents_shape(morl, tmp_path, shouter):
    (tmp_path / "paper.txt").write_text(
        "\ufeffWe test.\r\n\r\n  A bad model.\r\nThe data is good. A bad model.  The data is good.\r\n"
    )
    expected = "\ufeffWE TEST.\r\n\r\n  A BAD MODEL.\r\nTHE DATA IS GOOD. A BAD MODEL.  THE DATA IS GOOD.\r\n"
    assert morl("rewrite", "--policy", shouter, "--input", "paper.txt")[:2] == (0, expected)
    assert morl("rewrite", "--policy", shouter, "--input", "paper.txt", "--beams", 2)[1] == expected


def test_rewrite_leaves_what_it_would_garble(morl, tmp_path, shouter):
    long = "The data is " + "very " * 30 + "good."
    (tmp_path / "paper.txt").write_text(f"We test. {long} A bad model.\nWe test 3.\n")
    _, out, err = morl("rewrite", "--policy", shouter, "--input", "paper.txt")
    assert out.startswith(f"WE TEST. {long} A BAD MODEL.\n")
    assert "line 1: 1 sentence(s)" in err
    assert "3" not in out
    out = morl("rewrite", "--policy", shouter, "--input", "paper.txt", "--preserve")[1]
    assert out == f"WE TEST. {long} A BAD MODEL.\nWe test 3.\n"


def test_rewrite_reads_stdin_on_two_processes(shouter):
    done = jobs.morl("rewrite", "--policy", shouter, "--processes", 2, input="We test.\n\nA bad model.\n")
    assert (done.returncode, done.stdout) == (0, "WE TEST.\n\nA BAD MODEL.\n"), done.stderr


def test_rewrite_turns_a_table_into_rows(morl, tmp_path, shouter):
    (tmp_path / "drafts.csv").write_text("id;draft\n007;We test.\n")
    assert (
        morl("rewrite", "--policy", shouter, "--input", "drafts.csv", "--column", "draft", "--output", "out.jsonl")[0]
        == 0
    )
    row = {"source": "We test.", "id": "007", "draft": "We test.", "output": "WE TEST."}
    assert json.loads((tmp_path / "out.jsonl").read_text()) == row


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "parquet"])
def test_rewrite_keeps_every_column_in_the_format_that_is_named(morl, tmp_path, shouter, suffix):
    row = {"source": "Dvořák", "draft": "We test.", "output": "=1+1", "target": 'a,\t"b"\nc', "Ref 1": "-"}
    jobs.write_rows(tmp_path / "in.jsonl", [row])
    words = ["--input", "in.jsonl", "--column", "draft", "--output", f"out.{suffix}"]
    assert "the new column is 'output_2'" in morl("rewrite", "--policy", shouter, *words)[2]
    assert [values for _, values in data.stream_document(DataSpec(path=f"out.{suffix}"))] == [
        row | {"output_2": "WE TEST."}
    ]
    assert (b'"=1+1"' in (tmp_path / f"out.{suffix}").read_bytes()) == ("json" in suffix)


@pytest.mark.parametrize(
    ("codec", "mark", "option"),
    [
        ("utf-8", "\ufeff", "utf-8"),
        ("cp1252", "", "cp1252"),
        ("utf-16-be", "\ufeff", "utf-16"),
        ("utf-16-le", "\ufeff", "utf-16"),
    ],
)
def test_a_document_keeps_its_encoding_and_line_ends(morl, tmp_path, shouter, codec, mark, option):
    text = f"{mark}We test.\r\n\xa0\nA bad model."
    (tmp_path / "in.txt").write_bytes(text.encode(codec))
    assert (
        morl("rewrite", "--policy", shouter, "--input", "in.txt", "--encoding", option, "--output", "out.txt")[0] == 0
    )
    assert (tmp_path / "out.txt").read_bytes() == text.upper().encode(codec)


def test_no_output_replaces_an_input(morl, tmp_path, shouter):
    (tmp_path / "words.txt").write_text("good\n")
    listed = {"listed": {"metric": "mine.py:brevity", "words": "words.txt"}}
    recipe = jobs.recipe_file(tmp_path, str(shouter), terms=listed)
    for name in ("in.jsonl", "pairs.csv", "like.txt"):
        (tmp_path / name).write_text("mine")
    rewrite = ["rewrite", "--policy", shouter, "--input", "in.jsonl"]
    named = [recipe, "train.jsonl", "mine.py", "words.txt", "in.jsonl", shouter / "config.json"]
    for words, inputs in [
        (["score", recipe, "--input", "in.jsonl"], named),
        ([*rewrite, "--candidates", 2, "--reward", recipe], named),
        ([*rewrite, "--to", "formal", "--examples", "pairs.csv"], ["pairs.csv"]),
        ([*rewrite, "--like", "like.txt"], ["like.txt"]),
        (["corpus", "select", "in.jsonl"], ["in.jsonl", shouter / "config.json"]),
    ]:
        for name in inputs:
            link = tmp_path / "link.jsonl"
            for make in (link.symlink_to, link.hardlink_to)[: 1 if words[0] == "corpus" else 2]:
                make(tmp_path / name)
                assert "would be lost" in morl(*words, "--output", link)[2], (words, name)
                link.unlink()
    assert "would be lost" in morl("score", recipe, "--input", "in.jsonl", "--output", "train.jsonl")[2]


def test_redirected_input_and_output_are_checked_too(tmp_path):
    (file := tmp_path / "paper.txt").write_text("We test.\n")
    command = [sys.executable, "-m", "morl", "rewrite", "--policy", "x"]
    with file.open("r+") as stream:
        for more, stdout in [(["--output", file], None), ([], stream)]:
            done = subprocess.run([*command, *more], stdin=stream, stdout=stdout, stderr=subprocess.PIPE, text=True)
            assert "would be lost" in done.stderr


def test_a_replaced_output_keeps_its_mode_and_its_link(tmp_path):
    (private := tmp_path / "private.csv").touch()
    private.chmod(0o640)
    (link := tmp_path / "link.csv").symlink_to(private)

    def rows():
        assert [file.stat().st_mode & 0o777 for file in tmp_path.glob(".*")] == [0o600]
        yield {"output": "@a", "total": -1.5e-7}

    write_table(link, rows())
    assert (link.is_symlink(), private.stat().st_mode & 0o777) == (True, 0o640)
    assert private.read_text().splitlines()[1] == '"\'@a","-1.5e-07"'


def test_stdout_holds_only_results(morl, tmp_path, shouter):
    recipe = jobs.recipe_file(tmp_path, str(shouter), reward="loud")
    loud = "print('loading')\ndef loud(completions):\n    print('scoring')\n    return [0.0] * len(completions)"
    (tmp_path / "mine.py").write_text(loud)
    jobs.write_rows(tmp_path / "in.jsonl", [{"source": "We test.", "output": "a"}])
    words = ["--policy", shouter, "--input", "in.jsonl", "--candidates", 2, "--reward", recipe]
    assert morl("rewrite", *words)[:2] == (0, "WE TEST.\n")
    status, out, _ = morl("score", recipe, "--input", "in.jsonl", "--output", "scores.csv")
    assert (status, "loading" in out, "scoring" in out) == (0, False, False)
    assert data.read("scores.csv")[0].columns == {"output": "a", "total": "0.0", "metrics.mine": "0.0"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        *((f"--{name} 1000000000", f"--{name} must be from") for name in ("beams", "candidates", "processes")),
        *((f"--{name} 1000000000", f"--{name} must be from") for name in ("batch-size", "max-new-tokens")),
        ("--temperature nan", "--temperature must be from"),
        ("--seed 1", "--seed is for sampling"),
        ("--column source", "--column is for a table"),
        ("--no-fluency", "give --candidates"),
        ("--template {source} --form vanilla", "give one"),
        ("--template {source} --delimiter square", "--delimiter needs"),
        ("--like in.txt --examples in.txt", "give one"),
        ("--output out.xlsx", "cannot write .xlsx"),
        ("--output no/out.txt", "in a folder that exists"),
    ],
)
def test_an_option_that_is_absurd_or_would_be_ignored_is_refused(morl, tmp_path, words, message):
    (tmp_path / "in.txt").write_text("We test.\n")
    status, _, err = morl("rewrite", "--policy", "missing", "--input", "in.txt", *words.split())
    assert (status, len(err.splitlines()), message in err) == (1, 1, True), err


def test_a_refusal_comes_before_torch_and_before_any_launch():
    words = ["-X", "importtime", "-m", "morl", "rewrite", "--policy", "x", "--processes", "2", "--seed", "1"]
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert (done.stderr.count("--seed is for"), "torch" in done.stderr) == (1, False)


def test_reading_and_rewriting_show_progress(morl, tmp_path, shouter, monkeypatch):
    monkeypatch.setattr("rewards.progress.DELAY", 0)
    (tmp_path / "in.txt").write_text("We test.\n")
    assert "Rewriting" in morl("rewrite", "--policy", shouter, "--input", "in.txt")[2]
    assert "reading" in morl("rewrite", "--policy", shouter, "--input", "in.txt", "--like", "in.txt")[2]


def test_rewrite_loses_no_text(morl, tmp_path, shouter):
    (tmp_path / "paper.txt").write_text("We test.\n")
    _, out, err = morl("rewrite", "--policy", shouter, "--input", "paper.txt", "--max-new-tokens", 2)
    assert out == "We test.\n"
    assert "line 1: the rewrite reached the token limit" in err
    assert morl("rewrite", "--policy", shouter, "--input", "paper.txt", "--output", "paper.txt")[0] == 1
    assert (tmp_path / "paper.txt").read_text() == "We test.\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "quickstrat"], "Did you mean 'quickstart'"),
        (["run", "recipe.yaml", "ppo.stpes=3"], "Did you mean 'steps'"),
        (["run", "recipe.yaml", "ppo.group_size=3"], "multiple of group_size"),
        (["run", "recipe.yaml", "data.train=trian.jsonl"], "trian.jsonl: no such file"),
        (["run", "recipe.yaml", "reward.mine.metric=blue"], "reward.mine"),
        (["run", "recipe.yaml", "policy.template=Fix this"], "must contain {source}"),
        (["run", "recipe.yaml", "policy.model=./no/such/folder"], "no/such/folder"),
        (["run", "recipe.yaml", "deepspeed.config=missing.json"], "missing.json"),
        (["ppo", "recipe.yaml", "reward.mine.weight=0"], "weight is not 0"),
        (["score", "recipe.yaml", "--input", "train.jsonl"], "no 'output' column"),
        (["score", "recipe.yaml", "--input", "train.jsonl", "--output", "."], "must be a file"),
        (["score", "recipe.yaml", "--input", "train.jsonl", "--output", "train.jsonl"], "would be lost"),
        (["run", "recipe.yaml", "reward.mine.metric=mine.py:singular"], "come as 'sources'"),
        (
            ["run", "recipe.yaml", "self_training={data: dev.jsonl, product: {a: {metric: bleu, at_least: sft}}}"],
            "plain numbers",
        ),
        (["rewrite", "--policy", "x", "--temperature", "0"], "--temperature"),
        (["score", "recipe.yaml", "--input", "train.jsonl", "--output", "a.xlsx"], "cannot be written as .xlsx"),
        (["audit", "recipe.yaml", "--rows", "1000000000"], "from 1 to 100,000"),
        (["evaluate", "recipe.yaml", "--overwrite"], "trains none"),
        (["corpus", "select", "train.jsonl", "--output", "a.csv", "--words", "9", "2"], "the least first"),
    ],
)
def test_bad_input_gets_one_line(morl, tiny, tmp_path, words, message):
    jobs.recipe_file(tmp_path, tiny("bart"), sft={}, ppo={})
    status, _, err = morl(*words, *(["--dry-run"] if "deepspeed" in words[-1] else []))
    assert (status, len(err.splitlines())) == (1, 1)
    assert message in err
    assert not (tmp_path / "run").exists()


def test_a_rewrite_that_loses_a_sentence_is_not_finished(shouter):
    policy = Policy.load(shouter)
    whole, empty = (Completion(list(policy.codec.completion(text)), finished=True) for text in ("A.", ""))
    split = [("a.", " "), ("b.", "")]
    assert policy._joined(split, [whole, whole], {}) == ("A. A.", True)
    assert not policy._joined(split, [whole, empty], {}).finished


def test_an_untrained_model_is_prompted_and_its_candidates_ranked(morl, tiny, tmp_path):
    (tmp_path / "in.txt").write_text("we test\n\na model\n")
    recipe = jobs.recipe_file(tmp_path, tiny("gpt2"), reward="brevity")
    words = [
        "rewrite",
        "--policy",
        tiny("t5"),
        "--from",
        "bad",
        "--to",
        "good",
        "--input",
        "in.txt",
        "--max-new-tokens",
        4,
    ]
    assert morl(*words, "--candidates", 3, "--reward", recipe, "--output", "out.jsonl")[0] == 0
    first, blank, _ = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert blank == {"source": "", "output": ""}
    assert [one["total"] for one in first["candidates"]] == [-len(one["output"]) for one in first["candidates"]]
    assert len(first["candidates"]) == 3
    for more, message in [
        (["--form", "odd"], "--form: Input should be"),
        (["--reward", recipe], "give --candidates"),
        (["--candidates", 3, "--beams", 2], "at least that many"),
    ]:
        assert message in morl(*words, *more)[2]
