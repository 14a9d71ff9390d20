"""Whether a study's points differ by more than their seeds do, and by how much they can at most."""

import math
from typing import NamedTuple

import numpy as np

from trustlab.stats.intervals import LEVEL, FloatArray


class Spread(NamedTuple):
    p: float
    """The chance of points this far apart if all were equally good; NaN if nothing shows the noise."""
    gap: float
    """Between the best point's mean and the worst's."""
    bound: float
    """No two points' true means are further apart, at 95% confidence for all pairs together (Tukey)."""


def spread(scores: FloatArray, repeated: FloatArray | None = None) -> Spread:
    """A two-way analysis of variance of `[points, seeds]`, whose seeds are shared.

    With one seed a point, the noise is taken from `repeated`: some of the points on more seeds.
    """
    from scipy import stats

    points, seeds = scores.shape
    means = scores.mean(1)
    if not np.ptp(scores, axis=0).any():
        return Spread(1, 0, 0)
    noisy = scores if seeds > 1 or repeated is None else repeated
    if not (df := (len(noisy) - 1) * (noisy.shape[1] - 1)):
        return Spread(math.nan, float(np.ptp(means)), math.nan)
    residuals = noisy - noisy.mean(0) - noisy.mean(1, keepdims=True) + noisy.mean()
    variance = (residuals**2).sum() / df / seeds
    p = stats.f.sf(means.var(ddof=1) / variance, points - 1, df) if variance else 0
    margin = stats.studentized_range.ppf(LEVEL, points, df) * math.sqrt(variance)
    return Spread(float(p), float(np.ptp(means)), float(np.ptp(means) + margin))
