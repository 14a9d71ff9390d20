"""Tells true rewards from replaced ones by their residuals.

A true reward is a sharp function of its transition, so its residual is narrow: Student's t. A replaced one has
nothing to do with the transition, so it is broad: a Gaussian over the reward itself. Nothing here needs the true
ones to be the majority.
"""

from typing import NamedTuple

import numpy as np

FREEDOM = 4
"""The t distribution's degrees of freedom: tails heavy enough for a model's own errors."""
PEAK = 3 / 8
"""Its density at 0."""
ITERATIONS = 8
FLOOR = 1e-3
"""The narrowest scale, as a share of the rewards' standard deviation."""
BROADER = 4
"""The broad component is at least this many times as wide, or it could take half of any plain noise."""


class Split(NamedTuple):
    trust: np.ndarray
    """The posterior of the narrow component."""
    weights: np.ndarray
    """What each sample should count for in the next least-squares fit."""
    likelihood: float
    """Mean, of the logarithm."""


def split(residuals: np.ndarray, rewards: np.ndarray) -> Split:
    """Fits both components and their shares by EM."""
    spread = rewards.std()
    if not 0 < spread < np.inf:
        return Split(np.ones(len(rewards)), np.ones(len(rewards)), 0.0)
    rewards, squares = (rewards - rewards.mean()) / spread, np.square(residuals / spread)
    variance = max(np.quantile(squares, 0.25), FLOOR**2)
    share, centre, broad_variance = 0.8, 0.0, 1.0
    for _ in range(ITERATIONS):
        closeness = 1 / (1 + squares / (FREEDOM * variance))
        narrow = share * PEAK / np.sqrt(variance) * closeness * closeness * np.sqrt(closeness)
        broad_variance = max(broad_variance, BROADER**2 * variance, 0.25)
        distances = np.square(rewards - centre)
        broad = (1 - share) / np.sqrt(2 * np.pi * broad_variance) * np.exp(distances / (-2 * broad_variance))
        total = narrow + broad + 1e-300
        trust, doubt = narrow / total, broad / total
        weights = trust * closeness
        # One imagined sample on each side keeps either component from vanishing.
        trusted, doubted = trust.sum() + 1, doubt.sum() + 1
        share = trusted / (trusted + doubted)
        variance = max(weights @ squares / (weights.sum() + 1e-12), FLOOR**2)
        centre, broad_variance = doubt @ rewards / doubted, (doubt @ distances + 1) / doubted
    return Split(trust, weights, float(np.log(total / spread).mean()))
