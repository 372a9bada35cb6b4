"""Time and peak memory of `read` and `stream`, as a Markdown table.

Run: python scripts/benchmark_data.py [--rows 100000 1000000]
"""

import argparse
import csv
import json
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from morl.data import read, stream

WORDS = ["the", "model", "rewrites", "a", "draft,", "naïve", '"quoted"', "results", "and", "improves", "of", "text"]


def write_pairs(path: Path, count: int) -> None:
    """Seeded pairs of 15-word sentences, with commas, quotes and accents."""
    generator = random.Random(0)
    sentences = [" ".join(generator.choices(WORDS, k=15)) for _ in range(1000)]
    rows = ({"source": f"{n} {sentences[n % 1000]}", "target": sentences[-n % 1000]} for n in range(count))
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["source", "target"])
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def measure(function: str, path: Path) -> tuple[int, float, float]:
    """Rows, seconds, and the peak resident megabytes of this process."""
    start = time.perf_counter()
    count = len(read(path, pairs=True)) if function == "read" else sum(1 for _ in stream(path, pairs=True))
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return count, seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    sizes = parser.parse_args().rows
    print("| format | rows | file MB | function | seconds | peak MB |\n|---|--:|--:|---|--:|--:|")
    # A process's peak never falls, so each measurement gets a new one.
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        for name, suffix in (("JSON Lines", "jsonl"), ("CSV", "csv")):
            path = Path(folder, f"pairs.{suffix}")
            for rows in sizes:
                write_pairs(path, rows)
                for function in ("read", "stream"):
                    count, seconds, peak = pool.submit(measure, function, path).result()
                    size = path.stat().st_size / 1e6
                    print(
                        f"| {name} | {count:,} | {size:.0f} | `{function}` | {seconds:.2f} | {peak:.0f} |", flush=True
                    )


if __name__ == "__main__":
    main()
