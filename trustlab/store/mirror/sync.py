"""Bringing an experiment into line with a sweep's folder. Safe to repeat, and to kill at any point."""

import hashlib
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from trustlab.digests import digest
from trustlab.plugin.arm import Arm
from trustlab.plugin.run import Run
from trustlab.store.mirror import entries, names, view
from trustlab.store.mirror.experiment import KEY, SENT, STAMP, Entry, Experiment, Status, Stored
from trustlab.store.runs import Outcome
from trustlab.store.sweep import Sweep

REPORT = "report"
LAYOUT = 2
"""Of an arm's tags. Arms that were mirrored in another are written again."""
_STATUS: dict[Outcome, Status] = {"done": "FINISHED", "diverged": "FAILED", "failed": "FAILED"}


class Seen(NamedTuple):
    """All that is kept in memory of a run's record."""

    outcome: Outcome
    version: str


class Sync:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.stored: dict[str, Stored] = {}
        self.written = 0
        self._signatures: dict[str, str] = {}
        self._curves: list[str] = []
        self._tags: dict[str, str] = {}
        self._seen: dict[str, dict[int, Seen]] = {}
        for run in list(experiment.runs()):
            if run.key in self.stored:
                self._delete(self.stored[run.key])
            self.stored[run.key] = run

    def steps(self, sweep: Sweep, changed: Collection[str] | None, live: bool) -> Iterator[None]:
        """Mirrors new arms and the `changed` runs, or everything, yielding wherever it may be left off."""
        signatures = {arm.name: signature(sweep, arm) for arm in sweep.arms}
        if signatures != self._signatures:
            yield from self._prune(sweep)
        for arm in sweep.arms:
            whole = changed is None or signatures[arm.name] != self._signatures.get(arm.name)
            if runs := [run for run in arm.runs if whole or run.id in (changed or ())]:
                yield from self._arm(sweep, arm, runs, signatures[arm.name], live)
        self._curves = self._curves or view.curve_names(sweep)
        if (tags := view.tags(sweep, self._curves)) != self._tags:
            self.experiment.set_tags(tags)
        self._signatures, self._tags = signatures, tags
        if changed is None and not live:
            report = partial(entries.report_entry, sweep, time.time())
            self._put(REPORT, report_version(sweep), "FINISHED", report)

    def end_running(self) -> None:
        for run in list(self.stored.values()):
            if run.status == "RUNNING":
                self._set_status(run, "KILLED")

    def _prune(self, sweep: Sweep) -> Iterator[None]:
        """Of the runs that the spec no longer asks for. The folder keeps them."""
        wanted = {REPORT} | {_key(arm, run) for arm in sweep.arms for run in [None, *arm.runs]}
        for key in self.stored.keys() - wanted:
            self._delete(self.stored[key])
            yield

    def _arm(self, sweep: Sweep, arm: Arm, runs: list[Run], signed: str, live: bool) -> Iterator[None]:
        sweep.forget()
        seen = self._seen.setdefault(arm.name, {})
        seen |= {run.seed: see(sweep, arm, run) for run in runs}
        outcomes = {seen[seed].outcome for seed in arm.seeds}
        unfinished: Status = "RUNNING" if live else "KILLED"
        before = self.stored.get(_key(arm))
        for run in [None, *runs] if outcomes == {"pending"} else runs:
            if (run is None or seen[run.seed].outcome == "pending") and _key(arm, run) in self.stored:
                self._delete(self.stored[_key(arm, run)])
        if outcomes == {"pending"}:
            return
        complete = outcomes <= set(entries.ENDED)
        stamp = digest([signed, complete and [seen[seed] for seed in arm.seeds]])
        status: Status = unfinished if not complete else "FINISHED" if outcomes == {"done"} else "FAILED"
        parent = self._put(_key(arm), stamp, status, partial(entries.arm_entry, sweep, arm, complete))
        yield
        params = names.parameters(arm)

        def put_seed(run: Run) -> None:
            if record := sweep.record(run):
                outcome, version = see(sweep, arm, run)
                stamp = digest(
                    [version, parent, arm.result_key, arm.labels, sweep.manifest.extra_evaluations]
                )
                entry = partial(entries.seed_entry, sweep, arm, run, record, params, parent)
                self._put(_key(arm, run), stamp, _STATUS.get(outcome, unfinished), entry)

        yield from self._each(put_seed, runs if before and before.id == parent else arm.runs)

    def _each(self, put: Callable[[Run], None], runs: list[Run]) -> Iterator[None]:
        """As many at once as the store takes. None is under way at a yield."""
        writers = self.experiment.writers
        with ThreadPool(writers) if writers > 1 else nullcontext() as pool:
            for start in range(0, len(runs), writers):
                if pool:
                    pool.map(put, runs[start : start + writers], chunksize=1)
                else:
                    put(runs[start])
                yield

    def _put(self, key: str, stamp: str, status: Status, build: Callable[[], Entry]) -> str:
        """MLflow can't take back a point or a parameter, so a run that would have to is replaced."""
        old = self.stored.get(key)
        if old and old.stamp == stamp:
            if old.status != status:
                self._set_status(old, status)
            return old.id
        entry, known = build(), 0
        if old:
            count = int(old.sent.partition(":")[0] or 0)
            if old.sent != _sent(entry, count):
                self._delete(old)
                old = None
            elif old.stamp:
                known = count
        sent = _sent(entry, len(entry.points))
        marks = {KEY: key, SENT: sent, STAMP: stamp}
        run = self.experiment.write(old.id if old else None, entry, marks, known, status)
        self.written += 1
        self.stored[key] = Stored(run, key, sent, stamp, status)
        return run

    def _set_status(self, run: Stored, status: Status) -> None:
        self.experiment.set_status(run.id, status)
        self.stored[run.key] = run._replace(status=status)

    def _delete(self, run: Stored) -> None:
        if run.status == "RUNNING":
            self.experiment.set_status(run.id, "KILLED")
        self.experiment.delete(run.id)
        del self.stored[run.key]


def version(sweep: Sweep) -> str:
    """A digest of everything that is mirrored."""
    parts = [report_version(sweep)]
    for arm in sweep.arms:
        sweep.forget()
        parts.append(digest([signature(sweep, arm), [see(sweep, arm, run) for run in arm.runs]]))
    return digest(parts)


def signature(sweep: Sweep, arm: Arm) -> str:
    extras = sweep.manifest.extra_evaluations
    own = [arm.name, arm.settings.fingerprint, arm.result_key, arm.seeds, arm.labels]
    return digest([*own, extras, LAYOUT])


def see(sweep: Sweep, arm: Arm, run: Run) -> Seen:
    record = sweep.record(run)
    return Seen(sweep.outcome(arm, run), digest(record and vars(record)))


def report_version(sweep: Sweep) -> str:
    contents = (sweep.folder.read(name) or b"" for name in ("results.csv", "report.html"))
    return digest([hashlib.sha256(content).hexdigest() for content in contents])


def _key(arm: Arm, run: Run | None = None) -> str:
    """Two arms may share a run, and each then has its own child for it."""
    return digest([arm.name, run and run.id])


def _sent(entry: Entry, count: int) -> str:
    """Points bear the run's starting time, so that one sent twice is stored once."""
    return f"{count}:{digest([entry.params, count and entry.started, entry.points[:count]])}"
