"""The manual's examples, and the bundled recipes, run on tiny stand-ins."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from morl.recipe.reading import bundled_folder
from tests import jobs

DOCS = Path(__file__).parents[1] / "docs"
STAND_INS = {
    "facebook/bart-base": "bart",
    "google-t5/t5-small": "t5",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "classifier",
    "distilbert/distilbert-base-uncased": "encoder",
    "FacebookAI/roberta-base": "masked",
    "distilbert/distilgpt2": "gpt2",
    "openai-community/gpt2": "gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
}
PAIRS = [
    {"source": text, "target": f"very {text}", "source_style": one, "target_style": other}
    for text in jobs.sentences(4)
    for one, other in [("draft", "formal"), ("formal", "draft")]
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), flags=re.DOTALL)


def table(path, rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in [rows[0], *(row.values() for row in rows)]))


@pytest.fixture
def files(tiny, tmp_path):
    """What the examples name."""
    for name in ("pairs.csv", "unpaired.csv", "clean.csv"):
        table(tmp_path / name, PAIRS)
    for name in ("draft.txt", "paragraphs.txt"):
        (tmp_path / name).write_text("we test\n")
    table(tmp_path / "ratings.csv", [{"source": "we", "output": "we"[:n], "rating": n} for n in (0, 1, 2)])
    ratings = [{"text": n, "rater": rater, "task": 1, "score": n, "seconds": 600} for rater in "ab" for n in (1, 5)]
    table(tmp_path / "scores.csv", ratings)
    jobs.write_rows(tmp_path / "levels.jsonl", [{"ranked": [row["target"], row["source"]]} for row in PAIRS])
    shutil.copytree(tiny("gpt2"), tmp_path / "runs/mine/sft")
    data = dict.fromkeys(["train", "dev", "test"], "pairs.csv")
    settings = jobs.settings(tmp_path, tiny("bart"), reward="brevity", terms={"same": {"metric": "chrf"}}, data=data)
    return settings | {"sft": {"epochs": 10, "learning_rate": 1e-2}, "evaluate": {"resamples": 100}}


@pytest.mark.parametrize("page", ["methods.md", "styles.md"])
def test_the_commands(morl, tiny, tmp_path, files, page):
    sweep = {"ppo": {"steps": 1, "batch_size": 4, "max_new_tokens": 4}, "sweep": {"seeds": 1}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(files | sweep))
    for line in "".join(blocks(page, "sh")).splitlines():
        if "--like" not in line:  # It needs a trained policy, and tests/stages/test_styles.py has one.
            status, _, error = morl(*shlex.split(line.replace("MODEL", tiny("t5")), comments=True)[1:])
            assert status == 0, f"{line}: {error}"


@pytest.mark.parametrize(
    "example", [*blocks("methods.md", "yaml"), blocks("styles.md", "yaml")[1]], ids=lambda text: text.split(":")[0]
)
def test_the_recipe_sections(morl, tiny, tmp_path, files, example):
    from ruamel.yaml import YAML

    sections = YAML(typ="safe").load(example.replace("distilbert/distilbert-base-uncased", tiny("encoder")))
    merged = files | {name: files.get(name, {}) | section for name, section in sections.items()}
    if "prompt" in sections:
        merged["prompt"] |= {"model": tiny("t5"), "form": "vanilla"}
    if "sweep" in sections:
        merged["ppo"] = {"steps": 1, "batch_size": 4, "max_new_tokens": 4, "audit": False}
    (tmp_path / "recipe.yaml").write_text(json.dumps(merged))
    status, out, error = morl("sweep" if "sweep" in sections else "run", "recipe.yaml")
    assert (status, "test rows" in out) == (0, True), error


@pytest.mark.parametrize(
    ("name", "command", "more"),
    [
        ("sentiment", "run", "ppo.steps=1"),
        ("rerank", "run", "prompt.model={t5} prompt.examples.limit=1 rerank.by=paper"),
        ("low-resource", "sweep --dry-run", "sweep.variants.augmented=null"),
        ("no-pairs", "sweep --dry-run", "sweep.seeds=2"),
    ],
)
def test_the_yelp_recipes(morl, tiny, tmp_path, name, command, more):
    (tmp_path / "data/yelp").mkdir(parents=True)
    words = {"draft": "bad", "formal": "good"} if name == "rerank" else {}
    rows = [{key: words.get(value, value) for key, value in row.items()} for row in PAIRS]
    for split in ("train", "dev", "test", "unpaired"):
        jobs.write_rows(tmp_path / f"data/yelp/{split}.jsonl", rows)
    text = (bundled_folder() / f"{name}.yaml").read_text().replace("${recipe_dir}", str(bundled_folder()))
    text = text.replace("{metric: similarity}", f"{{metric: similarity, model: {tiny('encoder')}}}")
    for model, kind in STAND_INS.items():
        text = text.replace(model, tiny(kind))
    (tmp_path / "recipe.yaml").write_text(
        text.replace("label_column: target_style, output: acc", "label: formal, output: acc")
    )
    status, _, error = morl(*command.split(), "recipe.yaml", *more.format(t5=tiny("t5")).split())
    assert status == 0, error
