import json

import pytest

from morl.data import DataSpec, Example, as_batch, read
from morl.errors import MorlError


@pytest.fixture
def read_row(write):
    def call(row, columns=None, **wanted):
        return read(DataSpec(path=write("a.jsonl", json.dumps(row)), columns=columns or {}), **wanted)[0]

    return call


@pytest.mark.parametrize(
    ("row", "references"),
    [
        ({"target": '["b"]'}, ('["b"]',)),
        ({"references": ["b", "b"]}, ("b", "b")),
        ({"references": '["b", "c"]'}, ("b", "c")),
        ({"references": "[1] b"}, ("[1] b",)),
        ({"references": ["b", "c"], "target": "b"}, ("b", "c")),
        ({"ref10": "d", "Ref 2": "c", "reference_0": "b", "ref3": "", "ref4": None}, ("b", "c", "d")),
    ],
)
def test_references(read_row, row, references):
    assert read_row({"source": "a", **row}) == Example("a", references)


def test_text_is_the_source_only_when_there_is_no_other(read_row):
    assert read_row({"text": "a", "label": 1}) == Example("a", (), {"label": 1})
    assert read_row({"text": "a", "source": "b"}) == Example("b", (), {"text": "a"})


def test_a_mapping_overrules_the_files_own_names(read_row):
    row = {"Draft": "a", "source": "web", "edited": "b", "target": "c", "style": "d", "label": 0, "Year": 1}
    columns = {"source": "draft", "target": "edited", "label": "style"}
    assert read_row(row, columns) == Example("a", ("b",), {"label": "d", "Year": 1})
    assert read_row({"A": "a", "B": "b", "C": "c"}, {"source": "B", "references": ["C", "A"]}) == Example(
        "b", ("c", "a")
    )
    with pytest.raises(MorlError, match=r"no 'edted' column.*Did you mean 'edited'"):
        read_row(row, {"target": "edted"})


def test_needed_columns(read_row):
    row = {"source": "a", "Target Style": "b", "output": "", "topic": None}
    assert read_row(row, needs=["target_style", "output"]).columns == {"target_style": "b", "output": "", "topic": None}
    with pytest.raises(MorlError, match=r"line 1: there is no 'topics' column.*Did you mean 'topic'"):
        read_row(row, needs=["topics"])
    with pytest.raises(MorlError, match="line 1: 'topic' has no value"):
        read_row(row, needs=["topic"])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"source": "a", "targte": "b"}, "no 'target' column.*Did you mean 'targte'"),
        ({"source": "a", "references": []}, "the target is empty"),
        ({"source": " ", "target": "b"}, "the source is empty"),
    ],
)
def test_pairs_need_both_sides(read_row, row, message):
    read_row(row)
    with pytest.raises(MorlError, match=message):
        read_row(row, pairs=True)


def test_as_batch():
    rows = [Example("a", ("b",), {"style": "x"}), Example("c", ("d", "e"))]
    assert as_batch(rows) == {"sources": ["a", "c"], "references": [["b"], ["d", "e"]], "style": ["x", None]}
    assert "references" not in as_batch([*rows, Example("f")])
    assert as_batch([]) == {"sources": []}
