"""What a policy needs to know of its environment, in a form that can be stored."""

from typing import NamedTuple, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, flatdim


class Spaces(NamedTuple):
    features: int
    actions: int
    """Choices, or dimensions of a continuous action."""
    low: np.ndarray | None = None
    """With `high`, the bounds of a continuous action."""
    high: np.ndarray | None = None

    @classmethod
    def of(cls, observations: Space, actions: Space) -> Self:
        bounds = (actions.low, actions.high) if isinstance(actions, Box) else (None, None)
        return cls(flatdim(observations), flatdim(actions), *bounds)

    @property
    def discrete(self) -> bool:
        return self.low is None

    @property
    def observation_space(self) -> Space:
        return Box(-np.inf, np.inf, (self.features,), np.float32)

    @property
    def action_space(self) -> Space:
        if self.low is None or self.high is None:
            return Discrete(self.actions)
        return Box(self.low, self.high, dtype=self.low.dtype.type)

    def greedy(self, outputs: np.ndarray) -> np.ndarray:
        """The likeliest actions, from the actor's outputs `[..., outputs]`."""
        if self.discrete:
            return outputs.argmax(-1)
        return np.clip(outputs[..., : self.actions], self.low, self.high)
