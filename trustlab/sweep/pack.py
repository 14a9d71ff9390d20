"""Training one pack: from its runs' checkpoints to their results. Knows nothing of Tune."""

import os
import socket
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from threadpoolctl import threadpool_limits

from trustlab.errors import SweepError
from trustlab.plugin import Engine, Training, trainer_of
from trustlab.plugin.run import Run
from trustlab.plugin.state import Snapshot
from trustlab.store import provenance, sources
from trustlab.store.checkpoint import DamagedCheckpoint
from trustlab.store.files import Folder
from trustlab.store.runs import Record, Runs
from trustlab.store.sweep import Sweep
from trustlab.sweep.packing import Job, cut, missing

CHECKPOINT_SECONDS = 20


@dataclass(frozen=True)
class PackRequest:
    """All that a worker is told."""

    jobs: list[Job]
    folder: str
    engine: Engine
    roots: list[str]
    commit: dict[str, str]
    checkpoint_seconds: float

    @classmethod
    def of(cls, sweep: Sweep, jobs: list[Job]) -> "PackRequest":
        manifest = sweep.manifest
        commit = {key: value for key, value in manifest.provenance.items() if key.startswith("git_")}
        seconds = float(os.environ.get("TRUSTLAB_CHECKPOINT_SECONDS", CHECKPOINT_SECONDS))
        engine = Engine(manifest.update, manifest.device)
        return cls(jobs, sweep.folder.location, engine, manifest.roots, commit, seconds)


@dataclass
class PackStatus:
    """What has happened in a pack since it last reported, by run id."""

    reached: dict[str, int] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)
    ended: dict[str, str | None] = field(default_factory=dict)
    """None for a run that finished or diverged, and the error for one that failed."""
    warnings: list[str] = field(default_factory=list)
    safe: bool = False
    """Everything so far is stored, so stopping the pack now loses nothing."""
    finished: bool = False
    fatal: str | None = None


@dataclass
class _Member:
    job: Job
    record: Record
    snapshot: Snapshot | None
    replay: bool
    """Its checkpoint is already past the job's steps: train it afresh, and keep only the metrics."""


class Pack:
    def __init__(self, request: PackRequest) -> None:
        self.request = request
        self.folder = Folder(request.folder)
        self.runs = Runs(self.folder)
        self.status = PackStatus()
        self._work = self._train_all()

    def work(self, seconds: float) -> PackStatus:
        """Works for about that long, or until a checkpoint or the end."""
        deadline, self.status = time.monotonic() + seconds, PackStatus()
        try:
            for _ in self._work:
                if self.status.safe or time.monotonic() > deadline:
                    return self.status
        except SweepError as error:
            self.status.fatal = str(error)
        self.status.finished = True
        return self.status

    def close(self) -> None:
        """Checkpoints whatever is under way."""
        self._work.close()

    def _train_all(self) -> Generator[None]:
        jobs = self._unfinished(self.request.jobs)  # Tune may be restarting this pack.
        for job in jobs:
            self._begin_attempt(job)
        yield from self._train_or_isolate(jobs)

    def _unfinished(self, jobs: list[Job]) -> list[Job]:
        records = ((job, self._record(job)) for job in jobs)
        return [job for job, r in records if not r.diverged and not job.tests.keys() <= r.tests.keys()]

    def _train_or_isolate(self, jobs: list[Job]) -> Iterator[None]:
        """If a pack raises, its halves go on apart from their checkpoints until the culprit is alone."""
        try:
            stages = defaultdict(list)
            for member in map(self._load, jobs):
                stages[member.snapshot.steps if member.snapshot else None].append(member)
            for members in stages.values():  # A kill between two runs' checkpoints leaves two stages.
                yield from self._train(members)
            return
        except SweepError:
            raise
        except (Exception, SystemExit):
            error = traceback.format_exc()
        left = self._unfinished(jobs)
        if len(jobs) == 1 and left:
            record = self._record(jobs[0])
            record.error = error
            self._store(jobs[0], record)
            self.status.ended[jobs[0].run.id] = error
            yield
        elif left:
            for half in filter(None, (left[: len(left) // 2], left[len(left) // 2 :])):
                yield from self._train_or_isolate(half)

    def _train(self, members: list[_Member]) -> Iterator[None]:
        first, steps = members[0], members[0].job.steps
        runs = [
            Run(sources.localise(self.folder, m.job.run.settings, self.request.roots), m.job.run.seed)
            for m in members
        ]
        trainer, snapshots = trainer_of(runs[0].settings), [m.snapshot for m in members if m.snapshot]
        if not first.snapshot or first.snapshot.steps < steps:
            with closing(trainer.start(runs, snapshots or None, self.request.engine)) as training:
                yield from self._advance(training, members)
        for member, run in zip(members, runs, strict=True):
            assert member.snapshot
            began = time.process_time()
            if member.snapshot.diverged:
                member.record.diverged = True
            else:
                for name, evaluation in member.job.tests.items():
                    metrics = trainer.evaluate(run, member.snapshot, evaluation)
                    member.record.tests[name] = {
                        condition: {metric: float(value) for metric, value in values.items()}
                        for condition, values in metrics.items()
                    }
            member.record.cpu_seconds += time.process_time() - began
            self._store(member.job, member.record)
            self.status.ended[member.job.run.id] = None
            yield

    def _advance(self, training: Training, members: list[_Member]) -> Iterator[None]:
        steps, saved_at, cpu = members[0].job.steps, time.monotonic(), _stopwatch()

        def checkpoint() -> None:
            share = cpu() / len(members)
            for index, member in enumerate(members):
                member.snapshot = training.snapshot(index)
                member.record.cpu_seconds += share
                if not member.replay:
                    record = member.record
                    record.steps, record.target, record.update = training.steps, steps, training.update
                    record.notes = list(dict.fromkeys([*record.notes, *member.snapshot.notes]))
                    self._store(member.job, record, member.snapshot)

        while training.steps < steps:
            training.advance(steps)
            self.status.reached |= {member.job.run.id: training.steps for member in members}
            if training.steps >= steps:
                break
            if time.monotonic() - saved_at >= self.request.checkpoint_seconds:
                checkpoint()
                saved_at, self.status.safe = time.monotonic(), not any(m.replay for m in members)
            try:
                yield
            except GeneratorExit:
                if not self.status.safe:
                    checkpoint()
                raise
        checkpoint()

    def _begin_attempt(self, job: Job) -> None:
        record = self._record(job)
        record.attempts, record.host, record.error = record.attempts + 1, socket.gethostname(), None
        if changes := provenance.differences(record.provenance, provenance.versions()):
            record.notes = list(dict.fromkeys([*record.notes, f"resumed with {', '.join(changes)}"]))
        self._store(job, record)

    def _record(self, job: Job) -> Record:
        return self.runs.record(job.run.id) or new_record(job.run, self.request.commit)

    def _load(self, job: Job) -> _Member:
        record = self._record(job)
        if record.target > job.steps <= record.steps:
            return _Member(job, record, None, replay=True)
        try:
            return _Member(job, record, self.runs.snapshot(job.run.id), replay=False)
        except DamagedCheckpoint as damage:
            self.status.warnings.append(f"{damage}; that run trains again from its start.")
            return _Member(job, record, None, replay=False)

    def _store(self, job: Job, record: Record, snapshot: Snapshot | None = None) -> None:
        record.updated = time.time()
        try:
            self.runs.save(job.run.id, record, snapshot)
        except OSError as error:
            raise SweepError(f"{socket.gethostname()} could not store a run: {error}") from None
        self.status.stored.add(job.run.id)


def new_record(run: Run, commit: dict[str, str]) -> Record:
    settings = run.settings.model_dump(mode="json")
    return Record(run.seed, settings, time.time(), provenance=provenance.versions() | commit)


def train_here(sweep: Sweep, jobs: list[Job] | None = None) -> dict[str, str]:
    """Does these jobs, or all that the sweep lacks, in this process. Returns the errors, by run id."""
    failed: dict[str, str] = {}
    while waiting := missing(sweep, failed) if jobs is None else jobs:
        for members in cut(waiting, workers=1):
            pack, status = Pack(PackRequest.of(sweep, members)), PackStatus()
            while not status.finished:
                with threadpool_limits(1):  # As in a worker: these matrices are too small to share.
                    status = pack.work(60)
                failed |= {run: error for run, error in status.ended.items() if error}
            if status.fatal:
                raise SweepError(status.fatal)
        sweep.forget()
        jobs = None if jobs is None else []
    return failed


def _stopwatch() -> Callable[[], float]:
    """A function that gives the CPU seconds since it was last called."""
    last = time.process_time()

    def lap() -> float:
        nonlocal last
        before, last = last, time.process_time()
        return last - before

    return lap
