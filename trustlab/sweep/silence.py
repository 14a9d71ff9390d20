"""Noticing from the driver that a pack has gone silent."""

import time
from typing import NamedTuple

from trustlab.store.runs import LOG
from trustlab.store.sweep import Sweep
from trustlab.wording import duration

NOTICEABLE = 30.0
"""Seconds without progress or output after which a run is pointed out."""


class Silent(NamedTuple):
    runs: list[str]
    """The ids of a pack's runs, any of which may be the cause."""
    seconds: float

    def describe(self, sweep: Sweep) -> str:
        others = f" (or one of the {len(self.runs) - 1} others in its pack)" if len(self.runs) > 1 else ""
        return f"{sweep.run_name(self.runs[0])}{others} has been silent for {duration(self.seconds)}"


class Silence:
    """Since a pack's last sign of life. A worker whose run prints without reporting still stores its log."""

    def __init__(self, sweep: Sweep, run: str) -> None:
        self._folder, self._since = sweep.runs.folder / run, time.monotonic()
        self._looked = self._since
        self._log: tuple[int, int] | None = None

    def seconds(self) -> float:
        """0 until it is noticeable."""
        if (now := time.monotonic()) - self._looked > NOTICEABLE / 6:
            self._looked, log = now, self._folder.stamp(LOG)
            if log != self._log:
                self._since, self._log = now, log
        return now - self._since if now - self._since > NOTICEABLE else 0
