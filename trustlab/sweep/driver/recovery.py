"""Making a damaged folder whole, with as little training as possible. Nothing damaged is deleted."""

import time
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from trustlab import secrets
from trustlab.digests import file_digest
from trustlab.errors import InputError
from trustlab.plugin import Run, Snapshot
from trustlab.store import formats
from trustlab.store.control.lock import lock_sweep
from trustlab.store.files import Folder
from trustlab.store.integrity import databases
from trustlab.store.integrity.inventory import (
    BACKED_UP,
    INVENTORY,
    Contents,
    FileList,
    Inventory,
    deleted_files,
    release_outputs,
)
from trustlab.store.integrity.ownership import note_additions, require_own_folder
from trustlab.store.run.checkpoint import DamagedCheckpoint
from trustlab.store.run.folder import own_files
from trustlab.store.run.records import CHECKPOINT, CURVES, FILES, LOG, RECORD, Log, Runs
from trustlab.store.sweep import Sweep
from trustlab.store.userfiles import sources
from trustlab.store.userfiles.secrets import mask_files
from trustlab.sweep.messages import say
from trustlab.sweep.outputs import STAMP
from trustlab.sweep.planning.outdated import OUTDATED, Review
from trustlab.sweep.worker.pack import new_record

DAMAGED = "damaged"
MODEL = "MLmodel"
MAX_NAMED = 50
_REWRITTEN = ("study.json", "status.json", "videos.json")


def restore_documents(folder: Folder, name: str) -> None:
    """Comes first, since a sweep can't be opened without its manifest."""
    require_own_folder(folder)
    before = Inventory.read(folder) or Inventory()
    spares, expected = before.spares, {*before.spares, *before.files}
    if not any(_unreadable(folder, each, each in expected) for each in (*BACKED_UP, *_REWRITTEN)):
        return
    with lock_sweep(folder, name):
        for each in (*BACKED_UP, *_REWRITTEN):
            if how := _unreadable(folder, each, each in expected):
                _set_aside(folder, each)
                if each in spares:
                    folder.write(each, spares[each])
                folder.remove(STAMP)
                say(f"{folder}/{each} is {how}: it is {'restored' if each in spares else 'written again'}.")


class Recovery:
    """For a driver that holds the sweep. Its runs are looked at as its plan comes to them."""

    def __init__(self, sweep: Sweep, files: Mapping[str, Path], review: Review | None = None) -> None:
        """`files` are the originals of the sweep's sources, by digest."""
        self._sweep, self._folder, self._review = sweep, sweep.folder, review
        found = Inventory.read(sweep.folder)
        self._before, self._seen, self._named = found or Inventory(), set[str](), 0
        if sweep.folder.local and secrets.known():
            self._mask_killed_runs()
        self._now = Contents(sweep.folder)
        if not found and sweep.folder.read(INVENTORY) is not None:
            self._say(INVENTORY, "damaged", "it is written again")
        self._repair_databases()
        self._repair_outputs(files)

    def repair(self, runs: Iterable[Run], needed: bool = False) -> None:
        """`needed` says that another run has yet to go on from their files."""
        for run in runs:
            if run.id in self._seen and not needed:
                continue
            record = self._sweep.record(run) if needed else None
            if record and record.deleted:
                self._say(
                    f"runs/{run.id}/{record.deleted[0]}", "missing", "that run trains again, for the next"
                )
                self._restart(run)
            elif run.id not in self._seen and (run.id in self._now.runs or run.id in self._before.runs):
                self._repair_run(run, needed)
            self._seen.add(run.id)
            if run.parent:
                self.repair([run.parent], needed=not ((own := self._sweep.record(run)) and own.steps))

    def take_inventory(self) -> None:
        """Of the runs that it has looked at: any other might have damage that would then pass for whole."""
        self._sweep.take_inventory(self._seen)

    def _mask_killed_runs(self) -> None:
        """A worker does that as a run stops, unless it is killed; and such a run may never go on."""
        sweep, outdated = self._sweep, Runs(self._folder, OUTDATED)
        stored = [(sweep.runs, run, sweep.record_by_id(run)) for run in sweep.runs.folder.names()]
        stored += [(outdated, name, outdated.record(name, quiet=True)) for name in outdated.folder.names()]
        for runs, name, record in stored:
            if (
                record
                and not record.ended
                and record.updated != self._before.runs.get(name, FileList()).updated
            ):
                mask_files(own := runs.own_folder(name), own_files(own))

    def _repair_databases(self) -> None:
        workspace = self._sweep.workspace.local
        for path in (workspace / name for name in databases.NAMES) if workspace else ():
            if message := databases.set_aside(path):
                say(f"{message}.")
            elif path.name in self._before.databases and not (path.exists() and path.stat().st_size):
                say(f"{path} is {'empty' if path.exists() else 'missing'}: it is filled again.")

    def _repair_outputs(self, originals: Mapping[str, Path]) -> None:
        copies = {f"sources/{name}": path.stat().st_size for name, path in originals.items()}
        had = {
            name: size for name, size in self._before.files.items() if name not in (*BACKED_UP, *_REWRITTEN)
        }
        had |= {name: size for name, size in copies.items() if name in self._now.runs[""]}
        lost = self._now.losses(self._before.outputs._replace(sizes=had))
        for name in (had.keys() & copies.keys()) - self._before.checksums.keys() - lost.keys():
            if self._folder.local and file_digest(self._folder.local / name) != Path(name).name:
                lost[name] = "altered"
        for name, how in lost.items():
            _set_aside(self._folder, name)
            self._folder.remove(STAMP)
            self._before.files.pop(name, None)
            if name in copies:
                sources.keep(self._folder, dict(originals))
            stale = name.startswith("sources/") and name not in copies
            self._say(name, how, "this spec doesn't need it" if stale else "it is written again")
        if lost:
            self._before.write(self._folder)
        release_outputs(self._folder)

    def _repair_run(self, run: Run, needed: bool) -> None:
        runs, has, record = self._sweep.runs, self._now.runs[run.id], self._sweep.record(run)
        held = self._before.runs.get(run.id, FileList())
        listed = run.id in self._before.runs and (record is None or record.updated == held.updated)
        if listed and record and held.changed == self._now.changed[run.id] and held.sizes == has:
            return
        lost = self._now.losses(held, run.id) if listed else {}
        deleted = [] if needed else deleted_files(lost, record)
        if record is None and (RECORD in has or CHECKPOINT in has):
            lost.setdefault(RECORD, "damaged" if RECORD in has else "missing")
        trained, snapshot = bool(record and (record.steps or record.tests)), None
        try:
            if not (snapshot := runs.snapshot(run.id)) and trained:
                lost.setdefault(CHECKPOINT, "missing")
        except DamagedCheckpoint:
            lost.setdefault(CHECKPOINT, "damaged")
        if snapshot and (trained or not record) and runs.stored_curves(run.id) is None:
            lost.setdefault(CURVES, "damaged" if CURVES in has else "missing")
        if not lost:
            return
        anew = CHECKPOINT in lost or any(name.startswith(f"{FILES}/") for name in lost.keys() - deleted)
        anew |= not record and not snapshot
        for name, how in lost.items():
            remedy = "its lost lines would take training again" if name == LOG else "it is written again"
            remedy = "that run's scores stand" if name in deleted else remedy
            self._say(f"runs/{run.id}/{name}", how, "that run trains again" if anew else remedy)
        if anew:
            self._restart(run)
            return
        if record:
            record.deleted += deleted
        self._rebuild(run, {name: how for name, how in lost.items() if name not in deleted}, snapshot)
        self._sweep.forget([run.id])
        self._folder.remove(STAMP)
        if not record and self._review:  # Only now is it known what the run read.
            review = self._review.again(run.id)
            say(*review.messages(None))
            review.apply()

    def _restart(self, run: Run) -> None:
        note_additions(self._folder, run.id, self._before)
        _set_aside(self._folder, f"runs/{run.id}")
        self._sweep.forget([run.id])
        self._folder.remove(STAMP)

    def _rebuild(self, run: Run, lost: dict[str, str], snapshot: Snapshot | None) -> None:
        runs, record = self._sweep.runs, self._sweep.record(run)
        for name in lost.keys() - {LOG}:
            _set_aside(self._folder, f"runs/{run.id}/{name}")
        if LOG in lost:
            remark = (
                "This log was altered on" if lost[LOG] == "altered" else "The rest of this log was lost from"
            )
            runs.add_to_log(run.id, Log(0, f"\n[{remark} the disk.]\n".encode()))
        if lost.keys() - {RECORD, CURVES, LOG}:  # The mirror makes the model again, with its code.
            runs.folder.remove(f"{run.id}/{MODEL}")
        if record is None:
            assert snapshot
            record = new_record(run, {})
            record.steps, record.target = snapshot.steps, min(snapshot.steps, run.settings.train.steps)
            record.reported_steps, record.origins = snapshot.reported_steps, snapshot.origins
            record.reads = snapshot.reads
            record.notes = [*snapshot.notes, "its record was lost, with its cost and provenance"]
        record.updated = time.time()
        runs.save(run.id, record, snapshot if CURVES in lost else None)

    def _say(self, name: str, how: str, remedy: str) -> None:
        self._named += 1
        if self._named <= MAX_NAMED:
            say(f"{self._folder}/{name} is {how}: {remedy}.")
        elif self._named == MAX_NAMED + 1:
            say(f"More files are damaged, and are mended likewise: see {self._folder}/{DAMAGED}.")


def _unreadable(folder: Folder, name: str, expected: bool) -> str | None:
    if (content := folder.read(name)) is None:
        return "missing" if expected else None
    try:
        formats.decode(content, f"{folder}/{name}")
    except InputError:
        raise
    except ValueError:
        return "damaged" if content else "empty"
    return None


def _set_aside(folder: Folder, name: str) -> None:
    """A file or a folder. It keeps its path, under the first numbered folder that is free for it."""
    parent, _, last = name.rpartition("/")
    place = next(
        f"{DAMAGED}/{n}/{name}" for n in count(1) if last not in (folder / f"{DAMAGED}/{n}/{parent}").names()
    )
    folder.move(name, place)
