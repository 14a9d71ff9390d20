"""What a monitor, a trust estimator and a regulator are given, and what they must give back.

Subclass one of the three and name it in a spec as `module:Class`. Each run has its own instances.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium import Space

from trustlab.algorithms.hooks import Actors, Experience
from trustlab.papers.mtr.trust.settings import TrustSettings
from trustlab.plugin import State

Descriptors = dict[str, np.ndarray]
"""For each name, a value for each sample, `[n]`. Empty while the monitor has nothing to say."""


@dataclass(frozen=True)
class Context:
    """What stays the same through a run."""

    settings: TrustSettings
    seed: int
    """For `trustlab.streams.stream`, the only source of randomness that keeps a run reproducible."""
    observation_space: Space
    action_space: Space
    actors: Actors


class Regulation(NamedTuple):
    """How the learner takes a rollout. Each is `[n]`, and weights of None mean 1."""

    rewards: np.ndarray
    policy_weights: np.ndarray | None = None
    value_weights: np.ndarray | None = None


class Stateful:
    """A part that remembers anything must override both methods, or a resumed run will differ."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def get_state(self) -> State:
        """Arrays and JSON values, in nested dictionaries and lists."""
        return {}

    def set_state(self, state: State) -> None:
        """Takes what `get_state` gave."""


class Monitor(Stateful, ABC):
    @abstractmethod
    def describe(self, experience: Experience) -> Descriptors:
        """Called once for each rollout, before the update on it."""

    def watch(self, actor: np.ndarray) -> None:
        """Is handed the actor's flat parameters after each update, or each minibatch step."""


class Estimator(Stateful, ABC):
    @abstractmethod
    def estimate(self, experience: Experience, descriptors: Descriptors) -> np.ndarray:
        """Trust in each sample, `[n]`, from 0 to 1."""


class Regulator(Stateful, ABC):
    @abstractmethod
    def regulate(self, experience: Experience, descriptors: Descriptors, trust: np.ndarray) -> Regulation:
        """The rewards and weights to learn from."""
