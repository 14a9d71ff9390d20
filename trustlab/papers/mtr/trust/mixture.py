"""Self-diagnosis's trust estimator: the posterior of a Gaussian mixture's stable component."""

from typing import NamedTuple

import numpy as np

from trustlab.papers.mtr.trust.parts import Context, Descriptors, Estimator, Experience
from trustlab.papers.mtr.trust.regulators import required
from trustlab.plugin import State

DIAGONAL = 1e-3
TOLERANCE = 1e-3
MOST_ITERATIONS = 100
SMALLEST = 1e-30
"""Descriptors are raised to this before their logarithm is taken."""
CONSTANT = 1e-6
"""A log descriptor that spreads less than this differs by rounding alone."""


class Mixture(NamedTuple):
    """Two Gaussians: `[2]`, `[2, d]` and `[2, d, d]`."""

    shares: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def log_joint(self, terms: np.ndarray) -> np.ndarray:
        """Log of share × density, `[2, n]`: a quadratic, so one product with `quadratic_terms`."""
        precisions = np.linalg.inv(self.covariances)
        linear = (precisions @ self.means[..., None])[..., 0]
        log_volume = np.log(np.linalg.det(2 * np.pi * self.covariances))
        constant = np.log(self.shares) - (log_volume + (linear * self.means).sum(axis=1)) / 2
        return np.concatenate([constant[:, None], linear, precisions.reshape(2, -1) / -2], axis=1) @ terms


def quadratic_terms(points: np.ndarray) -> np.ndarray:
    """1, x and x xᵀ of points `[d, n]`, as `[1 + d + d², n]`."""
    products = (points[:, None] * points).reshape(-1, points.shape[1])
    return np.concatenate([np.ones((1, points.shape[1])), points, products])


def posteriors(log_joint: np.ndarray) -> tuple[np.ndarray, float]:
    """Each component's responsibility for each point, `[2, n]`, and the mean log likelihood."""
    top = np.maximum(*log_joint)
    joint = np.exp(log_joint - top)
    total = joint[0] + joint[1]
    return joint / total, float((top + np.log(total)).mean())


def fit(points: np.ndarray) -> Mixture:
    """EM on points `[d, n]`, from a median split on the first coordinate. Component 0 is lower in it."""
    terms, d = quadratic_terms(points), len(points)

    def maximise(responsibilities: np.ndarray) -> Mixture:
        sums = responsibilities @ terms.T
        counts = sums[:, :1] + 1e-12
        means, squares = sums[:, 1 : 1 + d] / counts, (sums[:, 1 + d :] / counts).reshape(2, d, d)
        covariances = squares - means[:, :, None] * means[:, None] + DIAGONAL * np.eye(d)
        return Mixture(counts[:, 0] / counts.sum(), means, covariances)

    median = np.median(points[0])
    high = points[0] > median if median < points[0].max() else points[0] == median
    mixture, before = maximise(np.stack([~high, high]).astype(float)), -np.inf
    for _ in range(MOST_ITERATIONS):
        responsibilities, likelihood = posteriors(mixture.log_joint(terms))
        mixture = maximise(responsibilities)
        if abs(likelihood - before) < TOLERANCE:
            break
        before = likelihood
    order = np.argsort(mixture.means[:, 0])
    return Mixture(*(values[order] for values in mixture))


class StableComponent(Estimator):
    """Refits at every K-th environment step. A sample is scored by the latest fit before it, or gets 1."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.names: list[str] = []
        self.recent = np.empty((0, 0))
        """Log descriptors, `[names, samples]`, drift first. NaN where one was constant in its rollout."""
        self.latest: State = {}

    def estimate(self, experience: Experience, descriptors: Descriptors) -> np.ndarray:
        n, settings = len(experience.rewards), self.context.settings
        if not descriptors:
            return np.ones(n)
        required(descriptors, "drift", "mixture")
        names = sorted(descriptors, key=lambda name: (name != "drift", name))
        if names != self.names:
            self.names, self.recent, self.latest = names, np.empty((len(names), 0)), {}
        logs = np.log(np.maximum([descriptors[name] for name in names], SMALLEST))
        # One that is the same at every state would only tell one rollout from the next.
        varies = np.array([_varies(row[np.isfinite(row)]) for row in logs])
        seen = np.concatenate([self.recent, np.where(varies[:, None], logs, np.nan)], axis=1)

        trust, done = np.ones(n), 0
        for at in range(-experience.start % settings.interval, n, settings.interval):
            trust[done:at] = self._score(logs[:, done:at])
            self.latest, done = _refit(seen[:, : self.recent.shape[1] + at][:, -settings.history :]), at
        trust[done:] = self._score(logs[:, done:])
        self.recent = seen[:, -settings.history :]
        return trust if varies[0] else np.ones(n)

    def _score(self, logs: np.ndarray) -> np.ndarray | float:
        if not self.latest or not logs.size:
            return 1.0
        points = (logs[self.latest["rows"]] - self.latest["centre"]) / self.latest["scale"]
        with np.errstate(invalid="ignore"):
            stable = posteriors(Mixture(*self.latest["mixture"]).log_joint(quadratic_terms(points)))[0][0]
        return np.where(np.isfinite(stable), stable, 1.0)

    def get_state(self) -> State:
        return {"names": self.names, "recent": self.recent, "latest": self.latest}

    def set_state(self, state: State) -> None:
        self.names, self.recent, self.latest = state["names"], state["recent"], state["latest"]


def _varies(values: np.ndarray) -> bool:
    return len(values) > 1 and bool(np.isfinite(values).all() and np.ptp(values) > CONSTANT)


def _refit(logs: np.ndarray) -> State:
    """A fit to the descriptors that vary, or nothing unless drift does."""
    logs = logs.compress(np.isfinite(logs[0]), axis=1)
    rows = np.array([_varies(row) for row in logs])
    if not rows[0]:
        return {}
    centre, scale = logs[rows].mean(axis=1, keepdims=True), logs[rows].std(axis=1, keepdims=True)
    return {
        "rows": rows,
        "centre": centre,
        "scale": scale,
        "mixture": list(fit((logs[rows] - centre) / scale)),
    }
