"""What the fused update takes and gives. Arrays are float32 unless noted."""

from typing import NamedTuple

import numpy as np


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
