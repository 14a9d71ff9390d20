"""Bringing an experiment into line with a sweep's folder. Safe to repeat, and to kill at any point."""

import hashlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from trustlab.digests import digest
from trustlab.plugin.run import Arm, Run
from trustlab.store.mirror import entries, names, view
from trustlab.store.mirror.client import Experiment
from trustlab.store.mirror.schema import Entry, Status, Stored
from trustlab.store.run.records import Outcome
from trustlab.store.sweep import Sweep

REPORT, SHELF = "report", "shelf"
LAYOUT = 4
"""Of the tags and metrics. Runs that were mirrored in another are looked at again."""
_STATUS: dict[Outcome, Status] = {"done": "FINISHED", "diverged": "FAILED", "failed": "FAILED"}


class RunState(NamedTuple):
    """All that is kept in memory of a run's record."""

    outcome: Outcome
    version: str


class Sync:
    def __init__(self, experiment: Experiment, writers: int = 1) -> None:
        """`writers` is how many threads may write different runs at once."""
        self.experiment, self._writers = experiment, writers
        self.written = 0
        self.progress = 0, 0
        """How many seeds the latest pass has done, and how many there are."""
        self._shown: dict[str, Stored] = {}
        self._others: dict[str, dict[str, Stored]] = defaultdict(dict)
        """The earlier and the deleted runs, by key and id."""
        self._signatures: dict[str, str] = {}
        self._curves: list[str] = []
        self._described: object = None
        self._seen: dict[str, dict[int, RunState]] = {}
        self._shelving = threading.RLock()
        duplicates = []
        for run in experiment.runs():
            if run.state != "shown":
                self._others[run.key][run.id] = run
            elif self._shown.setdefault(run.key, run) != run:
                duplicates.append(run)
        for run in duplicates:
            self._shelve(run)

    def steps(self, sweep: Sweep, changed: Collection[str] | None, live: bool) -> Iterator[None]:
        """Mirrors new arms and the `changed` runs, or everything, yielding wherever it can stop."""
        signatures = {arm.name: signature(sweep, arm) for arm in sweep.arms}
        if signatures != self._signatures:
            yield from self._prune(sweep)
        self.progress = 0, sum(len(arm.seeds) for arm in sweep.arms)
        for arm in sweep.arms:
            whole = changed is None or signatures[arm.name] != self._signatures.get(arm.name)
            if runs := [run for run in arm.runs if whole or run.id in (changed or ())]:
                yield from self._arm(sweep, arm, runs, signatures[arm.name], live)
        self._curves = self._curves or view.curve_names(sweep)
        if changed is None and not live:
            entry = partial(entries.report_entry, sweep, time.time())
            self._put(REPORT, report_version(sweep), "FINISHED", entry)
            if not self.earlier():
                self.clean()
        described = view.tags(sweep, self._curves), self._description(sweep)
        if described != self._described:
            self.experiment.describe(*described)
        self._signatures, self._described = signatures, described

    def end_running(self) -> None:
        for run in list(self._shown.values()):
            if run.status == "RUNNING":
                self._set_status(run, "KILLED")

    @property
    def interrupted(self) -> bool:
        return any(run.status == "KILLED" for run in self._shown.values())

    def clean(self) -> None:
        """Deletes the earlier runs."""
        for run in [*self.earlier(), *filter(None, [self._shown.pop(SHELF, None)])]:
            self.experiment.delete(run.id)
            self._others[run.key][run.id] = run._replace(state="deleted", stamp="")

    def earlier(self) -> list[Stored]:
        return [run for runs in self._others.values() for run in runs.values() if run.state == "earlier"]

    def _description(self, sweep: Sweep) -> str:
        run = self._shown.get(REPORT)
        report = self.experiment.report_link(run.id) if run and sweep.folder.stamp("report.html") else None
        seen = (self._seen[arm.name][seed] for arm in sweep.arms for seed in arm.seeds)
        lost = sum(_STATUS.get(each.outcome) == "FAILED" for each in seen)
        return view.description(self.experiment.id(), report, lost)

    def _prune(self, sweep: Sweep) -> Iterator[None]:
        """Shelves the runs that the spec no longer asks for."""
        wanted = {REPORT, SHELF} | {_key(arm, run) for arm in sweep.arms for run in [None, *arm.runs]}
        for key in self._shown.keys() - wanted:
            self._shelve(self._shown[key])
            yield

    def _arm(self, sweep: Sweep, arm: Arm, runs: list[Run], arm_signature: str, live: bool) -> Iterator[None]:
        sweep.forget()
        seen = self._seen.setdefault(arm.name, {})
        seen |= {run.seed: run_state(sweep, arm, run) for run in runs}
        outcomes = {seen[seed].outcome for seed in arm.seeds}
        unfinished: Status = "RUNNING" if live else "KILLED"
        before = self._shown.get(_key(arm))
        for run in [None, *runs] if outcomes == {"pending"} else runs:
            if (run is None or seen[run.seed].outcome == "pending") and _key(arm, run) in self._shown:
                self._shelve(self._shown[_key(arm, run)])
        if outcomes == {"pending"}:
            return
        complete = outcomes <= set(entries.ENDED)
        stamp = digest([arm_signature, complete and [seen[seed] for seed in arm.seeds]])
        status: Status = unfinished if not complete else "FINISHED" if outcomes == {"done"} else "FAILED"
        parent = self._put(_key(arm), stamp, status, partial(entries.arm_entry, sweep, arm, complete))
        yield
        params = names.parameters(arm)
        shared = digest(
            [parent, params, arm.result_key, arm.labels, sweep.manifest.extra_evaluations, LAYOUT]
        )

        def put_seed(run: Run) -> None:
            if record := sweep.record(run):
                outcome, version = run_state(sweep, arm, run)
                stamp = digest([version, shared])
                entry = partial(entries.seed_entry, sweep, arm, run, record, params, parent)
                self._put(_key(arm, run), stamp, _STATUS.get(outcome, unfinished), entry)

        yield from self._each(put_seed, runs if before and before.id == parent else arm.runs)

    def _each(self, put: Callable[[Run], None], runs: list[Run]) -> Iterator[None]:
        """As many at once as the store takes. None is under way at a yield."""
        writers = self._writers
        with ThreadPool(writers) if writers > 1 else nullcontext() as pool:
            for start in range(0, len(runs), writers):
                if pool:
                    pool.map(put, runs[start : start + writers], chunksize=1)
                else:
                    put(runs[start])
                self.progress = self.progress[0] + len(runs[start : start + writers]), self.progress[1]
                yield

    def _put(self, key: str, stamp: str, status: Status, build: Callable[[], Entry]) -> str:
        """Gives the id of the run that now stands for `key`: if it can be, one that did before."""
        old = self._shown.get(key)
        if old and old.stamp == stamp:
            if old.status != status:
                self._set_status(old, status)
            return old.id
        others = sorted(
            self._others.get(key, {}).values(), key=lambda run: (run.state, run.stamp), reverse=True
        )
        candidates = [run.id for run in (old, *others) if run]
        run = self.experiment.write(build(), key, stamp, status, candidates)
        self.written += 1
        self._others.get(key, {}).pop(run, None)
        self._shown[key] = Stored(run, key, stamp, status)
        if old and old.id != run:
            self._shelve(old)
        return run

    def _set_status(self, run: Stored, status: Status) -> None:
        self.experiment.set_status(run.id, status)
        self._shown[run.key] = run._replace(status=status)

    def _shelve(self, run: Stored) -> None:
        """Takes it out of the views. Deleting it would leave people's notes to the next `mlflow gc`."""
        with self._shelving:
            shelf = self._put(SHELF, SHELF, "FINISHED", partial(entries.shelf_entry, time.time()))
        if run.status == "RUNNING":
            self.experiment.set_status(run.id, "KILLED")
        self.experiment.shelve(run.id, shelf, stamp := f"{time.time():.6f}")
        self._others[run.key][run.id] = run._replace(state="earlier", stamp=stamp)
        if self._shown.get(run.key) == run:
            del self._shown[run.key]


def version(sweep: Sweep) -> str:
    """A digest of everything that is mirrored."""
    parts = [report_version(sweep)]
    for arm in sweep.arms:
        sweep.forget()
        parts.append(digest([signature(sweep, arm), [run_state(sweep, arm, run) for run in arm.runs]]))
    return digest(parts)


def signature(sweep: Sweep, arm: Arm) -> str:
    extras = sweep.manifest.extra_evaluations
    own = [arm.name, arm.settings.fingerprint, arm.result_key, arm.seeds, arm.labels]
    return digest([*own, extras, sweep.manifest.metric, sweep.manifest.higher_is_better, LAYOUT])


def run_state(sweep: Sweep, arm: Arm, run: Run) -> RunState:
    record = sweep.record(run)
    return RunState(sweep.outcome(arm, run), digest(record and vars(record)))


def report_version(sweep: Sweep) -> str:
    contents = (sweep.folder.read(name) or b"" for name in ("results.csv", "report.html"))
    return digest([hashlib.sha256(content).hexdigest() for content in contents])


def _key(arm: Arm, run: Run | None = None) -> str:
    """Two arms may share a run, and each then has its own child for it."""
    return digest([arm.name, run and run.id])
