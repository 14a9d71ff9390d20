"""The runs of an MLflow experiment: as they should be, and as they are."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]
State = Literal["shown", "earlier", "deleted"]
"""An earlier run is one that the sweep has no use for now. It is kept, out of the saved views."""

# The mirror keeps its place in three tags on each MLflow run, and nowhere else.
KEY = "trustlab.key"
"""Which arm, or which seed of which arm, the run stands for."""
SENT = "trustlab.sent"
"""How many points it has, and a digest of those."""
STAMP = "trustlab.stamp"
"""A digest of what it was made from, written last. For an earlier run, the time when it became one."""

ORDER = "trustlab.order"
"""On an arm of a sweep with several tasks: what its view sorts by."""
VIEWS = "mlflow.sharedViewState."
"""The experiment's tags that hold saved views start with this."""

CURVES = "curve"
"""The keys of training curves start with this and a slash."""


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
    finals: list[Measurement] = field(default_factory=list)
    """Results that a later evaluation may supersede."""
    folder: str | None = None
    """Where its artifacts are, within the sweep's folder."""
    uploads: tuple[str, ...] = ()
    """The files and folders there that a store which can't point at them is sent."""
    model: tuple[str, ...] = ()
    """Those of them that make a model, if the run is one for the Models tab."""
    summary: bool = False
    """It sums up other runs, as an arm does, so all its points and parameters must still be true."""


class Stored(NamedTuple):
    """One MLflow run as it is."""

    id: str
    key: str
    stamp: str
    status: str
    state: State = "shown"


class Target(NamedTuple):
    """Which experiment mirrors a sweep."""

    uri: str | None
    """None for the workspace's own database."""
    workspace: str
    name: str
    origin: str = ""
    """Tells it from other folders' experiments in a store that is not the workspace's own."""
