from pathlib import Path

import pytest
from pydantic import ValidationError

from morl.data import DataSpec, read
from morl.errors import MorlError


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"path": "a", "dataset": "b"},
        {"path": "a", "references": "b"},
        {"path": "a", "limit": 0},
        {"path": "a", "encoding": "hex"},
        {"path": "a", "delimiter": "::"},
        {"path": "a", "columns": {"source": ["b", "c"]}},
        {"path": "a", "colums": {}},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValidationError):
        DataSpec.model_validate(settings)


def test_names_and_files():
    assert DataSpec.model_validate("a.csv") == DataSpec(path=Path("a.csv"))
    assert DataSpec(source="a.0", references="a.1").files() == [Path("a.0"), Path("a.1")]
    hub = DataSpec(dataset="org/name", split="test")
    assert (str(hub), hub.files()) == ("org/name (test)", [])


def test_a_limit_stops_before_later_rows(write):
    assert len(read(DataSpec(path=write("a.jsonl", '{"source": "a"}\nbroken'), limit=1))) == 1


def test_every_takes_rows_from_all_through_the_file(write):
    path = write("a.txt", "a\nb\n\nc\nd\ne\n")
    assert [row.source for row in read(DataSpec(path=path, every=2))] == ["a", "c", "e"]
    assert [row.source for row in read(DataSpec(path=path, every=2, limit=2))] == ["a", "c"]


def test_a_fingerprint_follows_content_and_settings_but_not_place(write):
    original = DataSpec(path=write("a.txt", "a\nb\n")).fingerprint()
    assert DataSpec(path=write("moved/b.txt", "a\nb\n")).fingerprint() == original
    assert DataSpec(path="a.txt", limit=1).fingerprint() != original
    assert DataSpec(path=write("a.txt", "a\nc\n")).fingerprint() != original
    with pytest.raises(MorlError, match="no such file"):
        DataSpec(path="gone.txt").fingerprint()


def test_a_fingerprint_is_the_one_that_stored_runs_hold(write):
    spec = DataSpec(source=write("a.src", "a\n"), references=write("a.ref", "b\n"), limit=1, detokenize=True)
    assert spec.fingerprint().startswith("8881d7e5e0326de9")
