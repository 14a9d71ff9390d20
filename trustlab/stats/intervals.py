"""Intervals for one sample of seeds. Each function works along an axis, so it serves curves too."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

FloatArray = NDArray[np.float64]

LEVEL = 0.95


class Estimate(NamedTuple):
    """A value and its interval. The ends are NaN where there are too few seeds for one."""

    value: FloatArray
    low: FloatArray
    high: FloatArray
    n: NDArray[np.int64]


def t_interval(value: FloatArray, error: FloatArray, df: ArrayLike, level: float) -> tuple[FloatArray, ...]:
    """The two ends of `value` ± t × `error`."""
    half = stdtrit(df, (1 + level) / 2) * error
    return value - half, value + half


def mean_interval(values: ArrayLike, axis: int = -1, level: float = LEVEL) -> Estimate:
    """The mean along `axis` with Student's t interval. `n` counts the finite values, which alone are used."""
    values = np.asarray(values, dtype=np.float64)
    finite = np.isfinite(values)
    n = finite.sum(axis)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.where(finite, values, 0).sum(axis) / n
        squares = np.where(finite, values - np.expand_dims(mean, axis), 0) ** 2
        error = np.sqrt(squares.sum(axis) / (n - 1) / n)
    low, high = t_interval(mean, error, n - 1, level)
    return Estimate(mean, low, high, n)
