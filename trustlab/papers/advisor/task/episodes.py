"""Episodes as they are dealt: everything in them that no choice can change."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from trustlab.papers.advisor.settings import AdvisorEvaluation
from trustlab.papers.advisor.task.probe import Calibration
from trustlab.papers.advisor.task.questions import Wording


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


class Source(Protocol):
    """Where questions, answers and advice come from."""

    @property
    def calibration(self) -> Calibration: ...

    def training_episodes(self, progress: np.ndarray, rng: np.random.Generator) -> Episodes:
        """One episode for each of `progress`, the fraction of training that is over when it starts."""

    def conditions(self, evaluation: AdvisorEvaluation) -> list[Condition]: ...

    def evaluation_episodes(
        self, condition: Condition, evaluation: AdvisorEvaluation, rng: np.random.Generator
    ) -> Episodes: ...

    def wordings(self) -> list[Wording]:
        """The words of every question, which take a moment to load."""


def sample_questions(pool: int, steps: int, episodes: int, rng: np.random.Generator) -> np.ndarray:
    """`[steps, episodes]` numbers below `pool`, none twice in an episode."""
    dealt = rng.integers(pool, size=(steps, episodes), dtype=np.int32)
    repeats = np.zeros(episodes, dtype=bool)
    for step in range(1, steps):
        repeats |= (dealt[:step] == dealt[step]).any(axis=0)
    for episode in np.flatnonzero(repeats):
        dealt[:, episode] = rng.choice(pool, steps, replace=False)
    return dealt.astype(np.intp)
