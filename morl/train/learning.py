"""Train a policy on fixed completions."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from morl.policy.codec import Pair
from morl.policy.policy import Policy
from morl.recipe.schema import Recipe
from morl.settings.training import Supervised
from morl.train.engine import Engine
from morl.train.folders import StageFolder
from morl.train.supervised import Task, fit


class Lesson(NamedTuple):
    pair: Pair
    weight: float = 1.0
    """A negative one makes the completion less likely."""
    smoothing: float = 0.0


def likelihood_loss(network: nn.Module, lessons: list[Lesson]) -> dict[str, Tensor]:
    tokens = [lesson for lesson in lessons for _ in lesson.pair.completion]
    logprobs, _ = network([lesson.pair for lesson in lessons], smoothing=[lesson.smoothing for lesson in tokens])
    return {"loss": -logprobs @ logprobs.new_tensor([lesson.weight for lesson in tokens])}


def imitate(
    policy: Policy,
    phases: Sequence[tuple[Sequence[Lesson], int]],
    settings: Supervised,
    folder: StageFolder,
    recipe: Recipe,
    practice: Callable[[list[Lesson], int], list[Lesson]] | None = None,
    save: Callable[[Path], None] = lambda _: None,
) -> None:
    """Learn each (lessons, epochs) in turn, with no loss on prompts, and export the policy and what `save` writes.

    `practice` may change a step's lessons, in the light of what the policy now writes.
    """
    network = policy.network
    engine = Engine(network, settings, recipe.runtime)
    network.autocast = engine.autocast

    def prepare(batch: list[Lesson], step: int) -> list[Lesson]:
        if practice:
            network.eval()
            with engine.whole():
                batch = practice(batch, step)
            network.train()
        return batch

    def export(target: Path) -> None:
        policy.save(target)
        save(target)

    task = Task[Lesson](
        losses=likelihood_loss,
        targets=lambda lesson: len(lesson.pair.completion),
        size=lambda lesson: lesson.pair.size,
        padded=not network.ragged,
        save=export,
        prepare=prepare,
    )
    fit(engine, task, phases, settings, folder, recipe)
