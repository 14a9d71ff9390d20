"""The hook by which a plugin sees a run's experience before it is learnt from, and changes or weighs it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from trustlab.plugin import AgentSettings, Run, State

if TYPE_CHECKING:
    from gymnasium import Space

Actors = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | None]]
"""Evaluates flat actor parameters `[actors, size]` on normalised observations `[n, features]`.

For Box actions it gives means `[actors, n, dimensions]` and log standard deviations that broadcast to that
shape. For Discrete actions it gives logits `[actors, n, choices]` and None.
"""


class Experience(NamedTuple):
    """One run's rollout, or a review of its replay: `n` samples in order. Copy whatever you change or keep.

    Attributes:
        start: The samples reviewed before it. Sample i of a rollout is environment step `start + i`.
        observations: As the policy saw them, `[n, features]`, each followed by any memory that it had.
        raw_observations: As the environment gave them.
        raw_successors: What each step led to, before any reset.
        actions: `[n]` choices, or `[n, dimensions]` numbers before the environment clipped them.
        rewards: `[n]`, as observed, so perhaps corrupted, and not yet normalised.

    Example:
        >>> import numpy as np
        >>> states = np.zeros((3, 4))
        >>> Experience(0, states, states, states, actions=np.zeros(3), rewards=np.ones(3)).rewards
        array([1., 1., 1.])
    """

    start: int
    observations: np.ndarray
    raw_observations: np.ndarray
    raw_successors: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray


class HookResult(NamedTuple):
    """What is learnt from. The arrays are `[n]`; the weights are float32 and the rewards keep their type."""

    rewards: np.ndarray
    policy_weights: np.ndarray
    value_weights: np.ndarray
    logged: dict[str, float]
    """Means over the rollout, by curve name. A name is absent when it has no value."""
    note: str = ""
    """For the readers of the run's results."""


class ReplayPosition(NamedTuple):
    """Where an `Experience` lies in a run's replay."""

    steps: np.ndarray
    """Each sample's environment step, `[n]`."""
    fresh: int
    """How many of the last samples no review has seen."""


class ExperienceHook(Protocol):
    """Each run has its own, such as a trust loop."""

    def review(
        self, experience: Experience, corrupted: np.ndarray, replayed: ReplayPosition | None = None
    ) -> HookResult:
        """Is given samples before their rewards are normalised, and which of those were corrupted."""

    def watch(self, actor: np.ndarray) -> None:
        """Is given the actor's flat parameters after learning."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...


class HookRequirements(NamedTuple):
    """What a hook asks of its trainer."""

    actors: bool
    """To evaluate earlier actors."""
    weights: bool
    """To weigh the samples of a loss."""
    minibatches: bool
    """To be shown the actor after each minibatch step, and not once between reviews."""
    every: int = 0
    """With replay: the environment steps between reviews."""
    samples: int = 0
    """With replay: how many a review has. Stored ones, in turn, make up the number."""


class HookSettings(AgentSettings):
    """The settings of a trainer that takes a hook. A plugin gives it one by overriding these methods."""

    def hook_requirements(self) -> HookRequirements | None:
        """None unless there is a hook."""
        return None

    def make_hook(
        self, run: Run, observations: "Space", actions: "Space", actors: Actors
    ) -> ExperienceHook | None:
        """The hook for the experience of `run`, in these spaces."""
        return None

    def for_rollouts(self) -> "HookSettings":
        """For an algorithm of the user's, once it is known to learn from rollouts and not from replay."""
        return self

    def hook_metrics(self, state: State) -> dict[str, float]:
        """What the hook with this `state` has measured."""
        return {}

    def hook_curves(self) -> dict[str, str]:
        """Those of its curves that a report draws, with their axis labels."""
        return {}
