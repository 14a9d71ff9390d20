"""The fused path's arithmetic. Arrays have a leading runs axis, and each run is computed alone."""

import math

import numpy as np

from trustlab.packed.native import binding, library
from trustlab.packed.native.arguments import Adam, Hyper, Losses, Samples
from trustlab.packed.native.binding import call, per_run, read, read_optional, struct
from trustlab.packed.native.layout import Layout, Mlp


def action_shape(layout: Layout, runs: int, samples: int) -> tuple[int, ...]:
    return (runs, samples) if layout.head == "categorical" else (runs, samples, layout.actions)


def forward(mlp: Mlp, parameters: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """`[runs, n, out]` from parameters `[runs, P]` and inputs `[runs, n, in]`, or `[n, in]` for all runs.

    A row's bits depend neither on n nor on its position.
    """
    runs, size = binding.vector_shape(parameters, mlp.span.stop)
    shape = (inputs.shape[-2], mlp.widths[0])
    shared = inputs.ndim == 2
    inputs = read("inputs", inputs, shape if shared else (runs, *shape))
    parameters = read("parameters", parameters, (runs, size))
    outputs = np.empty((runs, shape[0], mlp.widths[-1]), np.float32)
    stride = 0 if shared else math.prod(shape)
    call("forward", binding.mlp_struct(mlp), parameters, runs, size, inputs, stride, shape[0], outputs)
    return outputs


class Sampler:
    """Draws actions for `copies` environments a run, from whatever `parameters` holds at the time."""

    def __init__(self, layout: Layout, parameters: np.ndarray, copies: int) -> None:
        runs, size = binding.vector_shape(parameters, layout.size)
        shape = action_shape(layout, runs, copies)
        self._observations = np.empty((runs, copies, layout.features), np.float32)
        self._noise = np.empty(shape, np.float32)
        actions = np.empty(shape, np.int64 if layout.head == "categorical" else np.float32)
        self._drawn = actions, np.empty((runs, copies), np.float32)
        policy = binding.layout_struct(layout), binding.live("parameters", parameters, (runs, size))
        self._arguments = struct(
            *policy, runs, size, copies, self._observations, self._noise, *self._drawn, 0
        )
        self._act = library.load().act

    def __call__(self, observations: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Actions and their log-probabilities, valid until the next call.

        Noise is uniform `[runs, copies]` for choices, else standard normal `[runs, copies, dimensions]`.
        """
        self._observations[...] = observations
        self._noise[...] = noise
        if status := self._act(self._arguments):
            binding.check(status)
        return self._drawn


def log_probs(
    layout: Layout, parameters: np.ndarray, observations: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """`[runs, n]`, the same to the bit as a Sampler gives and as an update's first step sees."""
    runs, size = binding.vector_shape(parameters, layout.size)
    samples = observations.shape[1]
    policy = binding.layout_struct(layout), read("parameters", parameters, (runs, size))
    observations = read("observations", observations, (runs, samples, layout.features))
    actions = read("actions", actions, action_shape(layout, runs, samples))
    found = np.empty((runs, samples), np.float32)
    call("act", struct(*policy, runs, size, samples, observations, actions, None, found, 0))
    return found


def gae(
    rewards: np.ndarray,
    values: np.ndarray,
    successor_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: np.ndarray | float,
    lam: np.ndarray | float,
) -> tuple[np.ndarray, np.ndarray]:
    """Advantages and returns. Arrays are `[runs, steps, copies]`; a terminal step's successor is ignored."""
    runs, steps, copies = shape = rewards.shape
    advantages, returns = np.empty(shape, np.float32), np.empty(shape, np.float32)
    arrays = (
        read("rewards", rewards, shape),
        read("values", values, shape),
        read("successor_values", successor_values, shape),
        read("terminated", terminated, shape, np.bool_),
        read("truncated", truncated, shape, np.bool_),
    )
    call("gae", *arrays, per_run(runs, (gamma, lam)), runs, steps, copies, advantages, returns)
    return advantages, returns


def ppo_update(
    layout: Layout,
    adam: Adam,
    samples: Samples,
    order: np.ndarray,
    minibatch: int,
    hyper: Hyper,
    steps: range | None = None,
) -> Losses:
    """Takes an Adam step on each minibatch of each epoch, or on those in `steps`, counted across epochs.

    Advantages are standardised within each minibatch of more than one sample.
    `order` is `[runs, epochs, n]`: the samples in the order that each epoch visits them. The loss is
    policy loss + value_weight * value loss - entropy_weight * entropy. A gradient that isn't finite
    turns all of that run's parameters to NaN.
    """
    runs, count = shape = len(adam.parameters), samples.observations.shape[1]
    rollout = struct(
        read("observations", samples.observations, (*shape, layout.features)),
        read("actions", samples.actions, action_shape(layout, *shape)),
        read("log_probs", samples.log_probs, shape),
        read("advantages", samples.advantages, shape),
        read("returns", samples.returns, shape),
        read_optional("policy_weights", samples.policy_weights, shape),
        read_optional("value_weights", samples.value_weights, shape),
    )
    schedule = binding.schedule_struct(order, runs, count, minibatch, steps)
    optimiser = binding.adam_struct(adam, layout.size)
    losses = np.empty((len(Losses._fields), runs), np.float32)
    call(
        "ppo_update",
        binding.layout_struct(layout),
        optimiser,
        rollout,
        schedule,
        per_run(runs, hyper),
        losses,
    )
    return Losses(*losses)
