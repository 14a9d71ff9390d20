"""Tells true rewards from replaced ones by their residuals.

A true reward is a sharp function of its transition, so its residual is narrow. A replaced one has nothing to
do with the transition, so it is broad, about a centre of its own. Neither has to be the majority.
"""

from typing import NamedTuple

import numpy as np

ITERATIONS = 12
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
    """The mean of its logarithm."""


def student(squares: np.ndarray, variance: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The density of Student's t with 4 degrees of freedom, and the weights that EM fits it by."""
    closeness = 1 / (1 + squares / (4 * variance))
    return 3 / 8 / np.sqrt(variance) * closeness * closeness * np.sqrt(closeness), closeness


def split(residuals: np.ndarray, rewards: np.ndarray) -> Split:
    """Fits both components and their shares by EM. Their heavy tails allow for the model's own errors."""
    spread = rewards.std()
    if not (0 < spread < np.inf and np.isfinite(residuals).all()):
        return Split(np.ones(len(rewards)), np.ones(len(rewards)), 0.0)
    rewards, squares = (rewards - rewards.mean()) / spread, np.square(residuals / spread)
    variance = max(np.quantile(squares, 0.15), FLOOR**2)
    share, centre, broad_variance = 0.9, 0.0, 1.0
    for _ in range(ITERATIONS):
        distances = np.square(rewards - centre)
        narrow, near_prediction = student(squares, variance)
        broad, near_centre = student(distances, max(broad_variance, BROADER**2 * variance, 0.1))
        total = share * narrow + (1 - share) * broad
        trust = share * narrow / total
        weights, broad_weights = trust * near_prediction, (1 - trust) * near_centre
        # One imagined sample on each side keeps either component from vanishing.
        share = (trust.sum() + 1) / (len(trust) + 2)
        variance = max(weights @ squares / weights.sum(), FLOOR**2)
        doubted = broad_weights.sum() + 1
        centre, broad_variance = broad_weights @ rewards / doubted, (broad_weights @ distances + 1) / doubted
    return Split(trust, weights, float(np.log(total / spread).mean()))
