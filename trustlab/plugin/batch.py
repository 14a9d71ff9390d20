"""An environment as a pack sees it: `copies` of it for each run, all stepped in one call."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from trustlab.plugin.state import State

if TYPE_CHECKING:
    from gymnasium import Space


class Step(NamedTuple):
    """One step of every copy. Arrays are `[runs, copies, ...]` and valid until the next step."""

    observations: np.ndarray
    """What to act on next: where an episode ended, the first observation of the next one."""
    successors: np.ndarray
    """What the step led to, before any reset."""
    actions: np.ndarray
    """The actions to learn from: those given, unless the environment forced another."""
    rewards: np.ndarray
    """What the learner is told: shaped, and perhaps corrupted."""
    true_rewards: np.ndarray
    """Without shaping or corruption. For diagnostics only."""
    corrupted: np.ndarray
    """Whether the reward was corrupted. For diagnostics and the oracle only."""
    terminated: np.ndarray
    truncated: np.ndarray


class BatchedEnv(Protocol):
    """Each run draws on its own streams, so nothing that it sees depends on its neighbours.

    A batch with masks, or whose spaces stand for nested ones, also has `spaces`: see `Spaces`.
    """

    observation_space: "Space"
    """Of one copy: a Box. Observations are flattened, whatever its shape."""
    action_space: "Space"
    """Of one copy: a flat Box, to which the batch clips actions; or Discrete or MultiDiscrete from 0."""

    def observe(self) -> np.ndarray:
        """The present observations, `[runs, copies, features]`. Episodes are under way from construction."""

    def step(self, actions: np.ndarray) -> Step:
        """Actions are `[runs, copies]` if Discrete, and else `[runs, copies, dimensions]`; all finite."""

    def get_state(self, run: int) -> State:
        """A copy of all that the copies of the run at place `run` in the pack need to go on."""

    def set_state(self, run: int, state: State) -> bool:
        """Takes what `get_state` gave. True if the run goes on exactly, False if its episodes restarted."""

    def close(self) -> None: ...
