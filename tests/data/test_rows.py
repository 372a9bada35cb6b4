import json
import logging

import pytest

from morl.data import DataSpec, Example, read, read_outputs, split
from morl.errors import MorlError
from morl.recipe.reading import dump_recipe, load_recipe

ROWS = [{"source": "a", "target": "b", "year": 2020}, {"source": "c", "target": "d", "year": 2021}]
EXAMPLES = [Example("a", ("b",), {"year": 2020}), Example("c", ("d",), {"year": 2021})]
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}
TEXTS = ["The results were good on the whole.", "lol that was so bad, honestly"]


def test_rows_in_memory_are_read_like_a_file():
    for rows in (ROWS, iter(ROWS), COLUMNS, EXAMPLES):
        spec = DataSpec.model_validate(rows)
        assert read(spec, pairs=True, needs=["year"]) == read(spec) == EXAMPLES
        assert (spec.files(), read(spec)[1].origin) == ([], "row 2")
    assert read(["a", "b"]) == [Example("a"), Example("b")]
    assert read_outputs(["a", ""]) == ["a", ""]
    assert read(DataSpec(rows=[{"draft": "a"}], columns={"source": "draft"})) == [Example("a")]
    assert DataSpec(rows=ROWS).fingerprint() == DataSpec(rows=COLUMNS).fingerprint()
    assert DataSpec(rows=ROWS).fingerprint() != DataSpec(rows=ROWS[:1]).fingerprint()


def test_a_dataset_and_a_data_frame():
    import datasets

    table = datasets.Dataset.from_dict({"text": ["a", "b"], "references": [["c"], ["d", "e"]], "label": [1, 0]})
    table = table.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    assert read(table) == [Example("a", ("c",), {"label": "yes"}), Example("b", ("d", "e"), {"label": "no"})]
    assert read(table["text"]) == [Example("a"), Example("b")]
    assert read(table.to_pandas().assign(note=[None, 0.5]))[0] == Example("a", ("c",), {"label": 1, "note": None})
    with pytest.raises(MorlError, match="choose one split"):
        read(datasets.DatasetDict(train=table))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "has no rows"),
        ([("a", "b")], "row 1 must be a text or a dict"),
        ([Example("a")], "row 1: the target is empty"),
        ({"source": ["a"], "target": []}, "differ in length"),
        ({"source": "a", "target": "b"}, "list of dicts"),
        ([__file__], "names of files"),
        (None, "must be a path"),
    ],
)
def test_bad_rows_are_refused(rows, message):
    with pytest.raises(MorlError, match=message):
        read(rows, pairs=True)


def test_a_list_in_a_recipe_is_not_taken_for_texts():
    with pytest.raises(MorlError, match=r"data\.train: must be one path"):
        load_recipe(None, ["data.train=[a.csv, b.csv]"])


@pytest.mark.parametrize("texts", [True, False])
@pytest.mark.parametrize("names", [["wikipedia", "reddit"], ["New York Times"] * 2, ["https://a.org/1", None]])
def test_a_source_column_that_says_where_a_text_is_from_is_not_read(texts, names):
    rows = [{"text": text, "label": 1, "source": name} for text, name in zip(TEXTS, names, strict=True)]
    assert [row.source for row in read(rows, texts=texts)] == TEXTS


def test_two_columns_of_texts_are_refused_where_texts_are_wanted():
    rows = {"source": TEXTS, "text": TEXTS[::-1]}
    with pytest.raises(MorlError, match="either could be meant"):
        read(rows, texts=True)
    assert read(rows)[0].source == TEXTS[0]
    assert read(DataSpec(rows=rows, columns={"source": "text"}), texts=True)[0].source == TEXTS[1]


def test_empty_texts_are_skipped_and_counted(write, caplog):
    spec = DataSpec(path=write("a.csv", "formal,informal\na,b\n,c\n ,d\n"), columns={"source": "formal"})
    with caplog.at_level(logging.WARNING, "morl"):
        assert [row.source for row in read(spec, texts=True)] == ["a"]
    assert "skipped 2 empty" in caplog.text


def test_a_split_is_seeded_and_keeps_a_source_together(write):
    rows = [{"source": text, "target": "x"} for n in range(50) for text in (f"text {n}", f" Text  {n}")]
    parts = split(rows, dev=0.2, test=10, seed=1)
    assert [len(part) for part in parts] == [70, 20, 10]
    assert sum(len({row.source.split()[1] for row in part}) for part in parts) == 50
    assert split(rows, dev=0.2, test=10, seed=2) != parts
    assert split(rows[::-1], dev=0, test=10, seed=1)[2] == parts[2][::-1]
    path = write("a.jsonl", "\n".join(map(json.dumps, rows)))
    specs = DataSpec(path=path, parts={"dev": 0.2, "test": 10, "seed": 1}).by_part()
    assert tuple(map(read, specs.values())) == parts
    recipe = load_recipe(
        None, [f"data.all={path}", "data.all.parts={dev: 0.2, test: 10, seed: 1}", "data.train.limit=5"]
    )
    assert (read(recipe.data.train), read(recipe.data.test)) == (parts[0][:5], parts[2])
    assert read(specs["train"].model_copy(update={"limit": 5})) == parts[0][:5]
    for sizes, message in [({"dev": 100}, "nothing to train on"), ({"test": 1.5}, "a share under 1")]:
        with pytest.raises(MorlError, match=message):
            split(rows, **sizes)


def test_a_split_takes_ones_own_column_names(write):
    rows = [{"Draft": f"a {number}", "Edited": "b"} for number in range(10)]
    for given in (rows, write("own.jsonl", "\n".join(map(json.dumps, rows)))):
        (row,) = split(given, columns={"source": "Draft", "target": "Edited"})[2]
        assert (row.source[0], row.references) == ("a", ("b",))


def test_where_filters_by_a_column(write):
    path = write("a.csv", "source,Year,kind\na,2020,x\nb,2021,y\nc,2021,x\n")
    assert [row.source for row in read({"path": path, "where": {"year": 2021, "kind": ["x", "z"]}})] == ["c"]
    with pytest.raises(MorlError, match=r"no 'knid' column.*Did you mean 'kind'"):
        read({"path": path, "where": {"knid": "x"}})
    with pytest.raises(MorlError, match=r"no row matches.*'x', 'y'"):
        read({"path": path, "where": {"kind": "z"}})
    recipe = load_recipe(None, [f"data.dev={{path: {path}, where: {{year: [2021]}}, part: dev, parts: {{dev: 1}}}}"])
    assert load_recipe(write("r.yaml", dump_recipe(recipe))) == recipe


def test_references_take_a_glob(write):
    for name in ("src", "ref10", "ref2"):
        write(f"dev.{name}", name)
    assert read({"source": "dev.src", "references": "dev.*"}) == [Example("src", ("ref2", "ref10"))]


@pytest.mark.parametrize(
    "settings",
    [
        {"path": "a.json", "delimiter": ";"},
        {"path": "a.txt", "quoted": True},
        {"path": "a.parquet", "encoding": "cp1252"},
        {"source": "a.txt", "split": "test"},
        {"rows": ["a"], "format": "csv"},
        {"path": "a.txt", "parts": {"dev": 0.2}},
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(settings):
    with pytest.raises(MorlError, match=f"`{list(settings)[1]}`"):
        read(settings)
