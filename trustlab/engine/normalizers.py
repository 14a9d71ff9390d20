"""Running normalisation of observations and rewards, each run with statistics of its own."""

from typing import Self

import numpy as np

from trustlab.engine.native import kernels
from trustlab.plugin import State

LIMIT = 10.0
EPSILON = 1e-8
_PRIOR_COUNT = 1e-4
"""The statistics start as if from this many samples of mean 0 and variance 1, as Gymnasium's do."""


def standardize(values: np.ndarray, mean: np.ndarray | float, variance: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum((values - mean) / np.sqrt(variance + EPSILON), -LIMIT), LIMIT)


class ObservationNormalizer:
    """Standardises observations `[runs, n, features]`."""

    def __init__(self, runs: int, features: int) -> None:
        self.count = _PRIOR_COUNT
        self.mean = np.zeros((runs, 1, features))
        self.variance = np.ones((runs, 1, features))
        self._kernel: kernels.Standardiser | None = None

    def __copy__(self) -> Self:
        """One that keeps the statistics as they are now."""
        kept = object.__new__(type(self))
        kept.count, kept.mean, kept.variance = self.count, self.mean.copy(), self.variance.copy()
        kept._kernel = None
        return kept

    def fuse(self, copies: int) -> None:
        """Leaves `take` to the kernels, which give the same bits: but NumPy adds a lone feature in pairs."""
        if self.mean.shape[2] > 1 or copies < 8:
            self._kernel = kernels.Standardiser(self.mean, self.variance, copies, EPSILON, LIMIT)

    def take(self, observations: np.ndarray) -> np.ndarray:
        """Merges a batch into the statistics and standardises it. The result is valid until the next call."""
        if self._kernel is None:
            self.update(observations)
            return self(observations)
        self.count += observations.shape[1]
        return self._kernel(observations, observations.shape[1] / self.count)

    def __call__(self, observations: np.ndarray, run: int | slice = slice(None)) -> np.ndarray:
        return standardize(observations, self.mean[run], self.variance[run])

    def update(self, observations: np.ndarray) -> None:
        """Merges a batch into the statistics (Chan, Golub and LeVeque)."""
        n = observations.shape[1]
        self.count += n
        share = n / self.count
        batch = observations.astype(np.float64, copy=False)
        gap = (batch if n == 1 else batch.mean(1, keepdims=True)) - self.mean
        move = gap * share
        self.mean += move
        self.variance[...] = (self.variance + gap * move) * (1 - share)
        if n > 1:
            self.variance += batch.var(1, keepdims=True) * share

    def get_state(self, run: int) -> State:
        return {
            "count": self.count,
            "mean": self.mean[run, 0].copy(),
            "variance": self.variance[run, 0].copy(),
        }

    def set_state(self, run: int, state: State) -> None:
        self.count = state["count"]
        self.mean[run, 0], self.variance[run, 0] = state["mean"], state["variance"]


class RewardNormalizer:
    """Divides each reward by the deviation of all discounted returns up to and including its step."""

    def __init__(self, gamma: np.ndarray, copies: int) -> None:
        self.gamma = gamma
        self._returns = np.zeros((len(gamma), copies))
        self._sums = np.tile([_PRIOR_COUNT, 0.0, _PRIOR_COUNT], (len(gamma), 1))
        """Of the returns to the powers 0, 1 and 2."""

    def __call__(self, rewards: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Takes a rollout, `[runs, steps, copies]`, into the statistics and gives its scaled rewards."""
        returns, carried = np.empty_like(rewards), self._returns
        discounts = self.gamma[:, None, None] * ~ended
        for step in range(rewards.shape[1]):
            returns[:, step] = carried = carried + rewards[:, step]
            carried = carried * discounts[:, step]
        powers = np.stack([np.ones_like(returns), returns, returns * returns], axis=1)
        sums = self._sums[:, :, None] + powers.sum(-1).cumsum(-1)
        self._returns, self._sums = carried, sums[:, :, -1].copy()
        mean, mean_square = sums[:, 1] / sums[:, 0], sums[:, 2] / sums[:, 0]
        return standardize(rewards, 0.0, np.maximum(mean_square - mean * mean, 0)[:, :, None])

    def get_state(self, run: int) -> State:
        return {"returns": self._returns[run].copy(), "sums": self._sums[run].copy()}

    def set_state(self, run: int, state: State) -> None:
        self._returns[run], self._sums[run] = state["returns"], state["sums"]
