"""PPO's mathematics against calculations worked out term by term."""

import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from morl.ppo import objectives

MASK = tensor([[True, True, True], [True, False, False]])


def test_the_score_lands_on_the_last_real_token_and_kl_on_each():
    kl = tensor([[0.1, -0.2, 0.3], [0.5, 9.0, 9.0]])
    rewards = objectives.token_rewards(tensor([2.0, -1.0]), kl, MASK, kl_coef=0.1)
    assert_close(rewards, tensor([[-0.01, 0.02, 1.97], [-1.05, 0.0, 0.0]]))


def test_gae():
    rewards, values = tensor([[0.0, 1.0, 2.0], [3.0, 7.0, 7.0]]), tensor([[0.5, 1.0, 1.5], [1.0, 9.0, 9.0]])
    advantages, returns = objectives.gae(rewards, values, MASK, gamma=0.9, lam=0.5)
    # Deltas: 0 + 0.9 - 0.5 = 0.4, 1 + 1.35 - 1 = 1.35, 2 - 1.5 = 0.5. Each carries back 0.45 of the next advantage.
    assert_close(advantages, tensor([[0.4 + 0.45 * 1.575, 1.35 + 0.45 * 0.5, 0.5], [2.0, 0.0, 0.0]]))
    assert_close(returns, tensor([[1.60875, 2.575, 2.0], [3.0, 0.0, 0.0]]))


def test_undiscounted_returns_are_the_rewards_to_come():
    rewards = tensor([[1.0, 2.0, 4.0], [3.0, 0.0, 0.0]])
    _, returns = objectives.gae(rewards, torch.randn(2, 3), MASK, gamma=1.0, lam=1.0)
    assert_close(returns, tensor([[7.0, 6.0, 4.0], [3.0, 0.0, 0.0]]))


def test_leave_one_out():
    assert_close(objectives.leave_one_out(tensor([1.0, 2.0, 6.0, 5.0, 5.0, 5.0]), 3), tensor([-3, -1.5, 4.5, 0, 0, 0]))


def test_whitening_ignores_padding_and_leaves_a_constant_at_zero():
    whitened = objectives.whiten(tensor([[1.0, 1.0, 5.0], [5.0, 99.0, 99.0]]), MASK)
    assert_close(whitened, tensor([[-1.0, -1.0, 1.0], [1.0, 0.0, 0.0]]))
    assert not objectives.whiten(torch.full((2, 3), 7.0), MASK).any()


def test_the_clip_stops_gains_but_not_losses():
    logprobs = tensor([1.5, 1.5, 0.5, 0.5, 1.1]).log().requires_grad_()
    loss, clipped = objectives.policy_loss(logprobs, torch.zeros(5), tensor([2.0, -2.0, 2.0, -2.0, 1.0]), 0.2)
    assert_close(loss, tensor([-2.4, 3.0, -1.0, 1.6, -1.1]))
    assert clipped.tolist() == [True, False, False, True, False]
    assert_close(torch.autograd.grad(loss.sum(), logprobs)[0], tensor([0.0, 3.0, -1.0, 0.0, -1.1]))


def test_value_loss():
    loss = objectives.value_loss(tensor([1.0, -1.0, 0.1]), torch.zeros(3), torch.ones(3), 0.2)
    assert_close(loss, tensor([0.5 * 0.8**2, 0.5 * 2**2, 0.5 * 0.9**2]))


def test_both_kl_estimates_average_to_the_true_kl():
    old, new = tensor([0.5, 0.25, 0.25]), tensor([0.25, 0.25, 0.5])
    true = 0.5 * math.log(2) + 0.25 * math.log(0.5)
    assert float(old @ objectives.approximate_kl(new.log(), old.log())) == pytest.approx(true)
    assert float(old @ (old.log() - new.log())) == pytest.approx(true)


def test_explained_variance():
    targets = tensor([1.0, 2.0, 3.0])
    assert [objectives.explained_variance(targets * share, targets) for share in (1, 0.5, 0)] == pytest.approx(
        [1, 0.75, 0]
    )
    assert objectives.explained_variance(targets, torch.ones(3)) == 0


@pytest.mark.parametrize(("kl", "expected"), [(6.6, 0.202), (60, 0.204), (0, 0.196), (6, 0.2)])
def test_the_adaptive_coefficient(kl, expected):
    assert objectives.adapt_kl_coef(0.2, kl, target=6, samples=100, horizon=1000) == pytest.approx(expected)
