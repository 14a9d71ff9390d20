"""A stored PPO run as a function, in NumPy alone unless its network is the user's."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from trustlab.errors import InputError
from trustlab.packed.normalizers import standardize
from trustlab.plugin import RunSettings, Snapshot
from trustlab.trainers.ppo.network import layout_of, stored_spaces
from trustlab.trainers.ppo.settings import PPOSettings

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
}


class Policy:
    """Maps raw observations `[n, features]` to greedy actions, `[n]` or `[n, dimensions]`."""

    def __init__(self, settings: RunSettings, snapshot: Snapshot) -> None:
        self.agent, self.stored = cast(PPOSettings, settings.agent), snapshot.state["policy"]
        self.spaces = stored_spaces(snapshot.state)
        self.layout = layout_of(self.spaces, self.agent)
        self.moments: dict[str, np.ndarray] | None = self.stored["observations"]
        self._actor = self.own_module("actor") if self.agent.network else None

    @property
    def parameters(self) -> np.ndarray:
        """The built-in network's, as `layout` has them."""
        return self.stored["parameters"]

    def own_module(self, name: str) -> Any:
        """The `actor` or the `critic` as the user's torch module. It takes normalised observations."""
        from trustlab.packed.network import restored
        from trustlab.trainers.ppo.own import builders

        return restored(builders(self.agent, self.spaces)[name], self.stored[name])

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        return self.spaces.greedy(*self._outputs(observations), self.agent.scale_actions)

    def probabilities(self, observations: np.ndarray) -> np.ndarray:
        """Of each choice, `[n, choices]`."""
        if not self.spaces.discrete:
            raise InputError(
                "this policy's actions are continuous or compound, so they have no probabilities"
            )
        outputs, legal = self._outputs(observations)
        logits = np.where(True if legal is None else legal, outputs.astype(np.float64), -np.inf)
        odds = np.exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    def _outputs(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The actor's, and which options are legal."""
        x, spaces = np.asarray(observations), self.spaces
        if x.shape[1:] == spaces.shape and not spaces.masked:
            x = x.reshape(len(x), spaces.features)
        if x.shape[-1:] != (spaces.width,):
            masks = f" (the last {sum(spaces.choices)} are the action mask)" * spaces.masked
            raise InputError(f"this policy takes observations [n, {spaces.width}]{masks}, not {x.shape}")
        x, legal = spaces.split(x)
        if self.moments is not None:
            x = standardize(x, self.moments["mean"], self.moments["variance"])
        x = spaces.scaled(x).astype(np.float32)
        if self._actor is not None:
            import torch

            with torch.no_grad():
                outputs = self._actor(torch.from_numpy(x).reshape(-1, *spaces.shape)).numpy()
            return outputs.reshape(*x.shape[:-1], outputs.shape[-1]), legal
        *hidden, (last_weights, last_bias) = self.layout.actor.layers(self.parameters)
        for weights, bias in hidden:
            x = ACTIVATIONS[self.agent.activation](x @ weights + bias)
        return x @ last_weights + last_bias, legal
