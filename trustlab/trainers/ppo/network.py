"""The sizes and first weights of a run's actor and critic."""

import numpy as np

from trustlab.packed.native.layout import Activation, Head, Layout
from trustlab.plugin import Spaces, State
from trustlab.streams import stream
from trustlab.trainers.ppo.settings import PPOSettings


def layout_of(spaces: Spaces, agent: PPOSettings) -> Layout:
    """The built-in network's. Only the kernels read its activation, and they never serve ELU."""
    activation: Activation = "relu" if agent.activation == "relu" else "tanh"
    network = agent.hidden, agent.hidden, activation
    if spaces.discrete:
        return Layout(spaces.features, spaces.choices[0], "categorical", *network)
    head: Head = "state_gaussian" if agent.state_dependent_std else "gaussian"
    return Layout(spaces.features, len(spaces.low), head, *network, spaces.choices)


def stored_spaces(state: State) -> Spaces:
    if "spaces" in state:
        return Spaces.from_state(state["spaces"])
    first = state["policy"]["spaces"]  # As the first release stored them.
    if first["low"] is None:
        return Spaces.plain(first["features"], [first["actions"]])
    return Spaces.plain(first["features"], (), first["low"], first["high"])


def initial_parameters(layout: Layout, seed: int, log_std: float, critic_gain: float) -> np.ndarray:
    """Orthogonal weights and zero biases. The actor ends small, so that no action starts favoured."""
    parameters = np.zeros(layout.size, np.float32)
    for name, mlp, last_gain in (("actor", layout.actor, 0.01), ("critic", layout.critic, critic_gain)):
        layers = mlp.layers(parameters)
        for depth, (weights, _) in enumerate(layers):
            gain = last_gain if depth == len(layers) - 1 else np.sqrt(2)
            weights[...] = gain * _orthogonal(stream(seed, f"{name} weights", depth), *weights.shape)
    parameters[layout.log_std] = log_std
    if layout.head == "state_gaussian":
        _, last_bias = layout.actor.layers(parameters)[-1]
        last_bias[sum(layout.options) + layout.dimensions :] = log_std
    return parameters


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))
    return q if rows >= columns else q.T
