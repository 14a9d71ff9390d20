"""Two arms side by side. Seeds lie along the last axis; `Tasks` holds one such array for each task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtri, ndtr, ndtri

from trustlab.stats.intervals import LEVEL, Estimate, FloatArray, Student, mean, weighted_sum, widened

Tasks = Sequence[FloatArray]

POWER = 0.8
UNSEEN_KURTOSIS = 5
"""Over the number of seeds, the excess kurtosis that they are taken to hide. Chosen on real seeds."""


def task_mean(tasks: Tasks) -> Student:
    """The mean of the tasks' means."""
    return weighted_sum([mean(scores) for scores in tasks], [1 / len(tasks)] * len(tasks))


def task_mean_interval(tasks: Tasks) -> Estimate:
    """That mean, with an interval that allows for each task's skew."""
    parts = [widened(mean(scores), scores) for scores in tasks]
    return weighted_sum(parts, [1 / len(tasks)] * len(tasks)).interval()


def welch(a: Tasks, b: Tasks) -> Student:
    """The difference of means between independent seeds."""
    return weighted_sum([task_mean(a), task_mean(b)], [1, -1])


def paired(a: Tasks, b: Tasks) -> Student:
    """The difference of means between arms that have the same seeds in the same order."""
    return task_mean([ours - theirs for ours, theirs in zip(a, b, strict=True)])


def holm(p: ArrayLike, family: int | None = None) -> FloatArray:
    """Holm's adjusted p-values. `family` also counts tests that could have been shown instead of these."""
    p = np.asarray(p, dtype=np.float64)
    order = np.argsort(p)
    factors = (family or p.shape[-1]) - np.arange(p.shape[-1])
    adjusted = np.maximum.accumulate(np.take_along_axis(p, order, -1) * factors, axis=-1)
    return np.take_along_axis(np.minimum(adjusted, 1), np.argsort(order), -1)


def holm_level(adjusted: ArrayLike, family: int, alpha: float) -> float:
    """The level at which exactly those intervals exclude 0 whose `adjusted` p-values are under `alpha`.

    It is that of the step at which Holm's procedure stopped.
    """
    return 1 - alpha / max(family - int(np.sum(np.asarray(adjusted) < alpha)), 1)


def seeds_to_tell(difference: Student, seeds: float, alpha: float) -> float:
    """Seeds an arm at which a t test finds this difference, seen on `seeds`, four times in five.

    Guenther's approximation. It takes the observed difference for the true one, so it is a rough guide.
    """
    if difference.t == 0:
        return np.inf
    z = ndtri(1 - alpha / 2)
    return float(np.ceil(seeds * ((z + ndtri(POWER)) / difference.t) ** 2 + z**2 / 2))


def improvement(a: Tasks, b: Tasks, level: float = LEVEL) -> Estimate:
    """The chance that a run of `a` scores above a run of `b` on a random task, ties counting half.

    The interval is Newcombe's score interval, which keeps a width when every run of one arm wins. It excludes
    an even chance exactly when `improvement_p` is under 1 − `level`.
    """
    sizes = [(ours.shape[-1], theirs.shape[-1]) for ours, theirs in zip(a, b, strict=True)]
    seen = np.mean([_share_above(ours, theirs) for ours, theirs in zip(a, b, strict=True)], axis=0)
    constant = sum(1 / (m * n) for m, n in sizes) / len(sizes) ** 2
    slope = sum(((m + n) / 2 - 1) / (m * n) for m, n in sizes) / len(sizes) ** 2
    continuity = 0.5 / max(m * n for m, n in sizes) / len(sizes)
    inside, outside = np.array([seen, seen]), np.array([seen * 0, seen * 0 + 1])
    for _ in range(30):
        chance = (inside + outside) / 2
        shape = (1 - chance) / (2 - chance) + chance / (1 + chance)
        variance = chance * (1 - chance) * (constant + slope * shape)
        fits = (
            np.maximum(np.abs(chance - seen) - continuity, 0) ** 2 <= ndtri((1 + level) / 2) ** 2 * variance
        )
        inside, outside = np.where(fits, chance, inside), np.where(fits, outside, chance)
    fewest = int(np.min(sizes))
    low, high = inside if fewest > 1 else inside * np.nan
    return Estimate(seen, low, high, fewest)


def improvement_p(a: Tasks, b: Tasks) -> Any:
    """The two-sided p-value against an even chance: Mann and Whitney's test, with tasks as equal strata."""
    sizes = [(ours.shape[-1], theirs.shape[-1]) for ours, theirs in zip(a, b, strict=True)]
    lead = sum(_share_above(ours, theirs) - 0.5 for ours, theirs in zip(a, b, strict=True))
    # Without this correction for continuity, three seeds give over 6% false positives.
    beyond = np.maximum(np.abs(lead) - 0.5 / max(m * n for m, n in sizes), 0)
    return 2 * ndtr(-beyond / np.sqrt(sum((m + n + 1) / (12 * m * n) for m, n in sizes)))


def _share_above(a: FloatArray, b: FloatArray) -> Any:
    """Mann and Whitney's U over the number of pairs, by sorting with ties broken each way in turn."""
    m, n = a.shape[-1], b.shape[-1]
    ties_lose = np.argsort(np.concatenate([a, b], -1), kind="stable") < m
    ties_win = np.argsort(np.concatenate([b, a], -1), kind="stable") >= n
    ranks = (ties_lose @ np.arange(m + n) + ties_win @ np.arange(m + n)) / 2
    return (ranks - m * (m - 1) / 2) / (m * n)


def seed_variance(tasks: Tasks) -> Any:
    """The variance between seeds of the same task, pooled over tasks."""
    with np.errstate(invalid="ignore", over="ignore"):
        return (_deviations(tasks, np.mean) ** 2).sum(-1) / _degrees(tasks)


def variance_ratio(a: Tasks, b: Tasks, unseen_kurtosis: float = 0) -> Estimate:
    """The seed variance of `a` over that of `b`.

    An F interval, with the degrees of freedom cut for heavy tails as Shoemaker does. The kurtosis is taken
    about the median, since few seeds understate it about the mean, and is never less than a normal's.
    """
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        variances = seed_variance(a), seed_variance(b)
        scaled = [_deviations(arm, np.median) / np.sqrt(seed_variance(arm))[..., None] for arm in (a, b)]
        fourth = sum((deviations**4).sum(-1) for deviations in scaled)
        count = sum(deviations.shape[-1] for deviations in scaled)
        excess = np.maximum(fourth * count / (_degrees(a) + _degrees(b)) ** 2 - 3, 0)
        excess = excess + unseen_kurtosis / (count / 2)
        dfs = [2 / (np.divide(2, _degrees(arm)) + excess / (_degrees(arm) + len(arm))) for arm in (a, b)]
        ratio = variances[0] / variances[1]
        low, high = (ratio / fdtri(dfs[0], dfs[1], tail) for tail in ((1 + LEVEL) / 2, (1 - LEVEL) / 2))
        low, high = np.where(low < high, [low, high], np.nan)
    return Estimate(ratio, low, high, min(scores.shape[-1] for scores in (*a, *b)))


def _deviations(tasks: Tasks, centre: Any) -> FloatArray:
    # Taking the first score off first makes equal scores deviate by exactly 0.
    shifted = [scores - scores[..., :1] for scores in tasks]
    return np.concatenate([scores - centre(scores, axis=-1, keepdims=True) for scores in shifted], -1)


def _degrees(tasks: Tasks) -> int:
    return sum(scores.shape[-1] - 1 for scores in tasks)
