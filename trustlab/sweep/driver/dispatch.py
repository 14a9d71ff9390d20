"""Which pack trains next, and when one should stop. Workers ask; this decides."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from trustlab.errors import SweepError
from trustlab.store.sweep import Sweep
from trustlab.sweep.driver.progress import Progress, Silence, Silent, say
from trustlab.sweep.failures import site
from trustlab.sweep.outputs import unmeasured
from trustlab.sweep.planning.jobs import Job, as_pays, cut
from trustlab.sweep.worker.pack import PackRequest, PackStatus, new_record

FEW = 5
"""If this many runs fail alike before any gets anywhere, the rest would too."""
WORTH_SPLITTING = 30
"""Seconds that a pack must have left to be stopped and shared among idle workers."""
RETRIES = 2
"""How often a pack whose worker died goes on, before it is split to find a run that kills workers."""


@dataclass
class _Trial:
    jobs: dict[str, Job]
    """Those that haven't ended."""
    heard: tuple[float, int] | None = None
    """The time and the effort left when it first reported."""
    silence: Silence | None = None
    request: PackRequest | None = None
    deaths: int = 0
    """Of its workers, since it last stored progress: a lost node is no fault of a pack that gets on."""
    stored_effort: float = float("inf")

    @property
    def effort(self) -> int:
        return sum(job.effort for job in self.jobs.values())

    def seconds_left(self) -> float:
        since, effort = self.heard or (0, 0)
        return (
            (time.monotonic() - since) * self.effort / (effort - self.effort) if effort > self.effort else 0
        )

    def worth_splitting(self) -> bool:
        return len(self.jobs) > 1 and self.seconds_left() > WORTH_SPLITTING


def _trial(jobs: list[Job]) -> _Trial:
    return _Trial({job.run.id: job for job in jobs})


@dataclass
class Dispatcher:
    """`waves` gives the jobs of one stage after another, each once the one before has ended."""

    sweep: Sweep
    waves: Iterator[list[Job]]
    failed: dict[str, str]
    """The errors of the runs that have failed in this invocation, by id."""
    progress: Progress
    stored: Callable[[set[str]], None]
    workers: Callable[[], int]
    largest_pack: Callable[[Job], int] = as_pays
    verbose: bool = False
    attend: Callable[["Dispatcher"], None] = lambda dispatcher: None
    """Called often while packs train."""
    interrupted: bool = False
    fatal: str | None = None
    exhausted: bool = False
    _queue: deque[list[Job]] = field(default_factory=deque)
    _wave: list[Job] = field(default_factory=list)
    _orphans: deque[_Trial] = field(default_factory=deque)
    """Packs whose workers died. They go first, and as they are."""
    _trials: dict[str, _Trial] = field(default_factory=dict)
    _cut_for: int = 0
    _said: set[str] = field(default_factory=set)
    _healthy: bool = False
    _metric_checked: bool = False
    _failed_arms: set[str] = field(default_factory=set)

    @property
    def stopping(self) -> bool:
        return self.interrupted or self.fatal is not None

    def next(self, trial_id: str) -> PackRequest | None:
        self._refill()
        if not (self._queue or self._orphans) or self.stopping:
            return None
        if self.workers() > self._cut_for:
            self._recut([])
        trial = self._orphans.popleft() if self._orphans else _trial(self._queue.popleft())
        jobs = list(trial.jobs.values())
        trial.request = trial.request or PackRequest.of(self.sweep, jobs, self.verbose)
        trial.heard, trial.silence = None, Silence(self.sweep, next(iter(trial.jobs), ""))
        self._trials[trial_id] = trial
        return replace(trial.request, jobs=jobs)

    def holds(self, trial_id: str) -> bool:
        return trial_id in self._trials

    def usable(self, most: int) -> int:
        """How many workers, up to `most`, could be kept busy just now."""
        self._refill()
        count = len(self._orphans) + len(self._queue)
        if count < most:
            count += sum(len(pack) - 1 for pack in self._queue if pack[0].effort)
            count += sum(len(each.jobs) if each.worth_splitting() else 1 for each in self._trials.values())
        return min(count, most)

    def hear(self, trial_id: str, status: PackStatus) -> bool:
        """Whether the worker should give up its pack."""
        trial = self._trials[trial_id]
        for run, job in trial.jobs.items():
            job.reached = status.reached.get(run, job.reached)
        trial.heard = trial.heard or (time.monotonic(), trial.effort)
        if status.alive:
            trial.silence = Silence(self.sweep, next(iter(trial.jobs), ""))
        self._healthy |= any(status.reached.values()) or None in status.ended.values()
        self.fatal = self.fatal or status.fatal
        self.sweep.forget(status.stored)
        if status.stored:
            self.stored(status.stored)
        for warning in status.warnings:
            self._say_once(warning)
        for run, error in status.ended.items():
            if run in trial.jobs:
                self._end(trial.jobs.pop(run), error)
        if status.finished:
            for job in [] if status.fatal else list(trial.jobs.values()):  # Ended before a worker was lost.
                self._end(trial.jobs.pop(job.run.id), None)
        elif not (status.safe and self._shared_out(trial)):
            if status.safe and trial.effort < trial.stored_effort:
                trial.deaths, trial.stored_effort = 0, trial.effort
            return False
        del self._trials[trial_id]
        return True

    def lose(self, trial_id: str, preempted: bool = False) -> None:
        """Its worker has died. If that keeps happening, perhaps one of the pack's runs is the cause."""
        trial = self._trials.pop(trial_id, _Trial({}))
        jobs, trial.deaths = list(trial.jobs.values()), trial.deaths + (not preempted)
        if jobs and trial.deaths <= RETRIES:
            self._orphans.append(trial)
        elif len(jobs) > 1:
            self._orphans.extend(map(_trial, (jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :])))
        elif jobs:
            [job] = jobs
            record = self.sweep.runs.record(job.run.id) or new_record(job.run, {})
            record.error = "Its worker process died each time: a crash in native code, or too little memory."
            self.sweep.runs.save(job.run.id, record)
            self.sweep.forget([job.run.id])
            self.stored({job.run.id})
            self._end(job, record.error)

    def add(self, jobs: list[Job]) -> None:
        """To the present stage."""
        self._wave += jobs
        self.progress.add(jobs)
        self._recut(jobs)

    def tick(self) -> None:
        if self._trials and not self.stopping:
            self.attend(self)
        self.progress.show(lambda: sum(len(trial.jobs) for trial in self._busy()), self._silent)

    def _silent(self) -> list[Silent]:
        return [
            Silent(list(trial.jobs), seconds)
            for trial in self._busy()
            if trial.silence and (seconds := trial.silence.seconds())
        ]

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)

    def raise_if_fatal(self) -> None:
        if self.fatal:
            raise SweepError(self.fatal)

    def _busy(self) -> list[_Trial]:
        return [trial for trial in self._trials.values() if trial.jobs]

    def _refill(self) -> None:
        if not (self._queue or self._orphans or self._trials or self.exhausted or self.stopping):
            self._wave = next(self.waves, [])
            self.exhausted = not self._wave
            self.progress.begin(self._wave)
            self._recut(self._wave)

    def _shared_out(self, trial: _Trial) -> bool:
        idle = self.workers() - len(self._trials) - len(self._orphans)
        if self._queue or idle <= 0 or not trial.worth_splitting():
            return False
        self._queue.extend(cut(list(trial.jobs.values()), idle + 1, self.largest_pack))
        self._cut_for = self.workers()
        return True

    def _recut(self, more: list[Job]) -> None:
        self._cut_for = self.workers()
        self._queue = deque(
            cut([*more, *(job for pack in self._queue for job in pack)], self._cut_for, self.largest_pack)
        )

    def _end(self, job: Job, error: str | None) -> None:
        self.progress.end(job, failed=error is not None)
        if error is None:
            if not self._metric_checked and (record := self.sweep.record(job.run)) and record.tests:
                self._metric_checked = True
                for warning in unmeasured(self.sweep, job.run, record):
                    say(warning)
            return
        self.failed[job.run.id] = error
        self._failed_arms.add(job.run.settings.fingerprint)
        if self._healthy or len(self.failed) < FEW or self.stopping:
            return
        arms = {arm.settings.fingerprint for arm in self.sweep.arms}
        if len({site(e) for e in self.failed.values()}) == 1 and len(self._failed_arms) >= min(
            FEW, len(arms)
        ):
            self.fatal = f"the first {len(self.failed)} runs all failed alike, so the rest were not started"
