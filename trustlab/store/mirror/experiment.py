"""What the mirror needs of an MLflow experiment, wherever that is kept."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]

# The mirror keeps its place in three tags on each MLflow run, and nowhere else.
KEY = "trustlab.key"
"""Which arm, or which seed of which arm, the run stands for."""
SENT = "trustlab.sent"
"""How many points it has, and a digest of those and its parameters. Written before them."""
STAMP = "trustlab.stamp"
"""A digest of what it was made from. Written last, and empty while a write is under way."""


class Measurement(NamedTuple):
    key: str
    step: int
    value: float


@dataclass(frozen=True)
class Entry:
    """One MLflow run as it should be."""

    name: str
    started: float
    ended: float
    params: dict[str, str]
    tags: dict[str, str]
    points: list[Measurement] = field(default_factory=list)
    """In an order that only grows at its end as training goes on."""
    folder: str | None = None
    """Where its artifacts are, within the sweep's folder."""
    uploads: tuple[str, ...] = ()
    """The files and folders there that a store which can't point at them is sent."""


class Stored(NamedTuple):
    """One MLflow run as it is."""

    id: str
    key: str
    sent: str
    stamp: str
    status: str


class Experiment(Protocol):
    id: str
    writers: int
    """How many threads may write different runs at once."""

    def runs(self) -> Iterator[Stored]:
        """Those that the mirror wrote, unless they were deleted."""

    def write(self, run: str | None, entry: Entry, marks: dict[str, str], known: int, status: Status) -> str:
        """Makes a run, or adds to one that has the entry's first `known` points. Gives its id."""

    def set_status(self, run: str, status: Status) -> None: ...

    def delete(self, run: str) -> None: ...

    def set_tags(self, tags: dict[str, str]) -> None: ...

    def remove(self) -> None:
        """The whole experiment."""

    def close(self) -> None: ...


def milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
