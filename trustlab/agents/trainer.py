"""What the sweep needs from anything that trains runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

from trustlab.spec.base import Device, Evaluation, UpdatePath
from trustlab.spec.run import Run, RunSettings
from trustlab.state import Metrics, Snapshot


@dataclass(frozen=True)
class Engine:
    """How a sweep's arithmetic is done. `fused` means wherever it applies."""

    update: UpdatePath = "fused"
    device: Device = "cpu"


class Trainer(Protocol):
    """Trains the runs of one pack side by side."""

    steps: int
    """Environment steps that each run has taken."""
    update: UpdatePath | None
    """The path that really trains this pack, or None for a trainer that has only one."""

    def advance(self, until: int) -> None:
        """Trains on for about a second at most, stopping at the first chance at or past `until` steps.

        Where the calls fall has no effect on any run.
        """

    def snapshot(self, index: int) -> Snapshot:
        """A copy of one run's present state."""

    def close(self) -> None: ...


class Kind(Protocol):
    """The module that serves one `agent.kind`."""

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Trainer:
        """A trainer for runs of one shape: new ones, or ones whose snapshots are all at the same step."""

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        """Tests a run, finished or not, from its snapshot alone."""


MODULES = {
    "ppo": "trustlab.agents.ppo",
    "reference": "trustlab.agents.reference",
    "belief": "trustlab.agents.belief",
    "classifier": "trustlab.agents.classifier",
    "rllib": "trustlab.agents.stock",
    "function": "trustlab.agents.function",
}


def kind_of(settings: RunSettings) -> Kind:
    """Imported when first needed, since some of them take seconds."""
    return import_module(MODULES[settings.agent.kind])
