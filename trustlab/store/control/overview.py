"""What `status`, `list` and `logs` show of a sweep.

Working it out takes every plugin, and reads every record. So whoever has those at hand stores it, and it is
used for as long as that driver lives or the folder is unchanged.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from trustlab.digests import digest
from trustlab.store import formats
from trustlab.store.control.lock import lock_holder
from trustlab.store.files import Folder

OVERVIEW = ".overview.json"
STATUS = "status.json"
"""What its driver is doing just now."""
OUTPUT = "driver.log"
"""What a detached driver prints."""

_IRRELEVANT = re.compile(r"\.(overview|driver|request|mirror|optuna)|status\.json|driver\.log|mlflow/")


@dataclass(frozen=True)
class Overview:
    counts: dict[str, int]
    state: str
    """If no driver is at work."""
    damage: list[str]
    title: str
    scores: list[list[str]]
    """A header, and a row for each arm."""
    notes: list[str]
    """What a score is, and the cause of each run that failed or diverged."""
    arms: dict[str, tuple[str, list[tuple[int, str]]]]
    """By name: the key of its results, and each run's seed and id."""

    @classmethod
    def read(cls, folder: Folder) -> "Overview | None":
        """None unless one is stored and current."""
        if document := formats.peek(folder, OVERVIEW):
            driver = lock_holder(folder)
            if document.pop("stamp", None) == (driver.since if driver else stamp(folder)):
                with suppress(TypeError):
                    return cls(**document)
        return None

    def write(self, folder: Folder, stamp: str | float) -> None:
        """`stamp` is the folder's, or the time at which a driver that keeps this current locked it."""
        folder.write(OVERVIEW, formats.encode(vars(self) | {"stamp": stamp}))


def stamp(folder: Folder) -> str:
    return digest(sorted(each for each in folder.changes().items() if not _IRRELEVANT.match(each[0])))
