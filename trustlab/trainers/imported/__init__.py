"""Runs that other tools have logged. They are scored as a script's are, and never train."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from trustlab.errors import InputError
from trustlab.plugin import Engine, Evaluation, Metrics, OpenSettings, Run, Snapshot, Training
from trustlab.plugin.importer import ImportedArm, Importer, Request
from trustlab.trainers.metrics.results import scores


class ImportedSettings(OpenSettings):
    """An arm that `trustlab import` made. Further keys are the settings that its runs logged."""

    kind: Literal["imported"] = "imported"

    imported: str
    """The arm's name."""


class Imported(Importer):
    settings = ImportedSettings
    needs_task = False

    def find(self, request: Request, ours: Callable[[Path], bool]) -> tuple[list[ImportedArm], list[str]]:
        from trustlab.trainers.imported.arms import find

        return find(request, ours)

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Training:
        raise InputError("an imported run can't be trained")

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        return scores(snapshot, evaluation)
