"""Taking over runs that the workspace's other sweeps have finished. Equal ids mean equal runs."""

from collections.abc import Container, Iterator
from contextlib import suppress

from trustlab.errors import InputError
from trustlab.plugin.run import Run
from trustlab.project.reads import changed_files
from trustlab.store.run import provenance
from trustlab.store.run.records import Record
from trustlab.store.sweep import Sweep, sweep_names
from trustlab.store.userfiles import sources


def reusable(sweep: Sweep) -> dict[str, Sweep]:
    """For each run that this sweep hasn't begun, by id, a sweep that trained it as this one would."""
    wanted = {run.id: run for arm in sweep.arms for run in arm.runs if sweep.record(run) is None}
    found: dict[str, Sweep] = {}
    for other in _alike(sweep) if wanted else ():
        for name in (wanted.keys() - found.keys()) & set(other.runs.folder.names()):
            if (record := _finished_alike(other, wanted[name])) and not (
                record.files and changed_files(sweep.project, record.files)
            ):
                found[name] = other
    return found


def reuse(sweep: Sweep, but: Container[str] = ()) -> int:
    """Copies those runs in, so that the folder stays whole by itself, and says how many there were."""
    found = {name: other for name, other in reusable(sweep).items() if name not in but}
    for name, other in found.items():
        if (record := other.record_by_id(name)) and record.files:
            sources.keep_read(sweep.folder, sweep.project, record.files)
        sweep.runs.copy(name, other.runs)
    sweep.forget(found)
    return len(found)


def _alike(sweep: Sweep) -> Iterator[Sweep]:
    ours = sweep.manifest
    for name in sweep_names(sweep.workspace):
        with suppress(InputError):  # A damaged or newer sweep is no reason to stop this one.
            other = Sweep.open(sweep.workspace.location, name)
            if (other.manifest.update, other.manifest.device) == (ours.update, ours.device):
                yield other


def _finished_alike(other: Sweep, run: Run) -> Record | None:
    """Only a run at its last step qualifies, since no worker will write to its checkpoint again."""
    record = other.record(run)
    finished = record and record.tests and record.steps >= run.settings.train.steps and not record.deleted
    return (
        record
        if record and finished and not provenance.differences(record.provenance, provenance.versions())
        else None
    )
