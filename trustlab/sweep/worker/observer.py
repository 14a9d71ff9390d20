"""Recording which of the user's files a pack's runs read, and which packages they load."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from trustlab.errors import InputError
from trustlab.plugin import Training
from trustlab.project.inprocess import View
from trustlab.project.reads import CHANGED, changed_files
from trustlab.project.snapshot import Project
from trustlab.store.files import Folder
from trustlab.store.run import provenance
from trustlab.store.run.records import Record, Runs
from trustlab.store.userfiles import sources

INTERVAL = 1.0


class Observer:
    """`view` is where the user's code works, unless it is a program that its `training` watches."""

    def __init__(self, sweep: Folder, project: Project | None = None, view: View | None = None) -> None:
        self._sweep, self._project, self._view = sweep, project, view
        self.training: Training | None = None
        self.lock = threading.RLock()
        """Held by whoever writes one of the runs' records."""
        self._reads: dict[str, str] = {}
        self._versions: dict[str, str] = {}
        self._is_program = False

    def look(self) -> bool:
        """Whether there is anything new."""
        if not self._project:
            return False
        with self.lock:
            own = self.training.observed() if self.training else None
            files, versions = own or ((self._view.read(), self._view.versions) if self._view else ({}, {}))
            new = {name: content for name, content in files.items() if name not in self._reads}
            news = files.keys() != self._reads.keys() or versions != self._versions
            sources.keep_read(self._sweep, self._project, new)
            new |= dict.fromkeys(changed_files(self._project, new), CHANGED)
            self._reads = {name: new.get(name) or self._reads[name] for name in files}
            self._versions, self._is_program = dict(versions), bool(own)
            return news

    def fill(self, record: Record) -> None:
        """What an earlier attempt read stands: it is current, or `--keep-runs` accepted an edit."""
        if self._project:
            record.reads = self._reads | record.files
            record.provenance = provenance.with_loaded(record.provenance, self._versions, self._is_program)

    def check(self, record: Record) -> None:
        """Raises InputError if the run has read a file that wasn't as the sweep's other runs saw it."""
        for name, content in (self._reads | record.files).items():
            if content == CHANGED:
                raise InputError(
                    f"{name} changed while the sweep ran, and this run didn't read it from the "
                    "sweep's snapshot, which has small files by their relative paths: run the sweep again"
                )

    @contextmanager
    def recording(self, runs: Sequence[str]) -> Iterator[None]:
        """Keeps the stored records up to date, so that a killed run is never resumed by other code."""
        stored, ended = Runs(self._sweep), threading.Event()

        def store() -> None:
            with self.lock, suppress(OSError):  # The pack's own next write reports that.
                for run in runs if self.look() or ended.is_set() else ():
                    if record := stored.record(run, quiet=True):
                        before = record.files, record.provenance
                        self.fill(record)
                        if (record.files, record.provenance) != before:
                            stored.save(run, record)

        def follow() -> None:
            while not ended.wait(INTERVAL):
                store()

        if not self._project:
            yield
            return
        (thread := threading.Thread(target=follow, name="observer", daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            store()
