"""The fused path's arithmetic. Arrays have a leading runs axis, and each run is computed alone."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from trustlab.packed.native import binding, library
from trustlab.packed.native.arguments import Adam, Hyper, Losses, Samples
from trustlab.packed.native.binding import call, per_run, read, read_optional, struct
from trustlab.packed.native.layout import Layout, Mlp


def action_shape(layout: Layout, runs: int, samples: int) -> tuple[int, ...]:
    return (runs, samples, *layout.action_shape)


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


class _Acting:
    def __init__(
        self, layout: Layout, parameters: np.ndarray, copies: int, masked: bool, outputs_given: bool
    ) -> None:
        runs, size = parameters.shape
        shape = action_shape(layout, runs, copies)
        self._inputs = np.empty((runs, copies, layout.actor.widths[-outputs_given]), np.float32)
        self._noise = np.empty(shape, np.float32)
        self._masks = np.ones((runs, copies, sum(layout.options)), bool) if masked else None
        actions = np.empty(shape, np.float32 if layout.dimensions else np.int64)
        self._drawn = actions, np.empty((runs, copies), np.float32)
        policy = binding.layout_struct(layout), binding.live("parameters", parameters, (runs, size))
        given = self._inputs, self._noise, self._masks
        self._arguments = struct(*policy, runs, size, copies, *given, *self._drawn, 0, outputs_given)
        self._act = library.load().act

    def _draw(
        self, inputs: np.ndarray, noise: np.ndarray, masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions and their log-probabilities, valid until the next call.

        Noise has the actions' shape: uniform for choices, and standard normal for numbers.
        """
        self._inputs[...] = inputs
        self._noise[...] = noise
        if self._masks is not None:
            self._masks[...] = masks
        if status := self._act(self._arguments):
            binding.check(status)
        return self._drawn


class Sampler(_Acting):
    """Draws actions for the observations of `copies` environments a run, from `parameters` as they are."""

    def __init__(self, layout: Layout, parameters: np.ndarray, copies: int, masked: bool = False) -> None:
        binding.vector_shape(parameters, layout.size)
        super().__init__(layout, parameters, copies, masked, outputs_given=False)

    __call__ = _Acting._draw


class Drawer(_Acting):
    """The same, from the outputs of an actor that is computed elsewhere."""

    def __init__(self, layout: Layout, runs: int, copies: int, masked: bool) -> None:
        self._log_stds = np.zeros((runs, layout.size - layout.log_std.start), np.float32)
        super().__init__(layout, self._log_stds, copies, masked, outputs_given=True)

    def __call__(
        self, outputs: np.ndarray, log_stds: np.ndarray, noise: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        self._log_stds[...] = log_stds
        return self._draw(outputs, noise, masks)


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


class Generators:
    """Draws from many NumPy generators in one call, exactly as each would by itself."""

    def __init__(self, generators: Sequence[np.random.Generator]) -> None:
        numpys, self._generators = ctypes.CDLL(np.random._generator.__file__), generators
        fills = numpys.random_standard_uniform_fill_f, numpys.random_standard_normal_fill_f
        self._fills = [ctypes.cast(fill, ctypes.c_void_p).value for fill in fills]
        self._states = struct(*(rng.bit_generator.ctypes.bit_generator.value for rng in generators))

    def __call__(self, shape: Sequence[int], normal: bool) -> np.ndarray:
        """Uniform or standard normal float32 numbers, `[generators, *shape]`."""
        drawn = np.empty((len(self._generators), *shape), np.float32)
        call("draw_each", self._fills[normal], self._states, len(drawn), math.prod(shape), drawn)
        return drawn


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
    actions = read("actions", actions, action_shape(layout, runs, samples))
    masks = read_optional("masks", masks, (runs, samples, sum(layout.options)), np.bool_)
    found = np.empty((runs, samples), np.float32)
    call("act", struct(*policy, runs, size, samples, observations, actions, masks, None, found, 0, 0))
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
        read("actions", samples.actions, action_shape(layout, *shape)),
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
    optimiser = binding.adam_struct(adam, layout.size)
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
