"""Train a policy on fixed completions."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from morl.policy import Policy
from morl.policy.codec import Pair
from morl.train.engine import Engine
from morl.train.supervised import Phases, Task


class WeightedPair(NamedTuple):
    pair: Pair
    weight: float = 1.0
    """A negative one makes the completion less likely."""
    smoothing: float = 0.0


def likelihood_loss(network: nn.Module, batch: list[WeightedPair]) -> dict[str, Tensor]:
    tokens = [item for item in batch for _ in item.pair.completion]
    logprobs, _ = network([item.pair for item in batch], smoothing=[item.smoothing for item in tokens])
    return {"loss": -logprobs @ logprobs.new_tensor([item.weight for item in tokens])}


def imitation(
    policy: Policy,
    engine: Engine,
    phases: Phases[WeightedPair],
    dev: Sequence[WeightedPair],
    add_samples: Callable[[list[WeightedPair], int], list[WeightedPair]] | None = None,
    save_more: Callable[[Path], None] = lambda _: None,
) -> Task[WeightedPair]:
    """The task of learning these completions, with no loss on their prompts.

    `add_samples` may change a step's batch, in the light of what the policy now writes.
    """
    network = policy.network
    network.autocast = engine.autocast

    def prepare(batch: list[WeightedPair], step: int) -> list[WeightedPair]:
        if add_samples:
            network.eval()
            with engine.whole():
                batch = add_samples(batch, step)
            network.train()
        return batch

    def save(target: Path) -> None:
        policy.write(target)
        save_more(target)

    return Task(
        phases,
        dev,
        likelihood_loss,
        targets=lambda item: len(item.pair.completion),
        size=lambda item: item.pair.size,
        padded=not network.packed,
        save=save,
        prepare=prepare,
        provenance=policy.codec.provenance,
    )
