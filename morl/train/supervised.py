"""The loop that SFT and the scorers share. It exports the epoch with the lowest loss on dev."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from pydantic import BaseModel

from morl.policy.provenance import Provenance
from morl.settings.training import Runtime, Supervised
from morl.train import processes
from morl.train.engine import Engine, Losses, micro_batches
from morl.train.folders import StageFolder
from morl.train.remarks import Remarks
from morl.train.rows import NOT_CHECKED
from morl.train.run import Run

T = TypeVar("T")
Phases = Sequence[tuple[Sequence[T], int]]
"""(items, epochs) to train on in turn, each with a learning-rate schedule of its own."""


@dataclass
class Task(Generic[T]):
    phases: Phases[T]
    dev: Sequence[T]
    losses: Losses[T]
    targets: Callable[[T], int]
    """How many predictions an item's loss sums over."""
    size: Callable[[T], int]
    """Its tokens."""
    padded: bool
    save: Callable[[Path], None]
    prepare: Callable[[list[T], int], list[T]] = lambda batch, step: batch
    """What to train on at a step, given its items."""
    provenance: Provenance | None = None


class SupervisedState(BaseModel):
    start: dict[str, float] = {}
    """Scores on dev before any training."""
    best: dict[str, float] = {}
    best_epoch: int = 0


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the peak rate at a step, counted from 0: a linear rise, then a linear fall."""
    rising = int(warmup * steps)
    return (step + 1) / (rising + 1) if step < rising else (steps - step) / (steps - rising)


def fit(
    engine: Engine, task: Task[T], settings: Supervised, folder: StageFolder, runtime: Runtime, remarks: Remarks
) -> None:
    total = sum(epochs * math.ceil(len(items) / settings.batch_size) for items, epochs in task.phases)
    # Padding is arithmetic wasted, which on a CPU costs more than further passes do.
    budget = min(engine.budget, 512) if task.padded and processes.device().type == "cpu" else engine.budget
    engine.module.train()
    with Run(folder, engine, runtime, total, SupervisedState()) as run:
        state, plan = run.state, islice(_plan(task.phases, settings, runtime.seed), run.step, None)
        if task.dev and run.step == 0:
            state.start = _dev_scores(engine, task, budget)
        for step in run.steps():
            batch, rate, ended_epoch = next(plan)
            mine = micro_batches(processes.share(task.prepare(batch, step)), task.size, budget, task.padded)
            row = engine.update(mine, task.losses, sum(map(task.targets, batch)), rate) | {"learning_rate": rate}
            if task.dev and ended_epoch:
                scores = _dev_scores(engine, task, budget)
                row |= {f"dev/{name}": score for name, score in scores.items()}
                if not state.best or scores["loss"] <= state.best["loss"]:
                    state.best, state.best_epoch = scores, ended_epoch
                    run.keep(task.save)
            run.log(row | {f"start/{name}": score for name, score in state.start.items() if step == 1})
        if not state.best:
            run.keep(task.save)
        _remark(state, task.phases[-1][1], remarks)
        run.finish(remarks, task.provenance, state.best)


def _plan(phases: Phases[T], settings: Supervised, seed: int) -> Iterator[tuple[list[T], float, int]]:
    """Each step's items and learning rate, and the epoch of the last phase that it ends, or 0."""
    for phase, (items, epochs) in enumerate(phases):
        count = math.ceil(len(items) / settings.batch_size)
        for epoch in range(epochs):
            order = np.random.default_rng((seed, phase, epoch)).permutation(len(items))
            for step, indices in enumerate(np.array_split(order, count)):
                rate = schedule(epoch * count + step, epochs * count, settings.warmup) * settings.learning_rate
                ends = phase == len(phases) - 1 and step == count - 1
                yield [items[index] for index in indices], rate, (epoch + 1) * ends


@torch.no_grad()
def _dev_scores(engine: Engine, task: Task[T], budget: int) -> dict[str, float]:
    # Not through __call__, where ZeRO-3 has a hook that would scatter the gathered weights.
    forward: Any = engine.module.forward
    sums: Counter[str] = Counter()
    engine.module.eval()
    with engine.whole():
        for batch in micro_batches(processes.share(task.dev), task.size, budget, task.padded):
            sums.update({name: float(term) for name, term in task.losses(forward, batch).items()})
    engine.module.train()
    parts, total = processes.gather(sums), sum(map(task.targets, task.dev))
    return {name: sum(part[name] for part in parts) / total for name in max(parts, key=len)}


def _remark(state: SupervisedState, epochs: int, remarks: Remarks) -> None:
    if not state.best:
        return remarks.warnings.append(NOT_CHECKED)
    scores = ", ".join(
        f"{name} {score:.3g}" + (f" (from {state.start[name]:.3g})" if state.start else "")
        for name, score in state.best.items()
    )
    remarks.notes.append(f"Exported epoch {state.best_epoch} of {epochs}, the best on dev: {scores}.")
    if state.start and state.best["loss"] >= state.start["loss"]:
        remarks.warnings.append("Training did not lower the loss on dev. Try another learning_rate, or more data.")
