"""The monitor and the trust estimator of the reward repair that leaves true surprises alone."""

import math
from itertools import pairwise

import numpy as np

from trustlab.errors import InputError
from trustlab.papers.mtr.trust.outliers import OutlierDetector, OutlierScores
from trustlab.papers.mtr.trust.parts import Context, Descriptors, Estimator, Experience
from trustlab.papers.mtr.trust.regulators import required
from trustlab.papers.mtr.trust.reward_model import (
    RANDOM_FEATURES,
    HistoryMonitor,
    input_width,
    predict,
    standardised,
    update_model,
)

ALLOWANCE = 0.005
"""The share of samples that may look like junk without raising the alarm."""
ALARM, CEILING = 20, 60
"""How many samples beyond the allowance raise it, and how many are held against the rewards at most."""
LONGEST_HISTORY = 8192
"""The search for neighbours grows with its square."""


class Recurrence(HistoryMonitor):
    """Suspects a surprising reward that nearby transitions don't share, once there have been many such.

    The alarm is a cumulative sum (Page's CUSUM) of the evidence. While it is silent every suspicion is 0.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        inputs, history = input_width(context), context.settings.history
        self._fewest = 2 * (2 * inputs + RANDOM_FEATURES + 1)
        """Two samples for each term of the model."""
        if self._fewest > LONGEST_HISTORY:
            raise InputError(
                f"rewards can't be judged by transitions of {inputs:,} numbers; the limit is "
                f"{(LONGEST_HISTORY // 2 - RANDOM_FEATURES - 1) // 2:,}, for two observations and an action"
            )
        if not self._fewest <= history <= LONGEST_HISTORY:
            raise InputError(
                f'to judge transitions of {inputs:,} numbers, "history" must be from {self._fewest:,} to '
                f"{LONGEST_HISTORY:,}, not {history:,}"
            )
        self._detector: OutlierDetector | None = None

    def describe(self, experience: Experience) -> Descriptors:
        """A rollout that is longer than the history is judged in parts."""
        n = len(experience.rewards)
        edges = np.linspace(0, n, math.ceil(n / self.context.settings.history) + 1).astype(int).tolist()
        parts = [
            self._judge(Experience(experience.start + at, *(each[at:stop] for each in experience[1:])))
            for at, stop in pairwise(edges)
        ]
        suspicion, residuals = map(np.concatenate, zip(*parts, strict=True))
        return {"suspicion": suspicion, "residual": residuals}

    def _judge(self, experience: Experience) -> OutlierScores:
        n, memory, self._detector = len(experience.rewards), self.memory, None
        inputs, rewards = self.remember(experience)
        if len(rewards) < self._fewest or not 0 < rewards.std() < np.inf:
            memory.pop("coefficients", None)
            return OutlierScores(np.zeros(n), np.zeros(n))
        new = range(experience.start, experience.start + n)
        residuals = update_model(memory, inputs, rewards, new, self.context.seed)
        detector = OutlierDetector(standardised(inputs, memory["scales"]), rewards, residuals)
        excess = memory.get("excess", 0) + detector.evidence[-n:].sum() - ALLOWANCE * n
        memory["excess"] = float(np.clip(excess, 0, CEILING))
        if memory["excess"] < ALARM:
            return OutlierScores(np.zeros(n), residuals[-n:])
        self._detector = detector
        return OutlierScores(*(each[-n:] for each in detector.judge_own()))

    @property
    def alarmed(self) -> bool:
        """As of the latest `describe`."""
        return self._detector is not None

    def describe_at_once(self, inputs: np.ndarray, rewards: np.ndarray) -> Descriptors:
        """While `alarmed`: of samples that can't wait for their rollout. Nothing is learnt from them."""
        assert self._detector is not None
        residuals = rewards - predict(self.memory, inputs, self.context.seed)
        judged = self._detector.judge_new(standardised(inputs, self.memory["scales"]), rewards, residuals)
        return {"suspicion": judged.suspicion, "residual": judged.residuals}


class Unsuspected(Estimator):
    """1 less the descriptor `suspicion`."""

    def estimate(self, experience: Experience, descriptors: Descriptors) -> np.ndarray:
        if not descriptors:
            return np.ones(len(experience.rewards))
        return 1 - required(descriptors, "suspicion", "unsuspected")
