"""Handing a finished run's last snapshot and its files to a run that goes on from it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from trustlab.errors import InputError
from trustlab.plugin import Run, Snapshot, trainer_of
from trustlab.store.files import Folder
from trustlab.store.run.checkpoint import DamagedCheckpoint
from trustlab.store.run.records import CHECKPOINT, Runs
from trustlab.sweep.planning.jobs import Job

COPIED = ".copy-of"
"""Names the run whose files were copied in, once all of them are: what is written after that stays."""


def starting_point(runs: Runs, job: Job, warn: Callable[[str], None]) -> tuple[Run | None, Snapshot | None]:
    """For a run without a checkpoint: the run that it goes on from and that one's snapshot, if any."""
    own, parent = runs.own_folder(job.run.id), job.run.parent
    for source in filter(None, (job.start, parent)):
        snapshot = None
        with suppress(DamagedCheckpoint):
            snapshot = runs.snapshot(source.id)
        if snapshot and snapshot.diverged:
            return source, replace(snapshot, steps=max(snapshot.steps, job.steps))
        if snapshot and snapshot.steps >= source.settings.train.steps:
            names = _copy(runs.own_folder(source.id), own, source.id)
            if not trainer_of(source.settings).needs_task and all(name[0] == "." for name in names):
                warn(
                    "A run left nothing in TRUSTLAB_RUN_DIR, so those that go on from it start from nothing."
                )
            return source, snapshot
    if parent:
        raise _lost_parent(runs, parent)
    if own.read(COPIED):
        _empty(own)
    return None, None


def _copy(source: Folder, own: Folder, run: str) -> list[str]:
    names = [name for name in source.files() if name != COPIED]
    if names and own.read(COPIED) != run.encode():
        _empty(own)
        for name in names:
            own.write(name, source.read(name) or b"")
        own.write(COPIED, run)
    return names


def _empty(folder: Folder) -> None:
    for name in folder.files():
        folder.remove(name)


def _lost_parent(runs: Runs, parent: Run) -> InputError:
    """A parent that seemed finished is marked as not begun, so that it is asked for again."""
    which = f"the run that it goes on from ({parent.id})"
    record = runs.record(parent.id)
    if record and record.error:
        return InputError(f"{which} failed:\n{record.error}")
    if record:
        runs.folder.remove(f"{parent.id}/{CHECKPOINT}")
        runs.save(parent.id, replace(record, steps=0, target=0, tests={}))
    return InputError(f"{which} has lost its checkpoint; run the sweep again to train both")
