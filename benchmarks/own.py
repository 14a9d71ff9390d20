"""The loss and the network of docs/guides/own-algorithms.md."""

import math

from torch import nn


def kl_penalty(batch, now, params):
    log_ratio = now.log_prob - batch.log_prob
    ratio = log_ratio.exp()
    policy = -(ratio * batch.advantages).mean() + params["beta"] * (ratio - 1 - log_ratio).mean()
    return policy + 0.25 * (now.values - batch.returns).square().mean()


def network(shape, outputs, params):
    """Two hidden layers, so that it does the arithmetic of the built-in network and more."""
    first = nn.Flatten(), nn.Linear(math.prod(shape), 64), nn.LayerNorm(64), nn.ReLU()
    return nn.Sequential(*first, nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, outputs))
