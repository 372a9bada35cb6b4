"""Try a reward on bad rewrites, before a policy does."""

import json
from dataclasses import asdict

from rich.console import Console
from rich.table import Table

from morl.errors import MorlError
from morl.evaluate.terminal import plain
from morl.pipeline import stages as pipeline
from morl.pipeline.inputs import audit_rows, survey_of
from morl.ppo import limits
from morl.ppo.audit import complaint, examine
from morl.ppo.calibration import calibrated
from morl.ppo.rollouts import codec_for
from morl.recipe.schema import Recipe
from morl.storage.writing import atomically
from morl.train import processes

FORMAT = 1
VERDICTS = {"beats": "BEATS IT, from {}", "ties": "not told apart", "loses": "loses", "held": "held by {}"}


def run(recipe: Recipe, rows: int = 128) -> None:
    """Print how each probe fares, and write that to `output_dir/audit.json`. It is an error if one wins."""
    spreads = bool(limits.adaptive(recipe))
    if not (recipe.data.prompts or recipe.data.train):
        prompts = recipe.data.dev or recipe.data.test
        recipe = recipe.model_copy(update={"data": recipe.data.model_copy(update={"prompts": prompts})})
    pipeline.prepare_reward(recipe, policy=spreads)
    survey = survey_of(recipe, spreads)
    if not all(row.references for row in survey.rows):
        pipeline.prepare_reward(recipe, policy=True)
    calibration = survey.calibrate(spreads)
    multipliers = limits.Multipliers(recipe, calibrated(recipe, calibration), calibration["spreads"], {})
    examples, good = audit_rows(survey, rows)
    codec = codec_for(recipe, multipliers.reward.needs)
    findings = processes.on_main(lambda: examine(multipliers, codec, examples, good))
    if not processes.is_main():
        return

    table = Table(box=None)
    for heading in ("probe", "rows", "wins", "gain", *recipe.reward, "verdict"):
        table.add_column(plain(heading))
    standard = "reference" if examples[0].references else "starting policy's rewrite"
    table.caption = f"Mean reward over that of the {standard}, in all and by term."
    for one in findings:
        numbers = (f"{gain:+.3f}" for gain in (one.gain, *one.terms.values()))
        verdict = plain(VERDICTS[one.verdict].format(one.cause), "bold red" if one.verdict == "beats" else "")
        table.add_row(one.probe, str(one.rows), f"{one.wins:.0%}", *numbers, verdict)
    console = Console(width=None if Console().is_terminal else 1000)
    console.print(table)
    for one in (one for one in findings if one.verdict == "beats"):
        console.print(plain(f"\n{standard}: {one.example[0]}\n{one.probe}: {one.example[1]}", lines=True))
    recipe.output_dir.mkdir(parents=True, exist_ok=True)
    with atomically(recipe.output_dir / "audit.json") as draft:
        draft.write_text(json.dumps({"version": FORMAT, "probes": list(map(asdict, findings))}, indent=2))
    if failure := complaint(findings):
        raise MorlError(failure)
    console.print("\nNo probe beats it.")
