"""A paper's claim as a statistic of our seeds, a range in which the claim is true, and so a verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from math import inf
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from trustlab.stats import differences
from trustlab.stats.intervals import Estimate, FloatArray, student_interval

HOLDS, FAILS, OPEN, CALIBRATED = VERDICTS = ("holds", "doesn't hold", "can't tell", "calibrated")


class Statistic:
    """An estimate that can be taken again on any of its seeds. The arrays are paired by seed."""

    def __init__(self, estimator: Callable[..., Estimate], *arrays: FloatArray) -> None:
        self._estimator, self._arrays = estimator, np.array(arrays)
        self._arrays = self._arrays[:, np.isfinite(self._arrays).all(0)]
        self.estimate = estimator(*self._arrays)

    def on_every(self, seeds: int) -> Estimate:
        """For each way to choose that many of the seeds."""
        chosen = np.array(list(combinations(range(self._arrays.shape[1]), seeds)))
        return self._estimator(*self._arrays[:, chosen])


def mean(values: FloatArray) -> Statistic:
    return Statistic(student_interval, values)


def variance_ratio(first: FloatArray, second: FloatArray) -> Statistic:
    return Statistic(lambda a, b: differences.variance_ratio([a], [b]), first, second)


def ratio(first: FloatArray, second: FloatArray) -> Statistic:
    return Statistic(fieller, first, second)


def share_positive(values: FloatArray) -> Statistic:
    return Statistic(_clopper_pearson, values)


def fieller(a: FloatArray, b: FloatArray) -> Estimate:
    """The ratio of means, among the ratios that a paired t test wouldn't reject. NaN if unbounded."""
    n = a.shape[-1]

    def form(x: FloatArray, y: FloatArray) -> FloatArray:
        product = x.mean(-1) * y.mean(-1)
        return product - stdtrit(n - 1, 0.975) ** 2 * ((x * y).mean(-1) - product) / (n - 1)

    with np.errstate(invalid="ignore", divide="ignore"):
        scale = np.where(form(b, b) > 0, form(b, b), np.nan)
        half = np.sqrt(np.maximum(form(a, b) ** 2 - form(a, a) * scale, 0))
        return Estimate(a.mean(-1) / b.mean(-1), (form(a, b) - half) / scale, (form(a, b) + half) / scale, n)


def _clopper_pearson(values: FloatArray) -> Estimate:
    n, k = values.shape[-1], (values > 0).sum(-1)
    low = np.where(k > 0, betaincinv(k, n - k + 1, 0.025), 0)[()]
    return Estimate(k / n, low, np.where(k < n, betaincinv(k + 1, n - k, 0.975), 1)[()], n)


class Range(NamedTuple):
    """Where a claim is true, ends excluded, and the paper's figure as it is to be shown."""

    low: float
    high: float
    paper: str = ""

    def has(self, low: Any, high: Any) -> Any:
        return (self.low < low) & (high < self.high)


def effect(size: float, none: float = 0, paper: str = "") -> Range:
    """At least half of the way from no effect to the paper's."""
    half, paper = (size + none) / 2, paper or f"{size:g}"
    return Range(half, inf, paper) if size > none else Range(-inf, half, paper)


def near(figure: float, within: float) -> Range:
    return Range(figure - within, figure + within, f"{figure:g}")


def over(low: float, paper: str = "") -> Range:
    return Range(low, inf, paper)


def under(high: float, paper: str = "") -> Range:
    return Range(-inf, high, paper)


@dataclass(frozen=True)
class Claim:
    text: str
    statistic: Statistic
    true_if: Range
    calibrated: bool = False
    """A constant of ours was fitted to this figure. A match is then no evidence, but a miss still is."""

    @property
    def verdict(self) -> str:
        _, low, high, _ = self.statistic.estimate
        if high <= self.true_if.low or low >= self.true_if.high:
            return FAILS
        if self.calibrated:
            return CALIBRATED
        return HOLDS if self.true_if.has(low, high) else OPEN

    def shown_by(self, seeds: int) -> tuple[float, float]:
        """How often that few seeds put the estimate, and how often its whole interval, in the true range."""
        value, low, high, _ = self.statistic.on_every(seeds)
        return self.true_if.has(value, value).mean(), self.true_if.has(low, high).mean()
