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
    """What stays the same through a run. A part has it as `self.context`.

    Attributes:
        settings: The section `agent.trust`. Your own keys are in its `options`.
        seed: For `trustlab.streams.stream`, the only source of randomness that keeps a run reproducible.
        observation_space: Of one copy of the environment.
        action_space: Of one copy of the environment.
        actors: From the flat parameters that `Monitor.watch` was given, `[actors, size]`, and observations
            `[n, features]`, to means and log standard deviations, or logits and None, `[actors, n, ...]`.

    Example:
        >>> from trustlab.streams import stream
        >>> context = Context(None, seed=7, observation_space=None, action_space=None, actors=None)
        >>> stream(context.seed, "my noise").random() == stream(7, "my noise").random()
        True
    """

    settings: TrustSettings
    seed: int
    observation_space: Space
    action_space: Space
    actors: Actors


class Regulation(NamedTuple):
    """What a regulator has the learner learn from.

    Attributes:
        rewards: `[n]`, before they are normalised.
        policy_weights: `[n]`, on each sample's policy loss. None means 1.
        value_weights: The same for the value loss.

    Example:
        >>> import numpy as np
        >>> Regulation(np.ones(2), policy_weights=np.array([1, 0.5])).value_weights is None
        True
    """

    rewards: np.ndarray
    policy_weights: np.ndarray | None = None
    value_weights: np.ndarray | None = None


class Stateful:
    """The base of all three parts. One that remembers anything overrides both methods, so that it resumes.

    Args:
        context: What stays the same through the run.

    Example:
        >>> class Counting(Stateful):
        ...     count = 0
        ...
        ...     def get_state(self):
        ...         return {"count": self.count}
        ...
        ...     def set_state(self, state):
        ...         self.count = state["count"]
        >>> Counting(context=None).get_state()
        {'count': 0}
    """

    def __init__(self, context: Context) -> None:
        self.context = context

    def get_state(self) -> State:
        """Gives what a checkpoint keeps: arrays and JSON values, in nested dictionaries and lists."""
        return {}

    def set_state(self, state: State) -> None:
        """Goes on from a checkpoint.

        Args:
            state: What `get_state` gave.
        """


class Monitor(Stateful, ABC):
    """Describes each sample, for the estimator to judge.

    Example:
        >>> import numpy as np
        >>> from trustlab.mtr.parts import Experience
        >>> class Surprise(Monitor):
        ...     def describe(self, experience):
        ...         return {"surprise": experience.rewards - np.median(experience.rewards)}
        >>> Surprise(context=None).describe(Experience(0, *np.zeros((4, 3)), rewards=np.array([1, 1, 9])))
        {'surprise': array([0., 0., 8.])}
    """

    @abstractmethod
    def describe(self, experience: Experience) -> Descriptors:
        """Gives `{name: [n] array}`, or `{}` while it has nothing to say.

        Args:
            experience: A rollout before the update on it, or a review of replay.
        """

    def watch(self, actor: np.ndarray) -> None:
        """Is called after each update or, with `snapshots: minibatch`, after each minibatch step.

        Args:
            actor: The actor's flat parameters, which `context.actors` evaluates.
        """


class Estimator(Stateful, ABC):
    """Turns descriptors into experience trust.

    Example:
        >>> import numpy as np
        >>> class Threshold(Estimator):
        ...     def estimate(self, experience, descriptors):
        ...         return 1.0 * (abs(descriptors["surprise"]) < 3)
        >>> Threshold(context=None).estimate(None, {"surprise": np.array([0, 8])})
        array([1., 0.])
    """

    @abstractmethod
    def estimate(self, experience: Experience, descriptors: Descriptors) -> np.ndarray:
        """Gives the trust in each sample, `[n]`, from 0 to 1.

        Args:
            experience: The samples.
            descriptors: What the monitor said of them.
        """


class Regulator(Stateful, ABC):
    """Turns trust into the rewards and weights that are learnt from.

    Example:
        >>> import numpy as np
        >>> from trustlab.mtr.parts import Experience, Regulation
        >>> class Shrink(Regulator):
        ...     def regulate(self, experience, descriptors, trust):
        ...         return Regulation(trust * experience.rewards)
        >>> experience = Experience(0, *np.zeros((4, 2)), rewards=np.array([1.0, 9.0]))
        >>> Shrink(context=None).regulate(experience, {}, trust=np.array([1, 0])).rewards
        array([1., 0.])
    """

    @abstractmethod
    def regulate(self, experience: Experience, descriptors: Descriptors, trust: np.ndarray) -> Regulation:
        """Gives the rewards and weights to learn from.

        Args:
            experience: The samples.
            descriptors: What the monitor said of them.
            trust: What the estimator made of that, `[n]`.
        """
