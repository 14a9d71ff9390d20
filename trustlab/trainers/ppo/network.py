"""The sizes and first weights of a run's actor and critic."""

from typing import NamedTuple, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, flatdim

from trustlab.packed.native.layout import Head, Layout
from trustlab.streams import stream
from trustlab.trainers.ppo.settings import PPOSettings


class Spaces(NamedTuple):
    """What a policy needs to know of its environment, in a form that can be stored."""

    features: int
    actions: int
    """Choices, or dimensions of a continuous action."""
    low: np.ndarray | None = None
    """With `high`, the bounds of a continuous action."""
    high: np.ndarray | None = None

    @classmethod
    def of(cls, observations: Space, actions: Space) -> Self:
        bounds = (actions.low, actions.high) if isinstance(actions, Box) else (None, None)
        return cls(flatdim(observations), flatdim(actions), *bounds)

    @property
    def discrete(self) -> bool:
        return self.low is None

    @property
    def observation_space(self) -> Space:
        return Box(-np.inf, np.inf, (self.features,), np.float32)

    @property
    def action_space(self) -> Space:
        if self.low is None or self.high is None:
            return Discrete(self.actions)
        return Box(self.low, self.high, dtype=self.low.dtype.type)

    def layout(self, agent: PPOSettings) -> Layout:
        continuous: Head = "state_gaussian" if agent.state_dependent_std else "gaussian"
        head: Head = "categorical" if self.discrete else continuous
        return Layout(self.features, self.actions, head, agent.hidden, agent.hidden)

    def greedy(self, outputs: np.ndarray) -> np.ndarray:
        """The likeliest actions, from the actor's outputs `[..., outputs]`."""
        if self.discrete:
            return outputs.argmax(-1)
        return np.clip(outputs[..., : self.actions], self.low, self.high)


def initial_parameters(layout: Layout, seed: int, log_std: float) -> np.ndarray:
    """Orthogonal weights and zero biases. The actor ends small, so that no action starts favoured."""
    parameters = np.zeros(layout.size, np.float32)
    for name, mlp, last_gain in (("actor", layout.actor, 0.01), ("critic", layout.critic, 1.0)):
        layers = mlp.layers(parameters)
        for depth, (weights, _) in enumerate(layers):
            gain = last_gain if depth == len(layers) - 1 else np.sqrt(2)
            weights[...] = gain * _orthogonal(stream(seed, f"{name} weights", depth), *weights.shape)
    parameters[layout.log_std] = log_std
    if layout.head == "state_gaussian":
        _, last_bias = layout.actor.layers(parameters)[-1]
        last_bias[layout.actions :] = log_std
    return parameters


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))
    return q if rows >= columns else q.T
