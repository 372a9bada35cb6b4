"""Show what a reward makes of given outputs."""

import json
from pathlib import Path
from statistics import fmean

from rich.console import Console
from rich.markup import escape
from rich.table import Table
from rich.text import Text

from morl import data
from morl.errors import MorlError
from morl.recipe.schema import Recipe
from morl.stages import pipeline, scorers
from morl.stages.inputs import metric_inputs
from morl.training.folders import atomically


def run(recipe: Recipe, source: Path, target: Path | None = None) -> None:
    """Print each metric and the total for {source, output} rows, and write them to `target` as JSON Lines."""
    if not recipe.reward:
        raise MorlError("the recipe has no reward section")
    reward = recipe.load_reward()
    rows = data.read(source, **metric_inputs({"output", *reward.needs}))
    if any(scorers.behind(recipe, term.metric) for term in reward.terms.values()):
        pipeline.run(recipe, ["score"])
    else:
        pipeline.check(recipe, ["score"])
    outputs = [str(row.columns["output"]) for row in rows]
    scores = reward.score(**{"prompts": [row.source for row in rows]} | data.as_batch(rows) | {"completions": outputs})

    table = Table("row", "output", *map(escape, scores.values), "total", box=None)
    table.caption = "Each cell has the metric's value, then in brackets what it adds to the total."
    for row, output in enumerate(outputs):
        cells = (_cell(values[row], scores.contributions[name][row]) for name, values in scores.values.items())
        shown = "".join(character if character.isprintable() else " " for character in output)
        table.add_row(
            str(row + 1), Text(shown if len(shown) <= 48 else f"{shown[:47]}…"), *cells, f"{scores.total[row]:.4f}"
        )
    means = (_cell(fmean(values), fmean(scores.contributions[name])) for name, values in scores.values.items())
    table.add_row("mean", "", *means, f"{fmean(scores.total):.4f}", style="bold")
    console = Console()
    Console(width=None if console.is_terminal else 1000).print(table)

    if target:
        with atomically(target) as draft, draft.open("w", encoding="utf-8") as file:
            for row, example in enumerate(rows):
                record = {"source": example.source, "output": outputs[row], "total": scores.total[row]}
                record["metrics"] = {name: values[row] for name, values in scores.values.items()}
                print(json.dumps(record, ensure_ascii=False), file=file)


def _cell(value: float, contribution: float) -> str:
    return f"{value:.4f} ({contribution + 0.0:+.4f})"
