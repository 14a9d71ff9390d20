"""The fused path's arithmetic. Each run of an array's first axis is computed alone, by default in float32."""

import math
from typing import NamedTuple

import numpy as np

from trustlab.engine.native import binding, library
from trustlab.engine.native.binding import call, per_run, read, read_optional, struct
from trustlab.engine.native.layout import Layout, Mlp


class Adam(NamedTuple):
    """Parameters and their optimiser, all C-contiguous and changed in place."""

    parameters: np.ndarray
    """`[runs, P]`, like the two moments."""
    first_moment: np.ndarray
    second_moment: np.ndarray
    steps: np.ndarray
    """`[runs]`, int64."""


class Samples(NamedTuple):
    """One rollout. Arrays are `[runs, n]` unless noted."""

    observations: np.ndarray
    """`[runs, n, features]`."""
    actions: np.ndarray
    """`[runs, n, *Layout.action_shape]`."""
    log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    policy_weights: np.ndarray | None = None
    """None is the same as ones, to the bit."""
    value_weights: np.ndarray | None = None
    values: np.ndarray | None = None
    """The critic's before the update. Only `value_clip` needs them."""
    masks: np.ndarray | None = None
    """`[runs, n, logits]`, booleans: the options that were allowed."""


class Hyper(NamedTuple):
    """Each is one number for all runs, or `[runs]`."""

    actor_lr: np.ndarray | float
    """Also of the log std."""
    critic_lr: np.ndarray | float
    clip: np.ndarray | float
    value_weight: np.ndarray | float
    entropy_weight: np.ndarray | float
    max_grad_norm: np.ndarray | float
    """Over all of a run's parameters, as torch's `clip_grad_norm_`. Infinity turns it off."""
    adam_eps: np.ndarray | float = 1e-5
    beta_1: np.ndarray | float = 0.9
    beta_2: np.ndarray | float = 0.999
    value_clip: np.ndarray | float = np.inf
    """How far a value may move before the loss stops rewarding it."""
    target_kl: np.ndarray | float = np.inf
    """A run's update ends before the first minibatch whose approximate KL is over 1.5 times this."""


class Losses(NamedTuple):
    """Means over the minibatches that a run looked at, each `[runs]`."""

    policy_loss: np.ndarray
    """mean(policy weight * -min(ratio * a, clipped ratio * a))"""
    value_loss: np.ndarray
    """mean(value weight of the sample * 0.5 * (value - return)²)"""
    entropy: np.ndarray
    approx_kl: np.ndarray
    """mean(ratio - 1 - log ratio)"""
    clip_fraction: np.ndarray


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
    """Draws the actions of a rollout's steps, from `parameters`, `observations` and `masks` as they then are.

    Its arrays are `[steps, runs, copies, ...]`. `noise` is uniform for choices, and else standard normal.
    """

    def __init__(
        self, layout: Layout, parameters: np.ndarray, observations: np.ndarray, masks: np.ndarray | None
    ) -> None:
        runs, size = binding.vector_shape(parameters, layout.size)
        longer = len(observations), runs, observations.shape[2]
        shape = longer[0] - 1, *longer[1:]
        self.noise, self.log_probs = np.zeros((*shape, *layout.action_shape), "f"), np.zeros(shape, "f")
        self.actions = np.zeros(self.noise.shape, np.float32 if layout.dimensions else np.int64)
        policy = binding.layout_struct(layout), binding.live("parameters", parameters, (runs, size))
        observations = binding.live("observations", observations, (*longer, layout.features))
        if masks is not None:
            binding.live("masks", masks, (*longer, sum(layout.options)), np.bool_)
        arrays = observations, self.noise, masks, self.actions, self.log_probs
        self._arguments, self._act = struct(*policy, runs, size, shape[2], *arrays), library.load().act

    def __call__(self, step: int) -> np.ndarray:
        actions = self.actions[step]
        if status := self._act(self._arguments, step):
            binding.check(status)
        return actions


class Standardiser:
    """Merges observations into `mean` and `variance`, `[runs, 1, features]`, and standardises them."""

    def __init__(
        self, mean: np.ndarray, variance: np.ndarray, copies: int, epsilon: float, limit: float
    ) -> None:
        runs, _, features = mean.shape
        moments = (
            binding.live("moments", each, (runs, 1, features), np.float64) for each in (mean, variance)
        )
        self._observations, self._settings = np.empty((runs, copies, features)), np.array([0, epsilon, limit])
        self._results = np.empty((runs, copies, features), np.float32)
        self._arguments = struct(
            self._observations, self._settings, *moments, self._results, runs, copies, features
        )
        self._take = library.load().take_observations

    def __call__(self, observations: np.ndarray, share: float) -> np.ndarray:
        """`share` is their part of all that were seen. The result is valid until the next call."""
        self._observations[...], self._settings[0] = observations, share
        self._take(self._arguments)
        return self._results


def log_probs(
    layout: Layout,
    parameters: np.ndarray,
    observations: np.ndarray,
    actions: np.ndarray,
    masks: np.ndarray | None = None,
) -> np.ndarray:
    """`[runs, n]`, the same to the bit as a Sampler gives and as an update's first step sees."""
    runs, size = binding.vector_shape(parameters, layout.size)
    samples = observations.shape[1]
    policy = binding.layout_struct(layout), read("parameters", parameters, (runs, size))
    observations = read("observations", observations, (runs, samples, layout.features))
    actions = read("actions", actions, (runs, samples, *layout.action_shape))
    masks = read_optional("masks", masks, (runs, samples, sum(layout.options)), np.bool_)
    found = np.empty((runs, samples), np.float32)
    call("act", struct(*policy, runs, size, samples, observations, actions, masks, None, found), 0)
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
    stopped: np.ndarray | None = None,
) -> Losses:
    """Takes an Adam step on each minibatch of each epoch, or on those in `steps`, counted across epochs.

    Advantages are standardised within each minibatch of more than one sample.
    `order` is `[runs, epochs, n]`: the samples in the order that each epoch visits them. The loss is
    policy loss + value_weight * value loss - entropy_weight * entropy. A gradient that isn't finite
    turns all of that run's parameters to NaN. `stopped` is `[runs]`, and carries from one call to the
    next which runs `target_kl` has stopped.
    """
    runs, count = shape = len(adam.parameters), samples.observations.shape[1]
    rollout = struct(
        read("observations", samples.observations, (*shape, layout.features)),
        read("actions", samples.actions, (*shape, *layout.action_shape)),
        read("log_probs", samples.log_probs, shape),
        read("advantages", samples.advantages, shape),
        read("returns", samples.returns, shape),
        read_optional("policy_weights", samples.policy_weights, shape),
        read_optional("value_weights", samples.value_weights, shape),
        read_optional("values", samples.values, shape),
        read_optional("masks", samples.masks, (*shape, sum(layout.options)), np.bool_),
    )
    if samples.values is None and not np.isinf(np.float32(hyper.value_clip)).all():
        raise ValueError("value_clip needs the samples' values")
    stopped = np.zeros(runs, bool) if stopped is None else binding.live("stopped", stopped, (runs,), np.bool_)
    schedule = binding.schedule_struct(order, runs, count, minibatch, steps)
    size = binding.vector_shape(adam.parameters, layout.size)[1]
    vectors = [binding.live(name, getattr(adam, name), (runs, size)) for name in Adam._fields[:3]]
    optimiser = struct(*vectors, binding.live("steps", adam.steps, (runs,), np.int64), size)
    losses = np.empty((len(Losses._fields), runs), np.float32)
    call(
        "ppo_update",
        binding.layout_struct(layout),
        optimiser,
        rollout,
        schedule,
        per_run(runs, hyper, np.float64),
        stopped,
        losses,
    )
    return Losses(*losses)
