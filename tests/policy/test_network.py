"""The packed forward pass against transformers' own, one row at a time."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from morl.data import Example
from morl.policy import Policy
from morl.policy.codec import Pair
from morl.policy.packing import PrefixTree
from rewards.neural.vocabulary import chosen_logprobs
from tests.tiny import FAMILIES

pytestmark = pytest.mark.any_device

ROWS = [
    ("the model is good", "the model is very good"),
    ("the model is good", "the model is very bad and the data is good"),
    ("the model is good", "the model is very good"),
    ("a", "we"),
    ("this result shows a very good method of the test in the data", "this result"),
    ("we test", ""),
]


def pairs_for(policy):
    return [Pair(policy.codec.prompt(Example(source)), policy.codec.completion(target)) for source, target in ROWS]


def alone(policy, pair, temperature=1.0):
    model, start = policy.network.model, policy.codec.start
    row = lambda tokens: torch.tensor([tokens], device=model.device)  # noqa: E731
    if start:
        logits = model(row(pair.prompt), decoder_input_ids=row(start + pair.completion)).logits
    else:
        logits = model(row(pair.prompt + pair.completion)).logits
    logprobs = (logits[0, -len(pair.completion) - 1 : -1] / temperature).log_softmax(-1)
    return logprobs.gather(1, row(pair.completion).T)[:, 0]


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("family", [*FAMILIES, "bloom"])
def test_logprobs_and_gradients_do_not_depend_on_the_batch(tiny, family, packed):
    policy = Policy.load(tiny(family))
    policy.network.packed &= packed
    pairs, weights = pairs_for(policy), list(policy.network.parameters())
    together = policy.network(pairs, 0.7)[0]
    apart = torch.cat([alone(policy, pair, 0.7) for pair in pairs])
    torch.testing.assert_close(together, apart, atol=1e-5, rtol=1e-5)
    gradients = (torch.autograd.grad(logprobs.mean(), weights) for logprobs in (together, apart))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("family", ["bart", "opt"])
def test_packed_rows_may_be_wider_than_the_window(tiny, family):
    policy = Policy.load(tiny(family))
    generator = torch.Generator().manual_seed(0)
    draw = lambda length: tuple(torch.randint(5, 200, (length,), generator=generator).tolist())  # noqa: E731
    prompt = draw(30)
    pairs = [Pair(prompt, draw(90)) for _ in range(4)] + [
        Pair(draw(length), draw(length)) for length in range(1, 40, 3)
    ]
    apart = torch.cat([alone(policy, pair) for pair in pairs])
    torch.testing.assert_close(policy.network(pairs)[0], apart, atol=1e-5, rtol=1e-5)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple), min_size=1, max_size=8))
@settings(derandomize=True, deadline=None)
def test_a_tree_holds_each_prefix_once_and_a_token_sees_only_its_own(sequences):
    tree = PrefixTree.of(sequences)
    assert len(tree.tokens) == len({sequence[: end + 1] for sequence in sequences for end in range(len(sequence))})
    for sequence in sequences:
        path = tree.paths[sequence]
        assert tuple(tree.tokens[node] for node in path) == sequence
        for depth, node in enumerate(path):
            assert tree.depths[node] == depth
            assert [other for other in range(node + 1) if tree.last[other] >= node] == path[: depth + 1]


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_chosen_logprobs_equal_cross_entropy_and_so_do_their_gradients(smoothing):
    generator = torch.Generator().manual_seed(0)
    logits = (20 * torch.randn(5, 9, generator=generator)).requires_grad_()
    slots, tokens = torch.tensor([0, 0, 0, 2, 3, 4]), torch.tensor([1, 1, 4, 0, 8, 2])
    weights = torch.randn(6, generator=generator)
    ours = chosen_logprobs(logits, slots, tokens, 0.7, torch.full((6,), smoothing) if smoothing else None)
    theirs = -torch.nn.functional.cross_entropy(
        logits[slots] / 0.7, tokens, reduction="none", label_smoothing=smoothing
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(found @ weights, logits) for found in (ours, theirs)))
