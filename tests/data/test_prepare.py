"""The data script, on made-up clones that are laid out like the real ones."""

import json
import re
import runpy
from pathlib import Path

import pytest

from morl.data import read, read_ranked

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "scripts/prepare_data.py"))
PAPER = """<doc><title><text>A title</text></title><abstract>
<text>Paper {0} stands. It</text><edit crr="works">work</edit><text>, we find.</text>
<text>\\\\ We say</text><edit crr="{1}"></edit><text>so in {0}.</text></abstract></doc>"""
ARTICLE = """Elementary,Intermediate ,Advanced
"The cat {0}\nsat – here.",The cat {0} was sitting – here.,The cat {0} was reposing – here.
Dogs bark.,Prices rose in May.,Prices climbed in May.
"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    files = {}
    for part, count in {"dev": 20, "test": 4500}.items():
        gaps = ["<*> " * (n < 10) for n in range(count)]
        files[f"SMITH/{part}.src"] = "".join(f"a {part} - set {gap}( {n} ) .\n" for n, gap in enumerate(gaps))
        files[f"SMITH/{part}.tgt"] = "".join(f"It 's {part} {n} .\n" for n in range(count))
        files |= {f"{part}/{part}.{kind}": f"{kind} . \n" for kind in ("src", "ref0", "ref1", "ref2", "ref3")}
    for number, style in enumerate(["negative", "positive"]):
        for side in ("input", "output"):
            files[f"datasets/yelp_clean/gt_{style}_{side}.txt"] = "".join(f"{style} {side} {n}\n" for n in range(500))
        files[f"data/yelp/sentiment.dev.{number}"] = f"it is n't {style} .\n"
    for n in range(80):
        files |= {f"original/P{n}-1-{editor}.xml": PAPER.format(n, word) for editor, word in ["Aa", "Bb"]}
        files[f"Texts-Together-OneCSVperFile/{n}.csv"] = ARTICLE.format(n)
    files["data/itg/1-1/v1.json"] = json.dumps({"nodes": [{"ntype": kind, "content": "word " * 30} for kind in "ph"]})
    for version in ("WEB", "KJV", "BBE", "YLT"):
        for book in ("Genesis", "Luke", "Proverbs", "John", "Acts"):
            for chapter in (2, 10):
                only = "2 Only here.\n" * (version == "KJV")
                files[f"Data/Bibles/{version}/{book}/{book}{chapter}.txt"] = f"1 {version} {book} {chapter} \n{only}"
    folder = tmp_path_factory.mktemp("prepared")
    for name, text in files.items():
        (path := folder / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "cp1252" if name.endswith("1.csv") else "utf-8")
    for name in SCRIPT["SOURCES"]:
        SCRIPT["main"]([name, str(folder / "clone"), "--to", str(folder / "data")])
    return folder / "data"


def test_every_file_that_a_bundled_recipe_reads_is_written(prepared):
    recipes = "".join(path.read_text() for path in (ROOT / "configs").glob("*.yaml"))
    names = set(re.findall(r"(?<![\w/])data/([\w./]+\.jsonl)", recipes))
    assert len(names) > 20
    assert [name for name in names if not (prepared / name).stat().st_size] == []


def test_smith_and_yelp_are_split_into_disjoint_files(prepared):
    sources = [row.source for file in (prepared / "smith").iterdir() for row in read(file)]
    assert len(set(sources)) == len(sources) == 4500 + 3200
    assert read(prepared / "smith/dev.jsonl")[0].as_dict() == {
        "source": "a dev-set (10).",
        "references": ["It's dev 10."],
    }
    parts = [read(prepared / f"yelp/{name}.jsonl") for name in ("train", "dev", "test")]
    assert [len(part) for part in parts] == [400, 100, 500]
    assert len({row.source for part in parts for row in part}) == 1000
    assert read(prepared / "yelp/unpaired.jsonl")[1].source == "it isn't positive."


def test_edits_levels_and_verses_are_aligned(prepared):
    first, second, *_ = read(prepared / "tetra/paragraphs.train.jsonl")
    assert re.fullmatch(r"Paper \d+ stands. It work, we find.", first.source)
    assert [text[:11] for text in second.references] == ["We say a so", "We say b so"]
    assert read(prepared / "tetra/sentences.train.jsonl")[0].references == ("It works, we find.",)
    lists = [row for part in ("train", "dev", "test") for row in read_ranked(prepared / f"onestop/{part}.jsonl")]
    assert len(lists) == 80
    assert all("reposing –" in row.source and " sat –" in row.references[1] for row in lists)
    assert [row.source for row in read({"path": prepared / "bible/dev.jsonl", "columns": {"source": "KJV"}})] == [
        "KJV Acts 2",
        "KJV Acts 10",
    ]


def test_nothing_is_replaced_and_a_wrong_clone_is_named(prepared):
    with pytest.raises(SystemExit, match="exists already"):
        SCRIPT["main"](["jfleg", str(prepared.parent / "clone"), "--to", str(prepared)])
    with pytest.raises(SystemExit, match="chemicaltree/tetra"):
        SCRIPT["main"](["tetra", str(prepared)])
