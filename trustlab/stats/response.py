"""A smooth surface through a study's points: each setting's importance, and its response curve."""

from collections.abc import Sequence
from warnings import catch_warnings, simplefilter

import numpy as np

from trustlab.stats.intervals import Estimate, FloatArray, Student, mean, weighted_sum
from trustlab.streams import stream

BACKGROUND = 64
"""How many combinations of the other settings a curve is averaged over."""


class Surface:
    """A Gaussian process on the points' mean scores.

    `inputs` has `[points, columns]` for each setting, from 0 to 1; `scores` is `[points, seeds]`, the same
    seeds for every point; `grids` has `[values, columns]` for each setting, spread evenly over its range.
    """

    def __init__(self, inputs: Sequence[FloatArray], scores: FloatArray, grids: Sequence[FloatArray]) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

        self.scores, self.grids = scores, grids
        x, y = np.hstack(inputs), scores.mean(1)
        self.centre, self.scale = y.mean(), y.std()
        # Capping the length scales keeps a few points from proving that a setting has no effect at all.
        shape = Matern(np.full(x.shape[1], 0.5), (0.15, 3), nu=2.5)
        kernel = ConstantKernel(1, (0.3, 30)) * shape + WhiteKernel(0.3, (self._least_noise(), 3))
        with catch_warnings():
            simplefilter("ignore", ConvergenceWarning)
            self.model = GaussianProcessRegressor(kernel, n_restarts_optimizer=2, random_state=0)
            self.model.fit(x, (y - self.centre) / (self.scale or 1))
        random = stream(0, "background")
        even = np.arange(BACKGROUND) + 0.5
        self.background = [
            grid[random.permutation(even * len(grid) / BACKGROUND).astype(int)] for grid in grids
        ]

    def _least_noise(self) -> float:
        """Half the noise that the seeds show in a point's mean, so that the fit can't chase it."""
        points, seeds = self.scores.shape
        if seeds < 2 or not self.scale:
            return 0.01
        residuals = self.scores - self.scores.mean(0) - self.scores.mean(1, keepdims=True) + self.centre
        variance = (residuals**2).sum() / ((points - 1) * (seeds - 1)) / seeds
        return float(np.clip(variance / self.scale**2 / 2, 1e-4, 1))

    def explained(self) -> float:
        """The share of the variance between points that is predicted when each is left out in turn."""
        inverse = np.linalg.inv(self.model.kernel_(self.model.X_train_))
        return float(1 - np.mean((self.model.alpha_ / np.diag(inverse)) ** 2)) if self.scale else 0.0

    def importances(self) -> FloatArray:
        """Each setting's share of the total effects: how far the score moves when it alone is varied."""
        effects = np.array(
            [
                np.var([self.model.predict(self._at(setting, value)) for value in grid], axis=0).mean()
                for setting, grid in enumerate(self.grids)
            ]
        )
        return effects / effects.sum() if self.scale and effects.sum() else effects * 0

    def response(self, setting: int) -> Estimate:
        """The score at each value of a setting's grid, averaged over the other settings' ranges."""
        means, variances = [], []
        for value in self.grids[setting]:
            predicted, covariance = self.model.predict(self._at(setting, value), return_cov=True)
            means.append(predicted.mean())
            variances.append(covariance.mean() - self.model.kernel_.k2.noise_level / BACKGROUND)
        points, seeds = self.scores.shape
        error = self.scale * np.sqrt(np.maximum(variances, 0))
        # A degree of freedom is given up for each of the kernel's fitted parameters.
        df = max(points - len(self.model.kernel_.theta), 2)
        curve = Student(self.centre + self.scale * np.array(means), error, df, points)
        if seeds < 2:
            return curve.interval()
        # A lucky seed lifts every point alike, which no surface can see.
        luck = Student(0, np.full_like(error, mean(self.scores.mean(0)).error), seeds - 1, 0)
        return weighted_sum([curve, luck], [1, 1]).interval()

    def _at(self, setting: int, value: FloatArray) -> FloatArray:
        fixed = np.tile(value, (BACKGROUND, 1))
        return np.hstack([fixed if index == setting else part for index, part in enumerate(self.background)])
