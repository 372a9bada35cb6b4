"""The loop that SFT and the scorers share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from morl.recipe.schema import Recipe
from morl.settings.training import Supervised
from morl.train import processes
from morl.train.engine import Engine, Losses, micro_batches
from morl.train.folders import StageFolder
from morl.train.run import Run

T = TypeVar("T")


@dataclass
class Task(Generic[T]):
    losses: Losses[T]
    targets: Callable[[T], int]
    """How many predictions an item's loss sums over."""
    size: Callable[[T], int]
    """Its tokens."""
    padded: bool
    save: Callable[[Path], None]
    prepare: Callable[[list[T], int], list[T]] = lambda batch, step: batch
    """What to train on at a step, given its items."""


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the peak rate at a step, counted from 0: a linear rise, then a linear fall."""
    rising = int(warmup * steps)
    return (step + 1) / (rising + 1) if step < rising else (steps - step) / (steps - rising)


def fit(
    engine: Engine,
    task: Task[T],
    phases: Sequence[tuple[Sequence[T], int]],
    settings: Supervised,
    folder: StageFolder,
    recipe: Recipe,
) -> None:
    """Train on each (items, epochs) in turn, each with a schedule of its own, and export the result."""
    plan: list[tuple[Sequence[T], np.ndarray, float]] = []
    for phase, (items, epochs) in enumerate(phases):
        orders = (np.random.default_rng((recipe.seed, phase, epoch)).permutation(len(items)) for epoch in range(epochs))
        batches = [
            batch for order in orders for batch in np.array_split(order, math.ceil(len(items) / settings.batch_size))
        ]
        plan += [(items, batch, schedule(step, len(batches), settings.warmup)) for step, batch in enumerate(batches)]
    # Padding is arithmetic wasted, which on a CPU costs more than further passes do.
    budget = min(engine.budget, 512) if task.padded and processes.device().type == "cpu" else engine.budget
    engine.module.train()
    with Run(folder, engine, recipe, len(plan), {}) as run:
        for step in run:
            items, indices, share = plan[step - 1]
            batch, rate = [items[index] for index in indices], share * settings.learning_rate
            mine = micro_batches(processes.share(task.prepare(batch, step)), task.size, budget, task.padded)
            run.log(engine.update(mine, task.losses, sum(map(task.targets, batch)), rate) | {"learning_rate": rate})
        run.keep(task.save)
        run.finish()
