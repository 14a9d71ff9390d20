"""A trainer for code whose state can't be stored."""

import time
from collections.abc import Generator, Sequence

from trustlab.plugin import Snapshot, Training


class Restarting(Training):
    """Follows one run's snapshots. To resume, it starts again and waits until the stored one is passed.

    That costs time, but the result is the one that an uninterrupted run gives.
    """

    def __init__(self, training: Generator[Snapshot], stored: Sequence[Snapshot] | None) -> None:
        self._training = training
        self._latest = stored[0] if stored else Snapshot(0, {})
        self.steps = self._latest.steps

    def advance(self, until: int) -> None:
        deadline = time.monotonic() + 1
        while self.steps < until and time.monotonic() < deadline:
            snapshot = next(self._training, None)
            if snapshot is None:
                return
            if snapshot.steps >= self.steps:
                self._latest, self.steps = snapshot, snapshot.steps

    def snapshot(self, index: int) -> Snapshot:
        return self._latest

    def close(self) -> None:
        self._training.close()
