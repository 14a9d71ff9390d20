"""What each factor of a grid, and each pair of factors, does to the score. Seeds are blocks."""

import math
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from trustlab.stats.intervals import Estimate, FloatArray, Student, widened

IntArray = NDArray[np.intp]
Term = tuple[int, ...]
"""The index of one factor, or of the two that interact."""

BLOCK_WHEN_SHARING = 0.8
OWN_ERROR_PENALTY = 10
ROUNDING = 1e-22
"""A variance that a fit can't tell from 0, where the largest score is 1."""


class Test(NamedTuple):
    share: float
    """Of the variance between all runs: η², with each cell weighing alike."""
    own_f: float
    """Against the term's own variation between seeds, as in an analysis of repeated measures."""
    pooled_f: float
    """Against the variation of all terms, as in an analysis of randomised blocks."""
    p: float


def columns(shape: tuple[int, ...]) -> int:
    """How many coefficients the model of a grid with that many levels of each factor has."""
    return sum(math.prod(shape[factor] - 1 for factor in term) for term in _terms(shape))


class Factorial:
    """The linear model `score ~ seed + factors + pairs of factors`, with its errors clustered by seed.

    `levels` is `[runs, factors]`, and `seeds` and `scores` are `[runs]`. Levels count from 0, and each
    combination of them needs two seeds.
    """

    def __init__(self, levels: IntArray, seeds: IntArray, scores: FloatArray) -> None:
        from statsmodels.regression.linear_model import OLS

        self._levels, self._seeds = levels, np.unique(seeds, return_inverse=True)[1]
        self._shape, self._blocks = tuple(map(int, levels.max(0) + 1)), self._seeds.max() + 1
        self._scores, self._cells = scores, np.ravel_multi_index(tuple(levels.T), self._shape)
        self._weights = 1 / np.bincount(self._cells)[self._cells]
        self._counts = np.bincount(np.unique(self._cells * self._blocks + self._seeds) // self._blocks)

        self.terms = _terms(self._shape)
        self._codes = {term: _codes([self._shape[factor] for factor in term]) for term in self.terms}
        ends = np.cumsum([codes.shape[-1] for codes in self._codes.values()])
        self._columns = dict(zip(self.terms, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        x = np.hstack([codes[*levels.T[list(term)]] for term, codes in self._codes.items()])
        self._scale = np.abs(scores).max() or 1
        y = (scores - np.average(scores, weights=self._weights)) / self._scale
        self._variance = np.average(y**2, weights=self._weights)
        if self._counts.mean() >= BLOCK_WHEN_SHARING * self._blocks:
            x, y = self._within_seeds(x), self._within_seeds(y[:, None])[:, 0]
        else:
            x = np.column_stack([x, np.ones(len(y))])
        clusters = {"groups": self._seeds, "use_correction": False}
        fit, own = OLS(y, x, hasconst=False).fit("qr", "cluster", clusters), slice(ends[-1])

        self._design = fit.normalized_cov_params[own, own]
        precise = ends[-1] / np.trace(self._design) / len(self._counts)
        self.n = max(2, round(min(precise, _effective(self._counts)), 9))
        """The seeds that a full table would need to tell as much."""
        self._effects, self._covariance = fit.params[own], fit.cov_params()[own, own] * self.n / (self.n - 1)

    def _within_seeds(self, values: FloatArray) -> FloatArray:
        """Less each seed's mean, which fits as a column for each seed would."""
        sums = np.zeros((self._blocks, values.shape[1]))
        np.add.at(sums, self._seeds, values)
        return values - (sums / np.bincount(self._seeds)[:, None])[self._seeds]

    def test(self, term: Term) -> Test:
        """An F test against the larger of the term's own error and the pooled one.

        The pooled error alone is too small where runs of one seed are alike along some factor, and the own
        error alone has too few degrees of freedom at few seeds. An effect that is far steadier than the
        others is still found by its own error, at a penalty for that second chance.
        """
        own = self._columns[term]
        explained, covariance = np.sum(self._effects[own] ** 2), self._covariance[np.ix_(own, own)]
        if explained <= ROUNDING:
            return Test(0, 0, 0, 1)
        own_f, pooled_f = (
            explained / len(own) / max(np.diag(each).mean(), ROUNDING)
            for each in (covariance, self._covariance)
        )
        df, pooled_df = self._degrees(np.ix_(own, own)), self._degrees(...)
        p = min(
            fdtrc(df, max(df, pooled_df) * (self.n - 1), min(own_f, pooled_f)),
            fdtrc(df, df * (self.n - 1), own_f) * OWN_ERROR_PENALTY,
        )
        return Test(min(explained / self._variance, 1), own_f, pooled_f, float(p))

    def _degrees(self, part: Any) -> float:
        """Of those contrasts, cut where their errors differ or correlate (Huynh and Feldt).

        Unequal counts make them differ whatever the scores.
        """
        most = _rank(self._design[part])
        if np.trace(self._covariance[part]) <= ROUNDING:
            return most
        seen = _rank(self._covariance[part])
        return min(max((self.n * seen - 2) / max(self.n - 1 - seen, 1e-9), seen), most)

    def means(self, term: Term) -> Estimate:
        """The mean at each of the term's levels, `[levels]` or `[levels, levels]`, over the other factors."""
        at = tuple(self._levels.T[list(term)])
        shape = [self._shape[factor] for factor in term]
        counts = np.moveaxis(self._counts.reshape(self._shape), term, range(len(term))).reshape(*shape, -1)
        weights, n = self._weights / counts.shape[-1], _effective(counts, -1)
        residuals = self._scores - np.bincount(self._cells, self._weights * self._scores)[self._cells]
        means, luck = np.zeros(shape), np.full((*shape, self._blocks), np.nan)
        luck[*at, self._seeds] = 0
        np.add.at(means, at, weights * self._scores)
        np.add.at(luck, (*at, self._seeds), weights * residuals)
        error = np.sqrt(np.nansum(luck**2, -1) * n / (n - 1))
        return widened(Student(means, error, n - 1, counts.min(-1)), luck).interval()

    def gaps(self, term: Term) -> Student:
        """Each later level less each earlier one, in the order of `numpy.triu_indices`, `[pairs]`.

        For two factors, how much such a gap in the first differs between two levels of the second,
        `[pairs, pairs]`.
        """
        own = self._columns[term]
        variances, directions = np.linalg.eigh(self._covariance[np.ix_(own, own)])
        noisy = variances > max(ROUNDING, 1e-12 * variances.max())
        root = directions[:, noisy] * np.sqrt(variances[noisy])
        table = self._codes[term] @ np.column_stack([self._effects[own], root])
        for axis in range(len(term)):
            earlier, later = np.triu_indices(table.shape[axis], 1)
            table = table.take(later, axis) - table.take(earlier, axis)
        value, error = table[..., 0], np.linalg.norm(table[..., 1:], axis=-1)
        return Student(value * self._scale, error * self._scale, self.n - 1, self.n)


def _terms(shape: tuple[int, ...]) -> list[Term]:
    return [term for size in (1, 2) for term in combinations(range(len(shape)), size)]


def _rank(covariance: FloatArray) -> float:
    """Box's degrees of freedom: how many independent errors of one size these are worth."""
    return 1 / np.sum((covariance / np.trace(covariance)) ** 2)


def _effective(counts: IntArray, axis: int | None = None) -> Any:
    """One number of seeds for cells that have those. As with Satterthwaite, the noisiest weigh most."""
    return 1 + 1 / np.average(1 / (counts - 1), axis, 1 / counts**2)


def _codes(shape: list[int]) -> FloatArray:
    """Orthogonal contrasts with a mean square of 1, `[*levels, contrasts]`."""
    each = [np.linalg.qr(np.ones((size, 1)), "complete").Q[:, 1:] * np.sqrt(size) for size in shape]
    return reduce(np.kron, each).reshape(*shape, -1)
