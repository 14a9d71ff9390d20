"""Intervals for one sample of seeds. Seeds lie along the last axis, so curves and simulations work too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr, stdtr, stdtrit

FloatArray = NDArray[np.float64]

LEVEL = 0.95
ROUNDING = 1e-13


class Estimate(NamedTuple):
    """A value, its interval and its number of seeds: numbers, or arrays of one shape.

    Attributes:
        value: The estimate itself, such as a mean.
        low: The interval's lower end. It is NaN where seeds are too few, or their scores are all alike.
        high: Its upper end, likewise.
        n: The number of seeds.

    Example:
        >>> score = Estimate(value=10.0, low=8.0, high=12.0, n=5)
        >>> score.high - score.value
        2.0
    """

    value: Any
    low: Any
    high: Any
    n: Any


class Student(NamedTuple):
    """A value whose error, divided by the standard `error`, follows Student's t with `df` degrees."""

    value: Any
    error: Any
    df: Any
    n: Any

    def half_width(self, level: float = LEVEL) -> Any:
        return stdtrit(self.df, (1 + level) / 2) * self.error

    def interval(self, level: float = LEVEL) -> Estimate:
        """Scores that are all alike give none: they can't show how far another seed might fall."""
        half = np.where(self.error > ROUNDING * np.abs(self.value), self.half_width(level), np.nan)[()]
        return Estimate(self.value, self.value - half, self.value + half, self.n)

    @property
    def t(self) -> Any:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where((self.value == 0) & (self.error == 0), 0, self.value / self.error)[()]

    @property
    def p(self) -> Any:
        """The two-sided p-value against a true value of 0."""
        return 2 * stdtr(self.df, -np.abs(self.t))


def weighted_sum(parts: Sequence[Student], weights: Sequence[float]) -> Student:
    """A weighted sum of independent values, with Satterthwaite's degrees of freedom."""
    value = sum(weight * part.value for part, weight in zip(parts, weights, strict=True))
    variances = np.array([(weight * part.error) ** 2 for part, weight in zip(parts, weights, strict=True)])
    dfs = np.array([np.broadcast_to(part.df, variances.shape[1:]) for part in parts])
    total = variances.sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        df = np.where(total == 0, dfs.sum(0), 1 / ((variances / total) ** 2 / dfs).sum(0))
    return Student(value, np.sqrt(total), df[()], sum(part.n for part in parts))


def mean(values: ArrayLike, axis: int = -1) -> Student:
    """The mean of the finite values along `axis`."""
    values = np.asarray(values, dtype=np.float64)
    finite = np.isfinite(values)
    n = finite.sum(axis)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        centre = np.where(finite, values, 0).sum(axis) / n
        squares = np.where(finite, values - np.expand_dims(centre, axis), 0) ** 2
        return Student(centre, np.sqrt(squares.sum(axis) / (n - 1) / n), n - 1, n)


def student_interval(values: ArrayLike) -> Estimate:
    """The mean with Student's t interval, which is exact for normal scores and too narrow for skewed ones."""
    found = mean(values)
    return Estimate(found.value, found.value - found.half_width(), found.value + found.half_width(), found.n)


def widened(found: Student, values: ArrayLike, axis: int = -1) -> Student:
    """`found`, from the `values`, with its error raised by (1 + skewness²) / n to allow for skew.

    A two-sided t interval falls short by a term in skewness² / n (Hall, "The Bootstrap and Edgeworth
    Expansion"). The 1 stands for the skew that few seeds don't show. Both weights were chosen on real seeds:
    see benchmarks/coverage.py.
    """
    values = np.asarray(values, dtype=np.float64)
    plain = mean(values, axis)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        deviation = np.expand_dims(plain.error * np.sqrt(plain.df), axis)
        z = np.where(np.isfinite(values), values - np.expand_dims(plain.value, axis), 0) / deviation
        skewness = np.nan_to_num((z * z * z).sum(axis) / plain.n)
        return found._replace(error=found.error * (1 + (1 + skewness**2) / (found.df + 1)))


def mean_interval(values: ArrayLike, axis: int = -1, level: float = LEVEL) -> Estimate:
    """The mean over seeds, with a t interval that allows for skew. Only finite values count.

    Args:
        values: `[seeds]`, or an array with the seeds along `axis`.
        axis: The axis of the seeds.
        level: The confidence of the interval.

    Returns:
        An estimate with the shape of `values`, less that axis.

    Example:
        >>> mean, low, high, n = mean_interval([11, 13, 15, float("nan")])
        >>> print(f"{mean:.1f} ({low:.1f} to {high:.1f}) over {n} seeds")
        13.0 (6.4 to 19.6) over 3 seeds
    """
    return widened(mean(values, axis), values, axis).interval(level)


def middle_half(values: ArrayLike) -> FloatArray:
    """The values in order, without the lowest and the highest quarter (rounded down)."""
    ordered = np.sort(np.asarray(values, dtype=np.float64))
    n = ordered.shape[-1]
    return ordered[..., n // 4 : n - n // 4]


def iqm(values: ArrayLike) -> Any:
    """The interquartile mean."""
    return middle_half(values).mean(-1)


def winsorised(values: FloatArray) -> FloatArray:
    """The values with each outer quarter moved to the nearest value of the middle half."""
    middle = middle_half(values)
    return np.clip(values, middle[..., :1], middle[..., -1:])


def iqm_interval(values: FloatArray) -> Estimate:
    """The IQM with Yuen's t interval, widened for skew. A percentile bootstrap is too narrow at few seeds."""
    n, kept = values.shape[-1], middle_half(values).shape[-1]
    with np.errstate(invalid="ignore"):
        error = mean(winsorised(values)).error * np.sqrt(np.divide(n * (n - 1), kept * (kept - 1)))
    return widened(Student(iqm(values), error, kept - 1, n), values).interval()


def median_interval(values: FloatArray) -> Estimate:
    """The median between two order statistics. It holds for any distribution; 95% takes six seeds."""
    ordered, n = np.sort(values), values.shape[-1]
    median = np.median(ordered, axis=-1)
    outside = int(np.sum(2 * bdtr(np.arange(n), n, 0.5) <= 1 - LEVEL))
    if not outside:
        return Estimate(median, median * np.nan, median * np.nan, n)
    ends = np.array([ordered[..., outside - 1], ordered[..., n - outside]])
    low, high = np.where(ends[0] < ends[1], ends, np.nan)
    return Estimate(median, low, high, n)


def stack(estimates: Sequence[Estimate]) -> Estimate:
    """Several estimates as the points of one line.

    Args:
        estimates: One for each point.

    Returns:
        An estimate whose fields are lists, `[points]`.

    Example:
        >>> from trustlab.plugin.figures import Estimate
        >>> stack([Estimate(1, 0, 2, 5), Estimate(4, 3, 5, 5)])
        Estimate(value=[1, 4], low=[0, 3], high=[2, 5], n=[5, 5])
    """
    return Estimate(*(list(column) for column in zip(*estimates, strict=True)))
