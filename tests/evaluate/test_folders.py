"""An evaluation replaces only an earlier evaluation."""

import json

import pytest

from morl.errors import MorlError
from morl.storage.owned import LEDGER


@pytest.mark.parametrize("name", ["table.tex", "cache/notes.txt"])
def test_a_folder_of_the_users_is_refused_by_the_check(bench, name):
    bench.write(f"run/evaluation/{name}", ["mine"])
    for step in (bench.stage.check, bench.stage.run):
        with pytest.raises(MorlError, match="files that MORL did not write"):
            step(bench.recipe())
    assert bench.read(name) == "mine\n"


def test_a_table_that_the_user_edited_is_kept(bench):
    bench.run()
    bench.write("run/evaluation/table.tex", ["mine"])
    bench.run()
    assert bench.read("table.yours.tex") == "mine\n"


def test_an_input_is_never_replaced(bench):
    bench.run()
    before, file = bench.read("examples.jsonl"), str(bench.output / "examples.jsonl")
    for data in ({"test": file}, {"test": str(bench.folder / "test.jsonl"), "train": file}):
        with pytest.raises(MorlError, match=r"examples\.jsonl is an input of this job"):
            bench.run({"data": data})
    assert bench.read("examples.jsonl") == before


@pytest.mark.parametrize("with_ledger", [True, False])
def test_the_files_of_an_earlier_evaluation_go_and_the_users_stay(bench, with_ledger):
    bench.run()
    bench.write("run/evaluation/notes.txt", ["mine"])
    if not with_ledger:
        (bench.output / LEDGER).unlink()
    rated = bench.write("rated.jsonl", (json.dumps({"source": "a", "output": "a " * n, "rating": n}) for n in (1, 2)))
    bench.stage.run(bench.recipe({"data": {}}, ratings=rated))
    assert {path.name for path in bench.output.glob("[!.]*")} == {"cache", "exhibits.json", "notes.txt"}


def test_a_folder_with_only_an_earlier_releases_cache_is_accepted(bench):
    reply = f"cache/replies/{'0' * 64}.json"
    bench.write(f"run/evaluation/{reply}", ['"paid for"'])
    bench.run()
    assert bench.read(reply) == '"paid for"\n'
