"""Train a policy on fixed completions."""

from collections.abc import Sequence

from torch import Tensor, nn

from morl.policy.codec import Pair
from morl.policy.policy import Policy
from morl.recipe.schema import Recipe, Supervised
from morl.training.engine import Engine
from morl.training.folders import StageFolder
from morl.training.supervised import Task, fit


def likelihood_loss(network: nn.Module, pairs: list[Pair]) -> dict[str, Tensor]:
    logprobs, _ = network(pairs)
    return {"loss": -logprobs.sum()}


def imitate(
    policy: Policy,
    phases: Sequence[tuple[Sequence[Pair], int]],
    settings: Supervised,
    folder: StageFolder,
    recipe: Recipe,
) -> None:
    """Raise the likelihood of each (pairs, epochs) in turn, with no loss on prompts, and export the policy."""
    engine = Engine(policy.network, settings, recipe)
    policy.network.autocast = engine.autocast
    task = Task[Pair](
        losses=likelihood_loss,
        targets=lambda pair: len(pair.completion),
        size=lambda pair: pair.size,
        padded=not policy.network.ragged,
        save=policy.save,
    )
    fit(engine, task, phases, settings, folder, recipe)
