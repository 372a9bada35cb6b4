"""Resident memory over a long PPO run: python scripts/benchmark_memory.py RECIPE [key=value ...]"""

import subprocess
import sys
import time

import psutil

from morl.recipe.reading import load_recipe


def main(name: str, *overrides: str) -> None:
    recipe = load_recipe(name, overrides)
    assert recipe.ppo, "the recipe has no ppo section"
    log, fifth = recipe.output_dir / "ppo/log.jsonl", recipe.ppo.steps / 5
    job, peaks = (
        psutil.Popen([sys.executable, "-m", "morl", "ppo", name, *overrides], stdout=subprocess.DEVNULL),
        [0] * 5,
    )
    while job.poll() is None:
        if log.exists():
            part = min(int(log.read_bytes().count(b"\n") / fifth), 4)
            peaks[part] = max(peaks[part], job.memory_info().rss)
        time.sleep(0.2)
    for part, peak in enumerate(peaks):
        print(f"steps {part * fifth + 1:.0f} to {(part + 1) * fifth:.0f}: {peak / 2**20:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
