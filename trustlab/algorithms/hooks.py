"""How a plugin sees a run's experience before it is learnt from, and changes its rewards or weights."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from trustlab.plugin import AgentSettings, Metrics, Run, State

if TYPE_CHECKING:
    from gymnasium import Space

Actors = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | None]]
"""Evaluates flat actor parameters `[actors, size]` on normalised observations `[n, features]`.

For Box actions it gives means `[actors, n, dimensions]` and log standard deviations that broadcast to that
shape. For Discrete actions it gives logits `[actors, n, choices]` and None.
"""


class Experience(NamedTuple):
    """One run's rollout, or some of its replay, in order. Copy whatever you change or keep."""

    start: int
    """Samples reviewed before it. Sample i of a rollout is environment step `start + i`."""
    observations: np.ndarray
    """Normalised, as the policy saw them, `[n, features]`. Each is followed by any memory that it had."""
    raw_observations: np.ndarray
    raw_successors: np.ndarray
    """What each step led to, before any reset."""
    actions: np.ndarray
    """`[n]` choices, or `[n, dimensions]` numbers before the environment clipped them."""
    rewards: np.ndarray
    """As observed, so perhaps corrupted, and not yet normalised, `[n]`."""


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
    """Each run has its own."""

    def review(
        self, experience: Experience, corrupted: np.ndarray, replayed: ReplayPosition | None = None
    ) -> HookResult:
        """Is given samples before their rewards are normalised, and which of those were corrupted."""

    def watch(self, actor: np.ndarray) -> None:
        """Is given the actor's flat parameters after learning."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...


class HookRequirements(NamedTuple):
    """What a reviewer asks of its trainer."""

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
    """Of a trainer that takes a reviewer. A plugin gives it one by overriding these in an extension."""

    def hook_requirements(self) -> HookRequirements | None:
        """None unless there is a reviewer."""
        return None

    def reviewer(
        self, run: Run, observations: "Space", actions: "Space", actors: Actors
    ) -> ExperienceHook | None:
        """What judges the experience of `run`, in these spaces."""
        return None

    def for_rollouts(self) -> "HookSettings":
        """For an algorithm of the user's, once it is known to learn from rollouts and not from replay."""
        return self

    def hook_metrics(self, state: State) -> dict[str, float]:
        """What the reviewer with this `state` has measured."""
        return {}

    def hook_curves(self) -> dict[str, str]:
        """Those of its curves that a report draws, with their axis labels."""
        return {}

    def with_hook_metrics(self, metrics: Metrics, state: State | None) -> Metrics:
        measured = self.hook_metrics(state) if state else {}
        return metrics | {"clean": metrics.get("clean", {}) | measured} if measured else metrics
