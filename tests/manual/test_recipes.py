"""The manual's recipes, and the bundled ones, run on tiny stand-ins."""

import json
import shutil

import pytest
from ruamel.yaml import YAML

from morl.data.bundled import bundled_folder
from tests import jobs
from tests.manual.reader import PAIRS, ROOT, SHORT, blocks, furnish, stand_in, table

SECTIONS = [*blocks(ROOT / "docs/methods.md", "yaml"), blocks(ROOT / "docs/styles.md", "yaml")[1]]


@pytest.mark.parametrize("example", SECTIONS, ids=lambda text: text.split(":")[0])
def test_the_recipe_sections(morl, tiny, tmp_path, example):
    files, sections = furnish(tiny, tmp_path), YAML(typ="safe").load(example)
    merged = files | {name: files.get(name, {}) | section for name, section in sections.items()}
    if "prompt" in sections:
        merged["prompt"] |= {"model": tiny("t5"), "form": "vanilla"}
    if "sweep" in sections:
        merged["ppo"] = {"steps": 1, "batch_size": 4, "max_new_tokens": 4, "audit": False}
    (tmp_path / "recipe.yaml").write_text(json.dumps(merged))
    status, out, error = morl("sweep" if "sweep" in sections else "run", "recipe.yaml")
    assert (status, "test rows" in out) == (0, True), error


def test_the_first_recipe(morl, tiny, tmp_path):
    furnish(tiny, tmp_path)
    shutil.copy(bundled_folder() / "starter/my_rewards.py", tmp_path)
    shutil.rmtree(tmp_path / "runs/mine")
    (tmp_path / "recipe.yaml").write_text(blocks(ROOT / "docs/recipe.md", "yaml")[0])
    table(tmp_path / "pairs.csv", [{"source": f"we test {n}", "target": "we test"} for n in range(40)])
    status, _, error = morl("run", "recipe.yaml", *SHORT)
    assert (status, (tmp_path / "runs/mine/evaluation/report.html").exists()) == (0, True), error


@pytest.mark.parametrize(
    ("name", "command", "more"),
    [
        ("academic", "run", SHORT),
        ("doolittle-smith", "ablate --dry-run", []),
        ("doolittle-sample", "run --dry-run", []),
        ("sentiment", "run", SHORT),
        ("editing", "run", SHORT),
        (
            "readable",
            "run",
            [*SHORT, "scorers.meaning.masked_model=FacebookAI/roberta-base", "scorers.meaning.examples=16"],
        ),
        ("rerank", "run", ["prompt.model=MODEL", "prompt.examples=null"]),
        ("low-resource", "sweep --dry-run", ["sweep.variants.augmented=null"]),
        ("no-pairs", "sweep --dry-run", ["sweep.seeds=2", "prompt.model=MODEL"]),
    ],
)
def test_the_bundled_recipes(morl, tiny, tmp_path, name, command, more):
    stand_in(tiny, tmp_path)
    labelled = [{"text": row["source"], "label": label} for row in PAIRS for label in ("draft", "formal")]
    ranked = [{"ranked": [row["target"], row["source"]]} for row in PAIRS]
    for word in (bundled_folder() / f"{name}.yaml").read_text().split():
        if word.startswith("data/") and (path := tmp_path / word.rstrip(",}")).suffix == ".jsonl":
            path.parent.mkdir(parents=True, exist_ok=True)
            lists = path.parent.name == "onestop" and "pairs" not in path.name
            jobs.write_rows(path, labelled if "style" in path.name else ranked if lists else PAIRS)
    status, out, error = morl(*command.split(), name, *more)
    assert (status, any(sign in out for sign in ("test rows", "seed-0", "output_dir"))) == (0, True), error
