"""A running mean of the weights, which keeps what a noisy optimiser learns and cancels its wandering."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

# Step t counts in proportion to about t ** RECENCY, so the mean lags by a sixth of the run, however long that is.
# From "Stochastic Gradient Descent for Non-smooth Optimization: Convergence Results and Optimal Averaging Schemes".
RECENCY = 4


class Average:
    """The means stay in main memory. Under ZeRO-3, use it while the weights are whole."""

    def __init__(self, weights: Mapping[str, nn.Parameter]) -> None:
        self._weights = weights
        self.means: dict[str, Tensor] = {}

    def update(self, step: int) -> None:
        for name, weight in self._weights.items():
            if name in self.means:
                self.means[name].lerp_(weight.detach().to("cpu", torch.float32), (RECENCY + 1) / (RECENCY + step))
            else:
                self.means[name] = weight.detach().to("cpu", torch.float32, copy=True)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Inside this the model has the mean weights, if there are any yet."""
        own = {name: self._weights[name].data for name in self.means}
        try:
            for name, mean in self.means.items():
                self._weights[name].data = mean.to(own[name])
            yield
        finally:
            for name, data in own.items():
                self._weights[name].data = data
