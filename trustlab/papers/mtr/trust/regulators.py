"""What trust changes: the weight of a sample, or its reward."""

import numpy as np

from trustlab.errors import InputError
from trustlab.papers.mtr.trust.parts import Descriptors, Experience, Regulation, Regulator
from trustlab.streams import stream


class Weight(Regulator):
    """The paper's Equation 1: trust multiplies a sample's loss, and is not renormalised."""

    def regulate(self, experience: Experience, descriptors: Descriptors, trust: np.ndarray) -> Regulation:
        weights = self.weigh(experience, trust)
        return Regulation(
            experience.rewards, weights, weights if self.context.settings.losses == "both" else None
        )

    def weigh(self, experience: Experience, trust: np.ndarray) -> np.ndarray:
        return trust


class Shuffle(Weight):
    """A control: the same weights, on other samples of the rollout."""

    def weigh(self, experience: Experience, trust: np.ndarray) -> np.ndarray:
        return stream(self.context.seed, "trust shuffle", experience.start).permutation(trust)


class Constant(Weight):
    """A control: the rollout's mean weight on every sample."""

    def weigh(self, experience: Experience, trust: np.ndarray) -> np.ndarray:
        return np.full_like(trust, trust.mean())


class Repair(Regulator):
    """Trust × reward + (1 − trust) × prediction, where the descriptor `residual` is reward − prediction."""

    def regulate(self, experience: Experience, descriptors: Descriptors, trust: np.ndarray) -> Regulation:
        if not descriptors:
            return Regulation(experience.rewards)
        return Regulation(experience.rewards - (1 - trust) * required(descriptors, "residual", "repair"))


class Replace(Regulator):
    """The prediction where trust is under a half. Every other reward stays to the bit."""

    def regulate(self, experience: Experience, descriptors: Descriptors, trust: np.ndarray) -> Regulation:
        if not descriptors:
            return Regulation(experience.rewards)
        predictions = experience.rewards - required(descriptors, "residual", "replace")
        return Regulation(np.where(trust < 0.5, predictions, experience.rewards))


class Leave(Regulator):
    """Changes nothing, so trust is only reported."""

    def regulate(self, experience: Experience, descriptors: Descriptors, trust: np.ndarray) -> Regulation:
        return Regulation(experience.rewards)


def required(descriptors: Descriptors, name: str, reader: str) -> np.ndarray:
    """The descriptor that a built-in part can't do without."""
    if name not in descriptors:
        raise InputError(f'"{reader}" needs a descriptor named "{name}"; have your monitor report one')
    return descriptors[name]
