"""`morl audit`: try a recipe's reward on bad rewrites, before a policy does."""

import json
from dataclasses import asdict

from morl.errors import MorlError
from morl.pipeline import stages
from morl.pipeline.inputs import start_statistics
from morl.ppo import audit
from morl.ppo.constraints import adaptive
from morl.recipe.schema import Recipe
from morl.settings.training import PPO
from morl.storage import owned
from morl.storage.fingerprints import paths_in
from morl.storage.formats import VERSION
from morl.train import processes


def run(recipe: Recipe, rows: int = 128) -> None:
    """Print how each probe fares, and write that to `output_dir/audit.json`. It is an error if one wins."""
    if not (recipe.data.prompts or recipe.data.train):
        prompts = recipe.data.dev or recipe.data.test
        recipe = recipe.model_copy(update={"data": recipe.data.model_copy(update={"prompts": prompts})})
    rate = (recipe.ppo or PPO()).limit_rate
    has_multipliers = bool(recipe.reward and adaptive(recipe.load_reward(), rate))
    stages.prepare_reward(recipe, policy=has_multipliers)
    start = start_statistics(recipe, has_multipliers)
    if not all(row.references for row in start.rows):
        stages.prepare_reward(recipe, policy=True)
    found = audit.run(start, rate, rows)
    if processes.is_main():
        print(found)
        saved = {"version": VERSION, "probes": list(map(asdict, found.findings)), "too_strict": found.too_strict}
        owned.write_text(recipe.output_dir / "audit.json", json.dumps(saved, indent=2), list(paths_in(recipe)))
        if failure := found.complaint():
            raise MorlError(failure)
