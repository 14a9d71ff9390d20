"""A stored PPO run as a function, in NumPy alone."""

from collections.abc import Callable
from typing import cast

import numpy as np

from trustlab.errors import InputError
from trustlab.packed.normalizers import standardize
from trustlab.packed.spaces import Spaces
from trustlab.plugin import RunSettings, Snapshot
from trustlab.trainers.ppo.network import layout_of
from trustlab.trainers.ppo.settings import PPOSettings

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
}


class Policy:
    """Maps raw observations `[n, features]` to greedy actions, `[n]` or `[n, dimensions]`."""

    def __init__(self, settings: RunSettings, snapshot: Snapshot) -> None:
        agent, stored = cast(PPOSettings, settings.agent), snapshot.state["policy"]
        self.spaces = Spaces(**stored["spaces"])
        self.layout = layout_of(self.spaces, agent)
        self.parameters: np.ndarray = stored["parameters"]
        self.moments: dict[str, np.ndarray] | None = stored["observations"]
        self.activation = agent.activation

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        return self.spaces.greedy(self._outputs(observations))

    def probabilities(self, observations: np.ndarray) -> np.ndarray:
        """Of each choice, `[n, choices]`."""
        if not self.spaces.discrete:
            raise InputError("this policy's actions are continuous, so they have no probabilities")
        logits = self._outputs(observations).astype(np.float64)
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def _outputs(self, observations: np.ndarray) -> np.ndarray:
        x = np.asarray(observations)
        if x.shape[-1:] != (self.layout.features,):
            raise InputError(f"this policy takes observations [n, {self.layout.features}], not {x.shape}")
        if self.moments is not None:
            x = standardize(x, self.moments["mean"], self.moments["variance"])
        x = x.astype(np.float32)
        *hidden, (last_weights, last_bias) = self.layout.actor.layers(self.parameters)
        for weights, bias in hidden:
            x = ACTIVATIONS[self.activation](x @ weights + bias)
        return x @ last_weights + last_bias
