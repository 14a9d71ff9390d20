"""Independent copies of one environment: what training and evaluation are both built on."""

from typing import Protocol

import numpy as np
from gymnasium import Space

from trustlab.plugin import State
from trustlab.streams import stream

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""New arrays of successors `[n, features]`, rewards, terminated and truncated."""


class Copies(Protocol):
    observation_space: Space
    action_space: Space
    time_limit: int | None

    def reset(self, copy: int, seed: int) -> np.ndarray:
        """Starts an episode that depends on the seed alone, and gives its first observation."""

    def step(self, actions: np.ndarray, only: np.ndarray | None = None) -> Outcome:
        """Steps all copies, or those listed, with one action for each. An unstable step's reward is NaN."""

    def get_state(self, copy: int) -> State: ...

    def set_state(self, copy: int, state: State) -> bool:
        """Whether the episode goes on exactly. If not, the copy needs a reset."""

    def close(self) -> None: ...


def episode_seed(seed: int, purpose: str, *index: int) -> int:
    return int(stream(seed, purpose, *index).bit_generator.random_raw())
