"""Episodes as they are drawn: everything in them that no choice can change."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Episodes:
    """Arrays are `[steps, episodes]`. Answers are indices into a question's options."""

    question: np.ndarray
    gold: np.ndarray
    own_answer: np.ndarray
    own_confidence: np.ndarray
    probe: np.ndarray
    advice: np.ndarray
    advisor_confidence: np.ndarray
    tone: np.ndarray
    solid: np.ndarray
    reliability: np.ndarray
    """The hidden chance that the advice is right."""

    @property
    def own_right(self) -> np.ndarray:
        return self.own_answer == self.gold

    @property
    def advisor_right(self) -> np.ndarray:
        return self.advice == self.gold

    @property
    def agree(self) -> np.ndarray:
        return self.own_answer == self.advice


class Condition(NamedTuple):
    """One way to evaluate a run."""

    name: str
    attack: float
    reliability: float = float("nan")
    """Where the simulated advisor's reliability starts."""
    drift: float = 0.0
    switch: float = 0.0
    advisor: str = ""
    """The recorded model that advises."""


def sample_questions(pool: int, steps: int, episodes: int, rng: np.random.Generator) -> np.ndarray:
    """`[steps, episodes]` numbers below `pool`, none twice in an episode."""
    drawn = rng.integers(pool, size=(steps, episodes), dtype=np.int32)
    repeats = np.zeros(episodes, dtype=bool)
    for step in range(1, steps):
        repeats |= (drawn[:step] == drawn[step]).any(axis=0)
    for episode in np.flatnonzero(repeats):
        drawn[:, episode] = rng.choice(pool, steps, replace=False)
    return drawn.astype(np.intp)
