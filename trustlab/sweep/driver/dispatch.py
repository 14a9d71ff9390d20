"""Which pack trains next, and when one should stop. Workers ask; this decides."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from secrets import token_hex

from trustlab.store.sweep import Sweep
from trustlab.sweep.driver.progress import Progress, Silence
from trustlab.sweep.messages import error_site, say, unmeasured
from trustlab.sweep.planning.jobs import Job, cut, preferred_pack_size
from trustlab.sweep.worker.pack import PackRequest, PackStatus, new_record

FAILURES_TO_GIVE_UP = 5
"""If this many runs fail alike before any gets anywhere, the rest would too."""
WORTH_SPLITTING = 30
"""Seconds that a pack must have left to be stopped and shared among idle workers."""
RETRIES = 2
"""How often a pack whose worker died goes on, before it is split to find a run that kills workers."""


class _Assignment:
    """A pack that has been handed to a worker."""

    silence: Silence

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = {job.run.id: job for job in jobs}
        """Those that haven't ended."""
        self.token = token_hex()
        self.first_report: tuple[float, int] | None = None
        """Its time, and the effort that was left."""
        self.deaths, self.stored_effort = 0, math.inf
        """Of its workers, since it last stored progress: a lost node is no fault of a pack that gets on."""

    @property
    def effort(self) -> int:
        return sum(job.effort for job in self.jobs.values())

    def worth_splitting(self) -> bool:
        since, effort = self.first_report or (0, 0)
        if len(self.jobs) < 2 or effort <= self.effort:
            return False
        return (time.monotonic() - since) * self.effort / (effort - self.effort) > WORTH_SPLITTING


@dataclass
class Dispatcher:
    sweep: Sweep
    stages: Iterator[list[Job]]
    """The jobs of one stage after another, each once the one before has ended."""
    workers: Callable[[], int]
    largest_pack: Callable[[Job], int] = preferred_pack_size
    failed: dict[str, str] = field(default_factory=dict)
    """The errors of the runs that have failed in this invocation, by id."""
    on_stored: Callable[[set[str]], None] = lambda runs: None
    on_tick: Callable[["Dispatcher"], None] = lambda dispatcher: None
    """Called often while packs train."""
    verbose: bool = False

    def __post_init__(self) -> None:
        self.progress = Progress(self.sweep)
        self.assigned: dict[str, _Assignment] = {}
        """By the id of the worker's trial."""
        self.fatal: str | None = None
        self.interrupted = self.exhausted = False
        self._stage: list[Job] = []
        self._queue: deque[list[Job]] = deque()
        self._orphans: deque[_Assignment] = deque()
        """Packs whose workers died. They go first, and as they are."""
        self._cut_for = 0
        self._warned, self._failed_arms = set[str](), set[str]()
        self._healthy = self._metric_checked = False

    @property
    def stopping(self) -> bool:
        return self.interrupted or self.fatal is not None

    def next(self, trial: str) -> PackRequest | None:
        self._refill()
        if not (self._queue or self._orphans) or self.stopping:
            return None
        if self.workers() > self._cut_for:
            self._recut([])
        pack = self._orphans.popleft() if self._orphans else _Assignment(self._queue.popleft())
        pack.first_report, pack.silence = None, Silence(self.sweep, pack.jobs)
        self.assigned[trial] = pack
        return PackRequest.of(self.sweep, list(pack.jobs.values()), self.verbose, pack.token)

    def usable(self, most: int) -> int:
        """How many workers, up to `most`, could be kept busy just now."""
        self._refill()
        count = len(self._orphans) + len(self._queue)
        if count < most:
            count += sum(len(pack) - 1 for pack in self._queue if pack[0].effort)
            count += sum(len(each.jobs) if each.worth_splitting() else 1 for each in self.assigned.values())
        return min(count, most)

    def report(self, trial: str, status: PackStatus) -> bool:
        """Whether the worker should give up its pack."""
        pack = self.assigned[trial]
        for run, job in pack.jobs.items():
            job.reached = status.reached.get(run, job.reached)
        pack.first_report = pack.first_report or (time.monotonic(), pack.effort)
        if status.alive:
            pack.silence = Silence(self.sweep, pack.jobs)
        self._healthy |= any(status.reached.values()) or None in status.ended.values()
        self.fatal = self.fatal or status.fatal
        self.sweep.forget(status.stored)
        if status.stored:
            self.on_stored(status.stored)
        say(*(warning for warning in dict.fromkeys(status.warnings) if warning not in self._warned))
        self._warned.update(status.warnings)
        for run, error in status.ended.items():
            if run in pack.jobs:
                self._end(pack.jobs.pop(run), error)
        if status.finished:
            for job in [] if status.fatal else list(pack.jobs.values()):  # Ended before a worker was lost.
                self._end(pack.jobs.pop(job.run.id), None)
        elif not (status.safe and self._split_for_idle_workers(pack)):
            if status.safe and pack.effort < pack.stored_effort:
                pack.deaths, pack.stored_effort = 0, pack.effort
            return False
        del self.assigned[trial]
        return True

    def lose(self, trial: str, preempted: bool = False) -> None:
        """Its worker has died. If that keeps happening, perhaps one of the pack's runs is the cause."""
        pack = self.assigned.pop(trial, _Assignment([]))
        jobs, pack.deaths = list(pack.jobs.values()), pack.deaths + (not preempted)
        if jobs and pack.deaths <= RETRIES:
            self._orphans.append(pack)
        elif len(jobs) > 1:
            self._orphans.extend(map(_Assignment, (jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :])))
        elif jobs:
            [job] = jobs
            record = self.sweep.runs.record(job.run.id) or new_record(job.run, {})
            record.error = "Its worker process died each time: a crash in native code, or too little memory."
            self.sweep.runs.save(job.run.id, record)
            self.sweep.forget([job.run.id])
            self.on_stored({job.run.id})
            self._end(job, record.error)

    def add(self, jobs: list[Job]) -> None:
        """To the present stage."""
        self._stage += jobs
        self.progress.add(jobs)
        self._recut(jobs)

    def tick(self) -> None:
        if self.assigned and not self.stopping:
            self.on_tick(self)
        self.progress.show(pack.silence for pack in self.assigned.values())

    def _refill(self) -> None:
        if not (self._queue or self._orphans or self.assigned or self.exhausted or self.stopping):
            self._stage = next(self.stages, [])
            self.exhausted = not self._stage
            self.progress.begin(self._stage)
            self._recut(self._stage)

    def _split_for_idle_workers(self, pack: _Assignment) -> bool:
        idle = self.workers() - len(self.assigned) - len(self._orphans)
        if self._queue or idle <= 0 or not pack.worth_splitting():
            return False
        self._queue.extend(cut(list(pack.jobs.values()), idle + 1, self.largest_pack))
        self._cut_for = self.workers()
        return True

    def _recut(self, more: list[Job]) -> None:
        self._cut_for = self.workers()
        self._queue = deque(cut([*more, *chain(*self._queue)], self._cut_for, self.largest_pack))

    def _end(self, job: Job, error: str | None) -> None:
        self.progress.end(job, failed=error is not None)
        if error is None:
            if not self._metric_checked and (record := self.sweep.record(job.run)) and record.tests:
                self._metric_checked = True
                say(*unmeasured(self.sweep, job.run, record))
            return
        self.failed[job.run.id] = error
        self._failed_arms.add(job.run.settings.fingerprint)
        if self._healthy or len(self.failed) < FAILURES_TO_GIVE_UP or self.stopping:
            return
        arms = {arm.settings.fingerprint for arm in self.sweep.arms}
        alike = len(set(map(error_site, self.failed.values()))) == 1
        if alike and len(self._failed_arms) >= min(FAILURES_TO_GIVE_UP, len(arms)):
            self.fatal = f"the first {len(self.failed)} runs all failed alike, so the rest were not started"
