"""Text formats: as people save them, with exact text, and with errors that say where and why."""

import csv
import io
import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from morl.data import DataSpec, Example, read, read_outputs, stream
from morl.data.text import MAX_ROW_CHARACTERS
from morl.errors import MorlError

CLEAN = [Example("NA", ("One, two.",), {"label": "x"}), Example("007", ("1e5",), {"label": "y"})]
CSV = 'source,target,label\nNA,"One, two.",x\n007,1e5,y\n'
TSV = "source\ttarget\tlabel\nNA\tOne, two.\tx\n007\t1e5\ty\n"
ROWS = [{"source": e.source, "target": e.references[0], **e.columns} for e in CLEAN]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)

SAVED = {
    "clean.csv": CSV,
    "upper.CSV": CSV,
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": TSV.replace("\t", ";"),
    "sep_line.csv": "sep=|\n" + TSV.replace("\t", "|"),
    "tabs.csv": TSV,
    "header.csv": CSV.replace("source,target,label", " Source ,TARGET, Label"),
    "spaces.csv": 'source, target, label\nNA, "One, two.", x\n007, 1e5, y\n',
    "label_spaces.csv": CSV.replace(",x", ", x "),
    "empty_rows.csv": "\n" + CSV.replace("\n", "\n,,\n  \n"),
    "title.csv": "My pairs,,\nExported:,today\n\n" + CSV,
    "trailing.csv": CSV.replace("\n", ",\n"),
    "trailing_in_rows.csv": CSV.replace("x\n", "x,\n").replace("y\n", "y,\n"),
    "index.csv": ',source,target,label\n0,NA,"One, two.",x\n1,007,1e5,y\n',
    "joined.csv": CSV.replace("007", "\ufeffsource,target,label\n007"),
    "clean.tsv": TSV,
    "commas.tsv": CSV,
    "quote_all.tsv": '"source"\t"target"\t"label"\n"NA"\t"One, two."\t"x"\n"007"\t"1e5"\t"y"\n',
    "clean.jsonl": JSONL,
    "windows.JSONL": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "keys.jsonl": JSONL.replace("source", "Source").replace("label", "LABEL "),
    "array.jsonl": json.dumps(ROWS),
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "clean.json": json.dumps(ROWS, indent=2),
    "lines.json": JSONL,
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_rows(write, name):
    assert read(write(name, SAVED[name]), pairs=True) == CLEAN


FAULTY = [
    ("a.csv", "", "a.csv: has no rows"),
    ("a.csv", "source,target\n", "a.csv: has no rows"),
    ("a.json", "[]", "a.json: has no rows"),
    ("a.txt", "\n \n", "a.txt: has no rows"),
    ("a.csv", "sorce;target\na;b\n", "line 1: there is no 'source' column.*Did you mean 'sorce'"),
    ("a.csv", "draft,edited\na,b\ntext,Text.\nc,d\n", "line 1: there is no 'source' column"),
    ("a.csv", "source,source\na,b\n", "line 1: two columns have the same name"),
    ("a.csv", "Source,SOURCE\na,b\n", "line 1: 'source' could be any of"),
    ("a.csv", 'source,target\n"a\nb",c\nd,e, f\n', "a.csv, line 4: its 3 cell"),
    ("a.csv", "source,target\na,b, c\n", "line 2: its 3 cell"),
    ("a.csv", "source,target\na\nb,c\n", "line 2: its 1 cell"),
    ("a.csv", 'source,target\na,b\n"c,d\ne,f\n', "line 3: a cell opens with a double quote"),
    ("a.csv", 'source,target\n"Hi" he said,b\n', "line 2: .*quoted: false"),
    ("a.csv", "source,references\na,['b' 'c']\n", "line 2: 'references' looks like a list"),
    ("a.csv", "source\na\ncafé\n".encode("cp1252"), "line 3: is not utf-8.*`encoding`"),
    ("a.tsv", 'source\ttarget\n"a, b"\tc\nd\t"e, f"\n', "Set `quoted: true`"),
    ("a.txt", b"a\n" * 20_000 + b"\xff", "line 20001: is not utf-8"),
    ("a.txt", "ab\n".encode("utf-16-le"), "line 1: has a NUL byte.*`encoding`"),
    ("a.txt", TSV, "line 1: looks like a table"),
    ("a.txt", JSONL, "line 1: looks like a table or JSON"),
    ("a.jsonl", JSONL + '{"source": "a",}\n', "a.jsonl, line 3: is not valid JSON"),
    ("a.jsonl", JSONL + '"a"\n', "line 3: a row must be a JSON object"),
    ("a.jsonl", '{"source": "a", "source": "b"}', "line 1: .*'source' appears twice"),
    ("a.jsonl", '{"source": 7}', "line 1: 'source' must be text, but is int 7"),
    ("a.jsonl", '{"source": null}', "line 1: 'source' must be text, but is null"),
    ("a.jsonl", '{"source": "a", "references": [["b"]]}', "'references' must be text"),
    ("a.jsonl", r'{"source": "\ud83d"}', "half of a .* surrogate pair"),
    ("a.json", '[\n{"source": "a"}\n{"source": "b"}]', "a.json, line 3: is not valid JSON"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.xlsx", b"PK\3\4", "Save the sheet as CSV"),
]


@pytest.mark.parametrize(("name", "content", "message"), FAULTY, ids=[case[2] for case in FAULTY])
def test_a_fault_is_named_with_its_file_and_line(write, name, content, message):
    with pytest.raises(MorlError, match=message) as caught:
        read(write(name, content))
    assert "\n" not in str(caught.value)


def test_a_missing_file_suggests_its_neighbour(write):
    write("train.csv", CSV)
    with pytest.raises(MorlError, match=r"trian\.csv: no such file\. Did you mean 'train\.csv'"):
        read("trian.csv")


def test_options_settle_what_a_file_leaves_open(write):
    assert read(DataSpec(path=write("a.txt", TSV.encode("utf-16")), encoding="utf-16", delimiter="tab")) == CLEAN
    assert read(DataSpec(path=write("b.txt", JSONL), format="jsonl")) == CLEAN
    assert read(DataSpec(path="b.txt", format="lines"))[0].source == json.dumps(ROWS[0])
    write("c.tsv", 'source\ttarget\n"a, b"\t"c, d"\n')
    assert [read(DataSpec(path="c.tsv", quoted=q))[0].source for q in (True, False)] == ["a, b", '"a, b"']


def test_quotes_in_a_tsv_are_text_unless_a_csv_writer_put_them_there(write):
    raw = write("raw.tsv", 'source\ttarget\n"Hi\t"Hi," I said.\nBye."\t"Bye."\n')
    assert read(raw) == [Example('"Hi', ('"Hi," I said.',)), Example('Bye."', ('"Bye."',))]
    assert read(write("b.tsv", 'source\ttarget\n"a ""b"""\tc\n')) == [Example('a "b"', ("c",))]
    assert read(write("c.tsv", 'source\ttarget\na\t"b\nc\nd"\n')) == [Example("a", ("b\nc\nd",))]


def test_only_line_endings_end_a_line(write):
    rows = read(write("a.txt", " a\u2028b\x0c\x85c \r\n\nnull\n"))
    assert [(r.source, r.origin) for r in rows] == [(" a\u2028b\x0c\x85c ", "a.txt, line 1"), ("null", "a.txt, line 3")]


TEXT = st.lists(st.sampled_from(["NA", "null", "007", "1e5", "é😀", *"\"',;|\t\r\n\u2028\\ #{["]), max_size=6)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(pairs=st.lists(st.tuples(*[TEXT.map("".join).filter(str.strip)] * 2), min_size=1, max_size=4))
def test_text_arrives_exactly_as_written(tmp_path_factory, pairs):
    rows = [{"source": source, "target": target} for source, target in pairs]
    files = {"a.json": json.dumps(rows), "a.jsonl": "\n".join(json.dumps(r, ensure_ascii=False) for r in rows)}
    for index, delimiter in enumerate(",;\t"):
        table = io.StringIO()
        csv.writer(table, delimiter=delimiter).writerows([("source", "target"), *pairs])
        files[f"{index}.csv"] = table.getvalue()
    if not any(mark in text for pair in pairs for text in pair for mark in "\t\r\n"):
        files["a.tsv"] = "source\ttarget\n" + "".join(f"{s}\t{t}\n" for s, t in pairs)
    for name, content in files.items():
        path = tmp_path_factory.getbasetemp() / name
        path.write_bytes(content.encode())
        assert read(path) == [Example(source, (target,)) for source, target in pairs], name


def test_parallel_files(write):
    spec = DataSpec(source=write("d.0", "a\n\nb\n"), references=[write("d.1", "c\n\nd"), write("d.2", "e\n\n\n")])
    assert read(spec, pairs=True) == [Example("a", ("c", "e")), Example("b", ("d",))]
    assert len(read(DataSpec(source="d.0", references=write("d.3", "c\n\nd\n\n\n")))) == 2
    with pytest.raises(MorlError, match=r"same number of lines, but d\.0 has 3, d\.4 has 2"):
        next(stream(DataSpec(source="d.0", references=write("d.4", "c\nd\n"), limit=1)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "a\n\nNA\n"),
        ("a.csv", "Output\na\n\nNA\n"),
        ("a.csv", "source,output\nx,a\ny,\n,\nz,NA\n"),
        ("a.jsonl", '{"output": "a"}\n{"output": ""}\n\n{"output": "NA", "references": 4}\n'),
    ],
)
def test_empty_outputs_keep_their_place(write, name, content):
    assert read_outputs(write(name, content)) == ["a", "", "NA"]


def test_a_long_row_is_read_and_an_endless_one_refused(write):
    assert len(read(write("a.csv", "source\n" + "a" * 500_000))[0].source) == 500_000
    with pytest.raises(MorlError, match="line 2: is over 10,000,000 characters"):
        read(write("a.txt", "a\n" + "b" * (MAX_ROW_CHARACTERS + 1)))


@pytest.mark.parametrize(
    ("name", "head", "row"), [("a.csv", "source\n", "{}\n"), ("a.jsonl", "", '{{"source": "{}"}}\n')]
)
def test_streaming_holds_no_rows(write, name, head, row):
    write(name, head + row.format("a" * 1000) * 3000)
    tracemalloc.start()
    count = sum(1 for _ in stream(name))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 3000
    assert peak < 500_000


def test_the_package_is_light_to_import():
    code = "import sys, morl.data; assert not {'torch', 'pyarrow', 'datasets'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
