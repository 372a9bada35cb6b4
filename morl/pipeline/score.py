"""Show what a reward makes of given outputs."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.table import Table
from rich.text import Text

from morl import data
from morl.data.example import metric_inputs
from morl.pipeline import stages as pipeline
from morl.pipeline.inputs import codec_for, reward_of
from morl.policy.scoring import score_texts
from morl.recipe.schema import Recipe
from morl.storage.tables import table_format, write_table


def run(recipe: Recipe, source: Path, target: Path | None = None) -> None:
    """Print each metric and the total for {source, output} rows, and write them to `target` as a table."""
    with redirect_stdout(sys.stderr):  # A reward may print, and stdout holds only results.
        needs = {column for spec in recipe.reward.values() for column in spec.load().needs}
        rows = data.read(source, **metric_inputs({"output", *needs}))
        pipeline.prepare_reward(recipe)
        reward = reward_of(recipe)
        outputs = [str(row.columns["output"]) for row in rows]
        scores = score_texts(reward, codec_for(recipe, needs), rows, outputs)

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
        records: list[dict[str, Any]] = []
        for number, (example, output) in enumerate(zip(rows, outputs, strict=True)):
            metrics = {name: values[number] for name, values in scores.values.items()}
            # In a spreadsheet, each metric needs a column of its own.
            flat = {f"metrics.{name}": value for name, value in metrics.items()}
            record = {"source": example.source, "output": output, "total": scores.total[number]}
            records.append(record | (flat if table_format(target) in ("csv", "tsv") else {"metrics": metrics}))
        write_table(target, records)


def _cell(value: float, contribution: float) -> str:
    return f"{value:.4f} ({contribution + 0.0:+.4f})"
