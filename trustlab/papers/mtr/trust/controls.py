"""Parts that infer nothing, to compare the others with."""

import numpy as np

from trustlab.papers.mtr.trust.parts import Descriptors, Estimator, Experience, Monitor


class Blind(Monitor):
    def describe(self, experience: Experience) -> Descriptors:
        return {}


class Always(Estimator):
    def estimate(self, experience: Experience, descriptors: Descriptors) -> np.ndarray:
        return np.ones(len(experience.rewards))


class Never(Estimator):
    def estimate(self, experience: Experience, descriptors: Descriptors) -> np.ndarray:
        return np.zeros(len(experience.rewards))


class Oracle(Estimator):
    """Trusts exactly the clean samples. It is the only part that the loop tells which they are."""

    corrupted: np.ndarray

    def estimate(self, experience: Experience, descriptors: Descriptors) -> np.ndarray:
        return 1.0 - self.corrupted
