"""Runs whose files have changed since they read them.

Such a run moves to the sweep's folder `outdated`, and back if the edit is undone. With `--keep-runs`
its record accepts the edit instead.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from trustlab.digests import digest
from trustlab.plugin import RunSettings
from trustlab.project.reads import changed_files
from trustlab.spec.sweep import Spec
from trustlab.store.integrity.inventory import MAX_FILES_NAMED, Inventory
from trustlab.store.integrity.ownership import note_additions
from trustlab.store.run.records import Record, Runs
from trustlab.store.sweep import Manifest, Sweep
from trustlab.store.userfiles import sources
from trustlab.sweep.outputs import STAMP
from trustlab.sweep.planning.jobs import needed
from trustlab.wording import abridged, counted

OUTDATED = "outdated"


class Review:
    """What has become of the files that a sweep's stored runs read. Making one changes nothing."""

    def __init__(self, sweep: Sweep, keep: bool, among: Iterable[str] | None = None) -> None:
        self._sweep, self._keep, self._aside = sweep, keep, Runs(sweep.folder, OUTDATED)
        self._states: dict[str, str | None] = {}
        self.stale: dict[str, dict[str, str | None]] = {}
        """By run id, the files that have changed."""
        self.returning: dict[str, str] = {}
        """By run id, the folder in `outdated` whose files are as they were again."""
        may_have_code = not sweep.manifest.complete or any(arm.settings.brings_code for arm in sweep.arms)
        stored = {*sweep.runs.folder.names()} if may_have_code else set()
        self._records = {run: sweep.record_by_id(run) for run in (stored if among is None else among)}
        for run, record in self._records.items():
            if record and (found := self._changes(record)):
                self.stale[run] = found
        for name in self._aside.folder.names() if among is None and may_have_code else ():
            run, record = name.partition("-")[0], self._aside.record(name, quiet=True)
            if record and (run in self.stale or run not in stored) and not self._changes(record):
                self.returning[run] = name

    def messages(self, earlier: Manifest | None) -> Iterator[str]:
        """Only runs that are asked for count. A study will ask again for those that it had."""
        sweep = self._sweep
        asked = needed(sweep)
        asked |= needed(Sweep(sweep.workspace, earlier)) if earlier and not sweep.manifest.complete else set()
        stale = [self.stale[run] for run in self.stale.keys() & asked - self.returning.keys()]
        if stale:
            yield _message(sweep.name, Counter(chain(*stale)), len(stale), self._keep)
        if back := len(self.returning.keys() & asked):
            yield f"{sweep.name}: the files of {counted(back, 'earlier run')} are back: they count again."

    def again(self, run: str) -> "Review":
        """Of one run, whose record has been rebuilt since."""
        return Review(self._sweep, self._keep, [run])

    def assume(self) -> None:
        """Has the sweep count its runs as it will after `apply`."""
        for run in () if self._keep else self.stale:
            self._sweep.assume(run, None)
        for run, name in self.returning.items():
            self._sweep.assume(run, self._aside.record(name))

    def apply(self) -> None:
        """By whoever holds the sweep."""
        sweep, folder = self._sweep, self._sweep.folder
        leaving = [run for run in self.stale if not self._keep or run in self.returning]
        if leaving or self.returning:
            self._forget(leaving)
            folder.remove(STAMP)
            sweep.update(revision=digest([sweep.manifest.revision, self.stale, self.returning]))
        for run in leaving:
            taken = self._aside.folder.names()
            names = (f"{run}-{digest([self.stale[run], n])[:8]}" for n in count())
            folder.move(f"runs/{run}", f"{OUTDATED}/{next(name for name in names if name not in taken)}")
        for run, name in self.returning.items():
            folder.move(f"{OUTDATED}/{name}", f"runs/{run}")
        for run in self.stale.keys() - {*leaving}:
            self._accept(run)
        sweep.forget([*self.stale, *self.returning])

    def copies(self) -> dict[str, Path]:
        """Today's version of each file that a run has read, by digest, as far as it may be stored."""
        return sources.by_digest(self._sweep.project, self._states) if self._states else {}

    def _changes(self, record: Record) -> dict[str, str | None]:
        return changed_files(self._sweep.project, record.files, self._states) if record.files else {}

    def _accept(self, run: str) -> None:
        record, changed = self._records[run], self.stale[run]
        assert record
        notes = [
            f"--keep-runs accepted an edit to {name}, which it read as {record.files[name][:12]}"
            for name in changed
        ]
        # "" stands for a file that has gone.
        reads = record.files | {name: content or "" for name, content in changed.items()}
        self._sweep.runs.save(
            run, replace(record, reads=reads, notes=record.notes + notes, updated=time.time())
        )

    def _forget(self, runs: list[str]) -> None:
        """Or they would be taken for lost."""
        if inventory := Inventory.read(self._sweep.folder):
            for run in runs:
                note_additions(self._sweep.folder, run, inventory)
            inventory.runs = {run: inventory.runs[run] for run in inventory.runs.keys() - {*runs}}
            inventory.write(self._sweep.folder)


def _message(sweep: str, files: Counter[str], runs: int, keep: bool) -> str:
    """`files` has the number of runs that read each."""
    named = [name + f" (read by {n:,})" * (n < runs) for name, n in files.most_common()]
    what = f"{sweep}: {abridged(named, MAX_FILES_NAMED, 'files')} changed"
    they_are = f"{counted(runs, 'run')} {'is' if runs == 1 else 'are'}"
    if keep:
        return f"{what}; {they_are} kept all the same."
    return (
        f"{what}, so {they_are} out of date and must train again. "
        "If no result depends on that, undo it or add --keep-runs."
    )


def changed_data(spec: Spec, before: Manifest, stored: set[str], keep: bool) -> str | None:
    """A data file that a setting names is part of an id. To keep its runs, ids go on naming the old one."""
    earlier = {_digest_without_data(arm.settings): arm for arm in before.arms if arm.settings.sources}
    files, runs, pinned = Counter[str](), 0, {}
    for arm in (each for each in spec.arms if each.settings.sources):
        old = earlier.get(_digest_without_data(arm.settings))
        if not old or old.settings.data == arm.settings.data or not stored.isdisjoint(r.id for r in arm.runs):
            continue
        lost = sum(run.id in stored for run in old.runs if run.seed in arm.seeds)
        paths = arm.settings.data_files()
        edited = [
            key for key, content in arm.settings.sources.items() if old.settings.sources[key] != content
        ]
        files.update(dict.fromkeys((Path(paths[key]).name for key in edited), lost))
        runs += lost
        pinned[arm.settings.task_and_agent] = before.defaults.sources.get(
            old.settings.task_and_agent, old.settings.sources
        )
    if keep and pinned:
        spec.take_defaults(replace(spec.defaults, sources=spec.defaults.sources | pinned))
    return _message(spec.name, files, runs, keep) if runs else None


def _digest_without_data(settings: RunSettings) -> str:
    names = {key: Path(path).name for key, path in settings.data_files().items()}
    return digest(
        [settings.replacing(sources={}).task_and_agent, names, settings.train.model_dump(mode="json")]
    )
