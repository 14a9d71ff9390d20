"""Proportional priorities for replay (Schaul, Quan, Antonoglou and Silver, "Prioritized Experience
Replay")."""

from typing import Any

import numpy as np

FAN_OUT = 32
SMALLEST = 1e-6
"""Is added to every priority, so that no transition is out of reach."""


class Priorities:
    """For each run, a tree of sums over `size` places. A sum is always made anew from its terms.

    Args:
        exponents: `[runs]`: a place is drawn in proportion to its priority to this power.
    """

    def __init__(self, size: int, exponents: np.ndarray) -> None:
        self._exponents, self._runs = exponents[:, None], np.arange(len(exponents))[:, None]
        self.largest = np.ones((len(exponents), 1))
        """The greatest mass so far, which is what a new transition has."""
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = -(-size // FAN_OUT)
            self._levels.append(np.zeros((len(exponents), size, FAN_OUT)))
        self.masses = self._levels[0].reshape(len(exponents), -1)

    def put(self, places: np.ndarray, masses: np.ndarray) -> None:
        """Both broadcast to `[runs, n]`."""
        self.masses[self._runs, places] = masses
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            places = places // FAN_OUT
            above.reshape(len(above), -1)[self._runs, places] = below[self._runs, places].sum(-1)

    def restore(self, run: int, places: np.ndarray, masses: Any, largest: Any) -> None:
        self.masses[run, places], self.largest[run] = masses, largest
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            above[run].reshape(-1)[: below.shape[1]] = below[run].sum(-1)

    def set(self, places: np.ndarray, priorities: np.ndarray) -> None:
        """Both are `[runs, n]`. A priority that isn't finite changes nothing."""
        masses = (np.abs(priorities) + SMALLEST) ** self._exponents
        masses = np.where(np.isfinite(priorities), masses, self.masses[self._runs, places])
        self.largest = np.maximum(self.largest, masses.max(1, keepdims=True))
        self.put(places, masses)

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        """Places `[runs, n]`, one from each of `n` equal shares of the mass, for as many uniform numbers."""
        count = uniform.shape[1]
        shares, places = (np.arange(count) + uniform) / count, np.zeros(uniform.shape, np.int64)
        for level in reversed(self._levels):
            terms = level[self._runs, places]
            sums = terms.cumsum(-1)
            wanted = shares.clip(0, 1 - 1e-12) * sums[..., -1]
            chosen = self._runs, np.arange(count), (sums > wanted[..., None]).argmax(-1)
            shares, places = 1 - (sums[chosen] - wanted) / terms[chosen], places * FAN_OUT + chosen[2]
        return places

    def weights(self, places: np.ndarray, exponents: np.ndarray) -> np.ndarray:
        """Those of importance sampling, to the power of each run's exponent. A minibatch's largest is 1."""
        masses = self.masses[self._runs, places]
        return (masses.min(1, keepdims=True) / masses) ** exponents[:, None]
