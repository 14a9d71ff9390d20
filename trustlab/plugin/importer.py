"""What `trustlab import` asks of the trainer that stands for runs which other tools have logged."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trustlab.plugin.state import Snapshot
from trustlab.plugin.trainer import Trainer

KIND = "imported"


@dataclass(frozen=True)
class Request:
    """The command's options."""

    source: str
    metric: str
    rename: str | None = None
    pattern: str | None = None
    by: Sequence[str] = ()
    skip: Sequence[str] = ()
    step: str | None = None
    experiment: str | None = None
    keep_short: bool = False


@dataclass(frozen=True)
class ImportedRun:
    seed: int
    place: str
    """Where its logs are, below the source."""
    snapshot: Snapshot
    failure: str | None


@dataclass(frozen=True)
class ImportedArm:
    labels: dict[str, str]
    task: str | None
    settings: dict[str, Any]
    """Those that all its runs logged alike."""
    steps: int
    runs: list[ImportedRun]


class Importer(Trainer):
    @abstractmethod
    def find(self, request: Request, ours: Callable[[Path], bool]) -> tuple[list[ImportedArm], list[str]]:
        """The arms, and sentences on how they were told apart. Whatever is `ours` is passed over."""
