import json
from pathlib import Path

import pytest

from morl.pipeline import evaluation as evaluate
from morl.recipe.schema import Recipe

TEXT_METRICS = {
    "bleu": {"metric": "bleu", "against": "references"},
    "kept": {"metric": "chrf"},
    "length": {"metric": "length_ratio"},
}


class Bench:
    """A folder with test data, in which to write outputs and evaluate them."""

    stage = evaluate

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output = folder / "run" / "evaluation"
        self.data(
            {
                "source": f"we got {row} results that is good {'and big ' * (row % 3)}in test",
                "target": f"we obtained {row} results that are good {'and large ' * (row % 3)}in the test",
                "field": "law" if row % 3 else "biology",
            }
            for row in range(30)
        )

    def data(self, rows):
        self.rows = list(rows)
        self.write("test.jsonl", map(json.dumps, self.rows))

    def column(self, name):
        return [row[name] for row in self.rows]

    def write(self, name, lines):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return str(path)

    def outputs(self, name, texts):
        return self.write(f"{name}.jsonl", (json.dumps({"output": text}) for text in texts))

    def recipe(self, sections=None, **settings):
        return Recipe.model_validate(
            {
                "output_dir": self.folder / "run",
                "data": {"test": str(self.folder / "test.jsonl")},
                "evaluate": {"metrics": TEXT_METRICS, "resamples": 200, "meaning_judge": "none"} | settings,
                **(sections or {}),
            }
        )

    def run(self, sections=None, **settings):
        recipe = self.recipe(sections, **settings)
        evaluate.check(recipe)
        evaluate.run(recipe)
        return json.loads(self.read("results.json"), parse_constant=pytest.fail)

    def read(self, name):
        return (self.output / name).read_text(encoding="utf-8")


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def everywhere(bench, capsys):
    """Assert that the terminal and every file of the last evaluation say these things."""

    def check(*sentences):
        places = {"terminal": capsys.readouterr().out}
        places |= {name: bench.read(name) for name in ("report.html", "table.md", "table.tex")}
        results = json.loads(bench.read("results.json"))
        places["results.json"] = " ".join(results["warnings"] + results["notes"])
        for place, text in places.items():
            for sentence in sentences:
                assert sentence in text.replace("\\_", "_"), place

    return check
