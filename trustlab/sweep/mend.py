"""Making a damaged folder whole, with as little training as possible. Nothing damaged is deleted."""

import time
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from trustlab.errors import InputError
from trustlab.plugin.run import Run
from trustlab.plugin.state import Snapshot
from trustlab.store import databases, formats, sources
from trustlab.store.checkpoint import DamagedCheckpoint
from trustlab.store.claim import claim
from trustlab.store.files import Folder
from trustlab.store.inventory import INVENTORY, SPARED, Contents, Inventory, losses
from trustlab.store.logs import Log
from trustlab.store.runs import CHECKPOINT, CURVES, FILES, LOG, RECORD
from trustlab.store.sweep import Sweep
from trustlab.sweep.outputs import STAMP
from trustlab.sweep.pack import new_record
from trustlab.sweep.progress import say

ASIDE = "damaged"
MODEL = "MLmodel"
MOST_NAMED = 50
_REWRITTEN = ("study.json", "status.json")


def restore_documents(folder: Folder, name: str) -> None:
    """Comes first, since a sweep can't be opened without its manifest."""
    before = Inventory.read(folder) or Inventory()
    spares, expected = before.spares, {*before.spares, *before.files}
    if not any(_unreadable(folder, each, each in expected) for each in (*SPARED, *_REWRITTEN)):
        return
    with claim(folder, name):
        for each in (*SPARED, *_REWRITTEN):
            if how := _unreadable(folder, each, each in expected):
                _set_aside(folder, each)
                if each in spares:
                    folder.write(each, spares[each])
                folder.remove(STAMP)
                say(f"{folder}/{each} is {how}: it is {'restored' if each in spares else 'written again'}.")


class Mender:
    """For a driver that holds the sweep. Its runs are looked at as its plan comes to them."""

    def __init__(self, sweep: Sweep, files: Mapping[str, Path]) -> None:
        """`files` are the originals of the sweep's sources, by digest."""
        self._sweep, self._folder = sweep, sweep.folder
        self._now, found = Contents(sweep.folder), Inventory.read(sweep.folder)
        self._before, self._seen, self._named = found or Inventory(), set[str](), 0
        if not found and sweep.folder.read(INVENTORY) is not None:
            self._say(INVENTORY, "damaged", "it is written again")
        self._mend_databases()
        self._mend_outputs(files)

    def mend(self, runs: Iterable[Run]) -> None:
        for run in runs:
            if run.id in self._seen:
                continue
            self._seen.add(run.id)
            if run.id in self._now.runs or run.id in self._before.runs:
                self._mend_run(run)
            if run.parent:
                self.mend([run.parent])

    def take_inventory(self) -> None:
        """Of the runs that it has looked at: any other might have damage that would then pass for whole."""
        self._sweep.take_inventory(self._seen)

    def _mend_databases(self) -> None:
        workspace = self._sweep.workspace.local
        for path in (workspace / name for name in databases.NAMES) if workspace else ():
            if message := databases.set_aside(path):
                say(f"{message}.")
            elif path.name in self._before.databases and not (path.exists() and path.stat().st_size):
                say(f"{path} is {'empty' if path.exists() else 'missing'}: it is filled again.")

    def _mend_outputs(self, originals: Mapping[str, Path]) -> None:
        copies = {f"sources/{name}": path.stat().st_size for name, path in originals.items()}
        had = {name: size for name, size in self._before.files.items() if name not in (*SPARED, *_REWRITTEN)}
        had |= {name: size for name, size in copies.items() if name in self._now.files}
        for name, how in losses(had, self._now.files).items():
            _set_aside(self._folder, name)
            self._folder.remove(STAMP)
            if name in copies:
                sources.keep(self._folder, dict(originals))
            stale = name.startswith("sources/") and name not in copies
            self._say(name, how, "this spec doesn't need it" if stale else "it is written again")
        if self._before.files:  # They are about to change, and a kill may come before the next inventory.
            self._before.files = {}
            self._before.write(self._folder)

    def _mend_run(self, run: Run) -> None:
        runs, has, record = self._sweep.runs, self._now.runs[run.id], self._sweep.record(run)
        when, had = self._before.runs.get(run.id, (None, {}))
        vouched = when is not None and (record is None or record.updated == when)
        lost = losses(had, has) if vouched else {}
        if vouched and record and not lost:
            return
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
        anew = CHECKPOINT in lost or any(name.startswith(f"{FILES}/") for name in lost)
        anew |= not record and not snapshot
        for name, how in lost.items():
            cure = "its lost lines would take training again" if name == LOG else "it is written again"
            self._say(f"runs/{run.id}/{name}", how, "that run trains again" if anew else cure)
        if anew:
            _set_aside(self._folder, f"runs/{run.id}")
        else:
            self._rebuild(run, lost, snapshot)
        self._sweep.forget([run.id])
        self._folder.remove(STAMP)

    def _rebuild(self, run: Run, lost: dict[str, str], snapshot: Snapshot | None) -> None:
        runs, record = self._sweep.runs, self._sweep.record(run)
        for name in lost.keys() - {LOG}:
            _set_aside(self._folder, f"runs/{run.id}/{name}")
        if LOG in lost:
            runs.add_to_log(run.id, Log(0, b"\n[The rest of this log was lost from the disk.]\n"))
        if lost.keys() - {RECORD, CURVES, LOG}:  # The mirror makes the model again, with its code.
            runs.folder.remove(f"{run.id}/{MODEL}")
        if record is None:
            assert snapshot
            record = new_record(run, {})
            record.steps, record.target = snapshot.steps, min(snapshot.steps, run.settings.train.steps)
            record.notes = [*snapshot.notes, "its record was lost, with its cost and provenance"]
        record.updated = time.time()
        runs.save(run.id, record, snapshot if CURVES in lost else None)

    def _say(self, name: str, how: str, cure: str) -> None:
        self._named += 1
        if self._named <= MOST_NAMED:
            say(f"{self._folder}/{name} is {how}: {cure}.")
        elif self._named == MOST_NAMED + 1:
            say(f"More files are damaged, and are mended likewise: see {self._folder}/{ASIDE}.")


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
        f"{ASIDE}/{n}/{name}" for n in count(1) if last not in (folder / f"{ASIDE}/{n}/{parent}").names()
    )
    folder.move(name, place)
