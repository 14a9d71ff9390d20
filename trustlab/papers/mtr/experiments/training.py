"""A trainer for runs that gain nothing from being stacked, and the curves of what they trace."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from trustlab.plugin import Run, Snapshot, Training


class Learner(Protocol):
    def learn(self, step: int) -> None:
        """Takes the step of that number, from 0."""

    def snapshot(self, steps: int) -> Snapshot: ...


class SequentialTraining(Training):
    def __init__(
        self,
        learner: Callable[[Run, Snapshot | None], Learner],
        runs: Sequence[Run],
        snapshots: Sequence[Snapshot] | None,
    ) -> None:
        self._learners = [
            learner(run, snapshots[index] if snapshots else None) for index, run in enumerate(runs)
        ]
        self._total = runs[0].settings.train.steps
        self.steps = snapshots[0].steps if snapshots else 0

    def advance(self, until: int) -> None:
        deadline = time.monotonic() + 1
        # More threads would change the order of sums. An overflow shows in the snapshot, as divergence.
        with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
            for step in range(self.steps, min(until, self._total)):
                for learner in self._learners:
                    learner.learn(step)
                self.steps = step + 1
                if time.monotonic() > deadline:
                    break

    def snapshot(self, index: int) -> Snapshot:
        with np.errstate(all="ignore"):
            return self._learners[index].snapshot(self.steps)


def marks(total: int, points: int) -> list[int]:
    """Up to that many evenly spaced steps, of which the last is `total`."""
    return sorted({-(-total * point // points) for point in range(1, points + 1)})


def curve(trace: np.ndarray, total: int, points: int) -> list[tuple[int, float]]:
    """At each mark that a trace has reached, its mean since the mark before, where that is finite."""
    ends = [mark for mark in marks(total, points) if mark <= len(trace)]
    means = [(end, float(trace[start:end].mean())) for start, end in zip([0, *ends], ends, strict=False)]
    return [(end, mean) for end, mean in means if np.isfinite(mean)]
