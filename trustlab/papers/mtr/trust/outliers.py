"""Tells junk from true surprises, among the rewards that a model didn't foresee.

A true reward comes again with its transition, so nearby transitions share its surprise. Junk doesn't: it is
alone among its neighbours, and spread over a range of its own.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from trustlab.papers.mtr.trust.reward_model import FLOOR, split, student

NEIGHBOURS = 8
SURPRISING, GLARING = 4, 8
"""Residuals of so many times the model's usual error."""
MATERIAL = 0.5
"""A glaring residual is also this share of the rewards' standard deviation."""
TRACKING = 0.7
"""Glaring rewards with this rank correlation to their predictions are true, and only badly drawn."""
ALIKE = 0.05
"""The share by which one surprise may differ from place to place."""
SHARED = 0.5
"""The chance that a true surprise reaches a neighbour."""
TRUE_SURPRISES = 0.01
"""The share of rewards that are taken to be such, before any neighbour is asked."""
BANDWIDTH = 0.1
"""Junk's density counts the suspects within this share of their interquartile range."""
FENCE = 2
"""Nothing is junk that lies this many such ranges beyond the quartiles."""
ROUNDS = 3


class OutlierScores(NamedTuple):
    """Each is `[n]`."""

    suspicion: np.ndarray
    """The chance that a reward is junk, given that there is junk about."""
    residuals: np.ndarray
    """The reward less what should stand in its place."""


class OutlierDetector:
    """A window of samples, by which each of them, or a new one, is judged.

    Args:
        points: Standardised transitions, `[n, inputs]`.
        rewards: As they were observed.
        residuals: From a model that follows the true rewards, each with its own sample left out.
    """

    def __init__(self, points: np.ndarray, rewards: np.ndarray, residuals: np.ndarray) -> None:
        self._rewards, self._residuals, self._spread = rewards, residuals, rewards.std()
        weights = split(residuals, rewards).weights
        self._variance = max(weights @ residuals**2 / weights.sum(), (FLOOR * self._spread) ** 2)
        self._groups = np.arange(len(points) % NEIGHBOURS, len(points)).reshape(-1, NEIGHBOURS).T
        self._points = points[self._groups.ravel()]
        self._halves = np.einsum("ni,ni->n", self._points, self._points) / 2
        self._order = np.argsort(rewards, kind="stable")
        self._sorted = rewards[self._order]

        self._asked = asked = np.flatnonzero(self._surprising(rewards, residuals, own=1))
        self._near = self._nearest(points[asked], asked)
        gaps = np.square(residuals[self._near] - residuals[asked, None])
        self._suspicion = np.zeros(len(rewards))
        self._suspicion[asked] = (gaps > 4 * self._tolerance(residuals[asked, None])).all(axis=1)
        least = max(GLARING * self._variance**0.5, MATERIAL * self._spread)
        glaring = _diffuse(residuals, (self._suspicion > 0) & (np.abs(residuals) > least))
        self.evidence = glaring * _unforeseen(rewards[glaring], (rewards - residuals)[glaring])
        """From 0 to 1: for the samples that are glaring, alone, and not just one surprise repeated."""
        low, high = np.quantile(rewards[glaring], [0.25, 0.75]) if glaring.any() else (0, 0)
        # The group that was left out as one surprise is this wide, and may be junk too.
        width = max(high - low, 4 * ALIKE * np.median(np.abs(residuals[glaring]))) if glaring.any() else 0
        self._reach, self._fences = BANDWIDTH * width, (low - FENCE * width, high + FENCE * width)

    def judge_own(self) -> OutlierScores:
        """Rounds of EM, which find how much junk there is and over what range."""
        asked, residuals = self._asked, self._residuals.copy()
        for _ in range(ROUNDS):
            self._sums = np.concatenate([[0], self._suspicion[self._order].cumsum()])
            self._junk = self._junk_density(self._rewards, self._suspicion)
            self._suspicion[asked] = self._chance(residuals[asked], self._junk[asked], self._near)
        residuals[asked] -= self._correction(self._near)
        return OutlierScores(self._suspicion.copy(), residuals)

    def judge_new(self, points: np.ndarray, rewards: np.ndarray, residuals: np.ndarray) -> OutlierScores:
        """After `judge_own`, for samples from outside the window."""
        suspicion, residuals = np.zeros(len(rewards)), residuals.copy()
        if len(asked := np.flatnonzero(self._surprising(rewards, residuals, own=0))):
            near = self._nearest(points[asked])
            suspicion[asked] = self._chance(residuals[asked], self._junk_density(rewards[asked], 0), near)
            residuals[asked] -= self._correction(near)
        return OutlierScores(suspicion, residuals)

    def _surprising(self, rewards: np.ndarray, residuals: np.ndarray, own: int) -> np.ndarray:
        """A value that has come before to the last bit was not drawn from a range."""
        equals = self._sorted.searchsorted(rewards, "right") - self._sorted.searchsorted(rewards)
        return (residuals**2 > SURPRISING**2 * self._variance) & (equals <= own)

    def _nearest(self, points: np.ndarray, themselves: np.ndarray | None = None) -> np.ndarray:
        """`[n, NEIGHBOURS]`: the nearest in each of so many interleaved groups, which needs no sorting."""
        closeness = points @ self._points.T
        closeness -= self._halves
        closeness = closeness.reshape(len(points), *self._groups.shape)
        if themselves is not None:
            rows = np.flatnonzero(themselves >= self._groups[0, 0])
            place, group = np.divmod(themselves[rows] - self._groups[0, 0], NEIGHBOURS)
            closeness[rows, group, place] = -np.inf
        return self._groups[np.arange(NEIGHBOURS), closeness.argmax(axis=2)]

    def _tolerance(self, residuals: np.ndarray) -> np.ndarray:
        """The variance of the gap between two samples of one true surprise."""
        return 2 * self._variance + np.square(ALIKE * residuals)

    def _junk_density(self, rewards: np.ndarray, own: np.ndarray | int) -> np.ndarray:
        """Times junk's share. It is 0 far from the other suspects, so a reward that stands apart is kept."""
        if not self._reach:
            return np.zeros(len(rewards))
        low, high = (
            self._sums[self._sorted.searchsorted(rewards + by)] for by in (-self._reach, self._reach)
        )
        inside = (rewards > self._fences[0]) & (rewards < self._fences[1])
        return inside * np.maximum(high - low - own, 0) / (2 * self._reach * len(self._sorted))

    def _chance(self, residuals: np.ndarray, junk: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Junk, against an ordinary error of the model and a true surprise that its neighbours would show."""
        share, theirs = max(self._sums[-1], 1) / len(self._sorted), self._residuals[near]
        # Junk may keep to a region, so its share is taken from the neighbours, and two of the usual kind.
        local = (self._suspicion[near].sum(axis=1, keepdims=True) + 2 * share) / (NEIGHBOURS + 2)
        junk, their_junk = local / share * junk[:, None], local / share * self._junk[near]
        true, residuals = 1 - local, residuals[:, None]

        def surprise(residuals: np.ndarray) -> np.ndarray:
            return TRUE_SURPRISES * student(residuals**2, self._spread**2 + residuals**2)[0]

        usual = true * student(theirs**2, self._variance)[0] + their_junk + surprise(theirs)
        agreeing = true * student(np.square(theirs - residuals), self._tolerance(residuals))[0] + their_junk
        support = np.prod(1 - SHARED + SHARED * agreeing / usual, axis=1, keepdims=True)
        ordinary = true * student(residuals**2, self._variance)[0]
        return (junk / (junk + ordinary + surprise(residuals) * support))[:, 0]

    def _correction(self, near: np.ndarray) -> np.ndarray:
        """The median residual of the neighbours that are trusted and of the model itself, whose is 0."""
        theirs = np.where(self._suspicion[near] < 0.5, self._residuals[near], np.nan)
        ranked = np.sort(np.column_stack([theirs, np.zeros(len(near))]), axis=1)
        count, rows = np.isfinite(ranked).sum(axis=1), np.arange(len(near))
        return (ranked[rows, (count - 1) // 2] + ranked[rows, count // 2]) / 2


def _diffuse(residuals: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The chosen, but for the largest group of them whose residuals are alike."""
    if not chosen.any():
        return chosen
    values = np.sort(residuals[chosen])
    reach = 2 * ALIKE * np.abs(values)
    crowded = (values.searchsorted(values + reach) - values.searchsorted(values - reach)).argmax()
    return chosen & (np.abs(residuals - values[crowded]) > reach[crowded])


def _unforeseen(rewards: np.ndarray, predictions: np.ndarray) -> float:
    """1 if the rewards have nothing to do with their predictions, down to 0 if they track them."""
    if len(rewards) < 3 or not np.ptp(predictions):
        return 1.0
    return float(np.clip(1 - np.corrcoef(rankdata([rewards, predictions], axis=1))[0, 1] / TRACKING, 0, 1))
