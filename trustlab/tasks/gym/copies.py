"""Independent copies of one environment: what training and evaluation are both built on."""

from typing import Protocol
from zlib import crc32

import numpy as np

from trustlab.plugin import Spaces, State

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""New successors `[n, width]`; then rewards, terminated and truncated, valid until the next step."""


class Copies(Protocol):
    spaces: Spaces
    time_limit: int | None

    def reset(self, copy: int, seed: int) -> np.ndarray:
        """Starts an episode that depends on the seed alone. Its observation is valid until the next call."""

    def step(self, actions: np.ndarray, only: np.ndarray | None = None) -> Outcome:
        """Steps all copies, or those listed, with one action for each. An unstable step's reward is NaN."""

    def get_state(self, copy: int) -> State: ...

    def set_state(self, copy: int, state: State) -> bool:
        """Whether the episode goes on exactly. If not, the copy needs a reset."""

    def close(self) -> None: ...


def replay(copies: Copies, copy: int, state: State) -> int | None:
    """Plays an episode again from the `seed` and `actions` in `state`, which any kind of copies can do.

    Gives the checksum of its observations and rewards, or None if there is no such episode under way.
    """
    if "seed" not in state:
        return None
    checksum, only = crc32(copies.reset(copy, int(state["seed"])).tobytes()), np.array([copy])
    for action in state["actions"]:
        successor, reward, terminated, truncated = copies.step(action[None], only)
        if terminated[0] or truncated[0]:
            return None
        checksum = crc32(reward.tobytes() + successor.tobytes(), checksum)
    return checksum
