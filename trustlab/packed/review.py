"""How a plugin sees each rollout of a run before it is learnt from, and changes its rewards or weights."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from trustlab.plugin import State

Actors = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | None]]
"""Evaluates flat actor parameters `[actors, size]` on normalised observations `[n, features]`.

For Box actions it gives means `[actors, n, dimensions]` and log standard deviations that broadcast to that
shape. For Discrete actions it gives logits `[actors, n, choices]` and None.
"""


class Experience(NamedTuple):
    """One run's rollout as the learner saw it, in order. Copy whatever you change or keep."""

    start: int
    """Environment steps taken before it: sample i is step `start + i`."""
    observations: np.ndarray
    """Normalised, as the policy saw them, `[n, features]`."""
    raw_observations: np.ndarray
    raw_successors: np.ndarray
    """What each step led to, before any reset."""
    actions: np.ndarray
    """`[n]` choices, or `[n, dimensions]` numbers before the environment clipped them."""
    rewards: np.ndarray
    """As observed, so perhaps corrupted, and not yet normalised, `[n]`."""


class Verdict(NamedTuple):
    """What is learnt from. The arrays are `[n]`; the weights are float32 and the rewards keep their type."""

    rewards: np.ndarray
    policy_weights: np.ndarray
    value_weights: np.ndarray
    logged: dict[str, float]
    """Means over the rollout, by curve name. A name is absent when it has no value."""


class Reviewer(Protocol):
    """Each run has its own."""

    def review(self, experience: Experience, corrupted: np.ndarray) -> Verdict:
        """Is given each rollout before its rewards are normalised, and which of them were corrupted."""

    def watch(self, actor: np.ndarray) -> None:
        """Is given the actor's flat parameters after learning."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...
