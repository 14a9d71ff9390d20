"""Training one pack: from its runs' checkpoints to their results. Knows nothing of Tune."""

import os
import socket
import tempfile
import time
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from secrets import token_hex

from threadpoolctl import threadpool_limits

from trustlab import secrets
from trustlab.digests import digest
from trustlab.errors import SweepError
from trustlab.plugin import Engine, Run, Snapshot, Training, trainer_of
from trustlab.project.inprocess import explain_error
from trustlab.project.snapshot import Project
from trustlab.spec.sections import Limits
from trustlab.store.files import Folder
from trustlab.store.run import provenance
from trustlab.store.run.checkpoint import DamagedCheckpoint
from trustlab.store.run.folder import RunFolder, own_files
from trustlab.store.run.records import Log, Record, Runs
from trustlab.store.sweep import Sweep
from trustlab.store.userfiles import loading
from trustlab.store.userfiles.secrets import mask_files, with_secrets, with_values
from trustlab.sweep.planning.jobs import Job, cut, missing
from trustlab.sweep.worker.continuation import starting_point
from trustlab.sweep.worker.monitor import Monitor, OverLimit
from trustlab.sweep.worker.observer import Observer

CHECKPOINT_SECONDS = 20


@dataclass(frozen=True)
class PackRequest:
    """All that a worker is told."""

    jobs: list[Job]
    folder: str
    engine: Engine
    users_folders: list[str]
    project: Project | None
    commit: dict[str, str]
    checkpoint_seconds: float
    limits: Limits
    echo: bool
    """Whether what runs print is shown, besides being kept."""
    secrets: dict[str, str] = field(repr=False)
    """What the placeholders in its runs' settings stand for."""
    token: str
    """The same when another worker takes the pack over."""

    @classmethod
    def of(cls, sweep: Sweep, jobs: list[Job], echo: bool = False, token: str = "") -> "PackRequest":
        manifest = sweep.manifest
        seconds = float(os.environ.get("TRUSTLAB_CHECKPOINT_SECONDS", CHECKPOINT_SECONDS))
        return cls(
            jobs,
            sweep.folder.location,
            manifest.engine,
            manifest.folders,
            sweep.project if any(job.run.settings.brings_code for job in jobs) else None,
            manifest.commit,
            seconds,
            manifest.limits,
            echo,
            sweep.secrets,
            token or token_hex(),
        )


@dataclass
class PackStatus:
    """What has happened in a pack since it last reported, by run id."""

    reached: dict[str, int] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)
    ended: dict[str, str | None] = field(default_factory=dict)
    """None for a run that finished or diverged, and the error for one that failed."""
    warnings: list[str] = field(default_factory=list)
    alive: bool = False
    """Its training has shown a sign of life."""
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
    source: Run | None = None
    """The run whose snapshot it has, for as long as it has stored none of its own."""
    folder: RunFolder = field(init=False)
    closed: bool = False

    def close(self) -> None:
        """Only now that the user's code has stopped may the secrets go from the files that it wrote."""
        if not self.closed:
            mask_files(own := Folder(self.folder.path), own_files(own))
            self.folder.close()
            self.closed = True


class _Inexact(Exception):
    """Going on from a shorter run would not give the result of a fresh one."""


class Pack:
    def __init__(self, request: PackRequest) -> None:
        self.request = request
        self.folder = Folder(request.folder)
        self.runs = Runs(self.folder)
        self.status = PackStatus()
        self._work, self._observer = self._train_all(), Observer(self.folder)
        secrets.remember(request.secrets.values())
        secrets.look_up(None, request.users_folders)  # The user's code may print what its `.env` holds.

    def work(self, seconds: float) -> PackStatus:
        """Works for about that long, or until a checkpoint or the end."""
        deadline, self.status = time.monotonic() + seconds, PackStatus()
        try:
            for _ in self._work:
                if self.status.safe or time.monotonic() > deadline:
                    return self.status
        except SweepError as error:
            self.status.fatal = secrets.scrub(str(error))
        self.status.finished = True
        return self.status

    def close(self) -> None:
        """Checkpoints whatever is under way."""
        self._work.close()

    def _train_all(self) -> Generator[None]:
        jobs = self._unfinished(self.request.jobs)  # Some may have ended before a worker was lost.
        for job in jobs:
            self._begin_attempt(job)
        self.status.alive = True
        yield  # The driver learns of it, even if it then hangs.
        yield from self._train_or_isolate(jobs)

    def _unfinished(self, jobs: list[Job]) -> list[Job]:
        records = ((job, self._record(job)) for job in jobs)
        return [job for job, r in records if not r.diverged and not job.tests.keys() <= r.tests.keys()]

    def _train_or_isolate(self, jobs: list[Job]) -> Iterator[None]:
        """If a pack raises, its halves go on apart from their checkpoints until the culprit is alone."""
        attempt = digest([self.request.token, [job.run.id for job in jobs]])
        stuck, shared = Path(tempfile.gettempdir(), f"trustlab-{attempt}"), len(jobs) == 1
        if stuck.exists() and (stacks := stuck.read_text(errors="replace")):
            error = f"{stacks}Stopped with its worker: it passed one of its limits, and would not end.\n"
        else:
            monitor = Monitor(
                self.request.limits, len(jobs), partial(self._log, jobs), stuck, self.request.echo
            )
            try:
                with monitor.watching():
                    stages = defaultdict(list)
                    for member in map(self._load, jobs):
                        stages[member.snapshot.steps if member.snapshot else None].append(member)
                    for members in stages.values():  # A kill between two checkpoints leaves two stages.
                        yield from self._train(members, monitor)
                return
            except SweepError:
                raise
            except _Inexact:
                self.status.warnings.append(
                    "The environment can't be restored as a shorter run left it, so longer ones start again."
                )
                yield from self._train_or_isolate([replace(j, start=None) for j in self._unfinished(jobs)])
                return
            except (Exception, SystemExit, OverLimit) as raised:
                error = explain_error(monitor.describe(raised))
                shared |= isinstance(raised, OverLimit) and raised.key == "time"
        left = self._unfinished(jobs)
        for job in left if shared else ():
            record = self._record(job)
            record.error = self.status.ended[job.run.id] = error
            self._store(job, record)
        yield
        for half in () if shared else filter(None, (left[: len(left) // 2], left[len(left) // 2 :])):
            yield from self._train_or_isolate(half)

    def _train(self, members: list[_Member], monitor: Monitor) -> Iterator[None]:
        first, steps = members[0], members[0].job.steps
        with ExitStack() as stack:
            runs, project = [self._local(member, stack) for member in members], self.request.project
            runs, view = stack.enter_context(loading.running(self.folder, project, runs))
            runs = [with_secrets(run, self.request.secrets) for run in runs]
            stack.callback(setattr, self, "_observer", self._observer)
            self._observer = observer = Observer(self.folder, project, view)
            stack.enter_context(observer.recording([member.job.run.id for member in members]))
            trainer, snapshots = trainer_of(runs[0].settings), [m.snapshot for m in members if m.snapshot]
            if not first.snapshot or first.snapshot.steps < steps:
                with monitor.working():
                    training = observer.training = trainer.start(runs, snapshots or None, self.request.engine)
                with closing(training):
                    if not training.exact and any(m.job.start and m.source == m.job.start for m in members):
                        raise _Inexact
                    try:
                        yield from self._advance(training, members, monitor)
                    except (Exception, SystemExit, OverLimit) as raised:
                        if len(members) == 1 or isinstance(raised, OverLimit):
                            self._keep_curves(training, members)
                        raise
            for member, run in zip(members, runs, strict=True):
                assert member.snapshot
                began = time.process_time()
                member.record.diverged = member.snapshot.diverged
                for name, evaluation in () if member.snapshot.diverged else member.job.tests.items():
                    monitor.reset_silence()
                    with monitor.working():
                        metrics = trainer.evaluate(
                            run, member.snapshot, with_values(evaluation, self.request.secrets)
                        )
                    member.record.tests[name] = {
                        condition: {metric: float(value) for metric, value in values.items()}
                        for condition, values in metrics.items()
                    }
                member.record.cpu_seconds += time.process_time() - began
                monitor.store()
                with _storing():
                    observer.look()
                    observer.check(member.record)
                    if view:
                        view.collect(run.folder)
                    member.close()
                if member.source:  # It had no step to take.
                    member.record.steps, member.record.target = member.snapshot.steps, steps
                self._store(member.job, member.record, member.snapshot if member.source else None)
                self.status.ended[member.job.run.id], self.status.alive = None, True
                if member is not members[-1]:
                    yield

    def _local(self, member: _Member, stack: ExitStack) -> Run:
        """A run that is replayed must not find the files of its later self."""
        scratch = Folder(stack.enter_context(tempfile.TemporaryDirectory())) if member.replay else None
        with _storing():
            member.folder = RunFolder(scratch or self.runs.own_folder(member.job.run.id))
        stack.callback(_storing()(member.close))
        evaluation = next(iter(member.job.tests.values()), None)
        return replace(member.job.run, folder=member.folder.path, evaluation=evaluation)

    def _advance(self, training: Training, members: list[_Member], monitor: Monitor) -> Iterator[None]:
        steps, saved_at, cpu = members[0].job.steps, time.monotonic(), _cpu_seconds()

        def checkpoint() -> None:
            nonlocal cpu
            before, cpu = cpu, _cpu_seconds()
            with _storing():
                self._observer.look()
            for index, member in enumerate(members):
                member.snapshot = snapshot = training.snapshot(index)
                snapshot.notes[:] = map(secrets.scrub, snapshot.notes)
                member.source = None
                member.record.cpu_seconds += (cpu - before) / len(members)
                if not member.replay:
                    record = member.record
                    record.steps, record.target, record.update = training.steps, steps, training.update
                    new = [note for note in dict.fromkeys(snapshot.notes) if note not in record.notes]
                    record.notes += new
                    self.status.warnings += [] if snapshot.diverged else new
                    with _storing():
                        member.folder.send()
                        self._store(member.job, record, snapshot)
                        member.folder.prune()

        while training.steps < steps:
            with monitor.working():
                training.advance(steps)
            self._observer.check(members[0].record)
            if not training.waiting:
                monitor.reset_silence()
                self.status.alive = True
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

    def _keep_curves(self, training: Training, members: list[_Member]) -> None:
        """Of runs that have failed. Their state may be half changed, so it makes no checkpoint."""
        for index, member in enumerate(members):
            with suppress(Exception):  # The failure itself is what must be told.
                if not member.replay and (snapshot := training.snapshot(index)).curves:
                    self.runs.save_curves(member.job.run.id, snapshot.curves)
                    member.record.reported_steps = snapshot.reported_steps or snapshot.steps or None
                    self._store(member.job, member.record)

    def _log(self, jobs: list[Job], printed: Log) -> None:
        for job in jobs:
            self.runs.add_to_log(job.run.id, printed)

    def _begin_attempt(self, job: Job) -> None:
        record = self._record(job)
        record.attempts, record.host, record.error = record.attempts + 1, socket.gethostname(), None
        if changes := provenance.differences(record.provenance, provenance.versions()):
            record.notes = list(dict.fromkeys([*record.notes, f"resumed with {', '.join(changes)}"]))
        self._store(job, record)

    def _record(self, job: Job) -> Record:
        return self.runs.record(job.run.id, quiet=True) or new_record(job.run, self.request.commit)

    def _load(self, job: Job) -> _Member:
        record = self._record(job)
        if record.target > job.steps <= record.steps:
            return _Member(job, record, None, replay=True)
        try:
            if snapshot := self.runs.snapshot(job.run.id):
                return _Member(job, record, snapshot, replay=False)
        except DamagedCheckpoint as damage:
            self.status.warnings.append(f"{damage}; that run trains again from its start.")
        with _storing():
            source, snapshot = starting_point(self.runs, job, self.status.warnings.append)
        if source and (earlier := self.runs.record(source.id, quiet=True)) and earlier.files:
            record.reads = earlier.files | record.reads
            self._store(job, record)
        return _Member(job, record, snapshot, replay=False, source=source)

    def _store(self, job: Job, record: Record, snapshot: Snapshot | None = None) -> None:
        record.updated = time.time()
        if snapshot:
            record.reported_steps, record.origins = snapshot.reported_steps, snapshot.origins
        with _storing(), self._observer.lock:
            self._observer.fill(record)
            self.runs.save(job.run.id, record, snapshot and replace(snapshot, reads=record.files))
        self.status.stored.add(job.run.id)


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SweepError(f"{socket.gethostname()} could not store a run: {error}") from None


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


def _cpu_seconds() -> float:
    """With those of children that have ended."""
    return time.process_time() + os.times().children_user + os.times().children_system
