"""The protocol for independent copies of one environment, and the checks that work on any such copies."""

from contextlib import closing
from typing import Protocol
from zlib import crc32

import numpy as np

from trustlab.plugin import Spaces, State
from trustlab.tasks.gym.environment.factory import make_env
from trustlab.tasks.gym.settings import GymSettings

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""New successors `[n, width]`; then rewards, terminated and truncated, valid until the next step."""
TRIAL_STEPS = 30
"""The length of the trial in `agrees`: enough for the robots that start in the air to land."""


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


def agrees(copies: Copies, settings: GymSettings, tolerance: float = 0) -> bool:
    """Whether one of two copies follows the environment's own `step` in a short trial. It closes them.

    A later MuJoCo, Gymnasium or MetaWorld may not step as we do. The other copy moves differently
    in between, and halfway the two swap places through their stored states. So anything that a step depends
    on and a copy's state lacks shows as a difference.
    """
    with closing(copies), make_env(settings) as env:
        env.action_space.seed(0)
        env.reset(seed=0)
        copies.reset(0, 0)
        copies.reset(1, 1)
        copies.step(np.array([env.action_space.sample()]), np.array([1]))
        followed = 0
        for step in range(TRIAL_STEPS):
            if step == TRIAL_STEPS // 2:
                for copy, state in enumerate([copies.get_state(1), copies.get_state(0)]):
                    copies.set_state(copy, state)
                followed = 1
            actions = np.array([env.action_space.sample() for _ in range(2)])
            ours = np.hstack([part[followed] for part in copies.step(actions)])
            theirs = np.hstack(env.step(actions[followed])[:4])
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, tolerance, tolerance):
                return False
    return True
