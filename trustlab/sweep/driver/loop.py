"""Running a sweep: train what its spec asks for and its folder lacks, then write the results."""

import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Protocol

from trustlab.errors import InputError, SweepError
from trustlab.goal import which_way
from trustlab.plugin.run import Arm
from trustlab.secrets import scrub
from trustlab.spec.sweep import Spec
from trustlab.store import migration, mirror
from trustlab.store.control import requests
from trustlab.store.control.lock import lock_holder, lock_sweep
from trustlab.store.files import VISIBILITY_TIMEOUT, Folder, wait_until_visible
from trustlab.store.results.scores import ambiguous, contrasts
from trustlab.store.reuse import reuse
from trustlab.store.run import provenance
from trustlab.store.run.records import CURVES
from trustlab.store.sweep import Sweep
from trustlab.store.userfiles import sources
from trustlab.sweep import outputs
from trustlab.sweep.cluster.resources import Capacity
from trustlab.sweep.driver import additions
from trustlab.sweep.driver.dispatch import Dispatcher
from trustlab.sweep.driver.progress import Progress, say
from trustlab.sweep.driver.recovery import Recovery, restore_documents
from trustlab.sweep.outputs import failures, ignored_seeds, mixed_versions, write_outputs
from trustlab.sweep.planning.jobs import Job, missing, needed
from trustlab.sweep.planning.outdated import Review
from trustlab.sweep.planning.preflight import confirm
from trustlab.sweep.planning.prepare import check_runnable, prepare
from trustlab.wording import counted, duration, suggestion


class Detached(Protocol):
    def leave_terminal(self) -> None: ...

    def ready(self) -> None: ...


def run_sweep(
    spec: Spec,
    workspace: Folder,
    command: str | None = None,
    verbose: bool = False,
    show: Callable[[Sweep], None] = lambda sweep: None,
    keep_runs: bool = False,
    detached: Detached | None = None,
    wait: bool = True,
) -> Sweep:
    """`show` is called once the results are stored, before MLflow has caught up.

    If another driver is at work on the sweep, that is given the new runs, and this may `wait` for them.
    Raises KeyboardInterrupt after Ctrl-C, SIGTERM or `stop`, once everything under way is checkpointed.
    """
    restore_documents(workspace / spec.name, spec.name)
    migration.migrate(workspace, spec.name, spec.written)
    sweep = prepare(spec, workspace, command, keep_runs)
    mirror.check(workspace)
    if missing(sweep):
        check_runnable(sweep)
    confirm(spec, sweep)
    if other := lock_holder(sweep.folder):
        if not additions.offer(spec, sweep, other, keep_runs):
            return run_sweep(spec, workspace, command, verbose, show, keep_runs, detached, wait)
        if wait:
            requests.wait_for_end(sweep.folder, other)
            sweep.forget()
            if sweep.counts["pending"] or sweep.counts["training"]:
                raise SweepError(f"{other} stopped before {sweep.name} was finished: run it again to go on")
        return sweep
    try:
        with _signals_call(_stop_now), lock_sweep(sweep.folder, sweep.name):
            sweep.forget()
            _keep_out_of_uploads(sweep)
            (review := Review(sweep, keep_runs)).apply()
            spec.files |= review.copies()
            mender = Recovery(sweep, spec.files, review)
            try:
                with requests.listening(sweep.folder, (desk := _Desk(spec, sweep, mender, detached)).hear):
                    _drive(spec, sweep, mender, verbose, show, desk)
            finally:
                with suppress(OSError):  # It only adds checks.
                    mender.take_inventory()
    except OSError as error:
        raise SweepError(f"{error}; what was stored is kept, so run it again once that is mended") from error
    finally:
        outputs.save_overview(sweep)
    return sweep


class _Desk:
    """The driver's dealings with other processes: their requests, and the overview that they read."""

    def __init__(self, spec: Spec, sweep: Sweep, mender: Recovery, detached: Detached | None) -> None:
        self.detached = detached
        self._spec, self._sweep, self._mender, self._me = spec, sweep, mender, lock_holder(sweep.folder)
        self._offers: deque[tuple[requests.Request, requests.Reply]] = deque()
        self._has_signals, self._stopped = threading.current_thread() is threading.main_thread(), False
        self._news, self._due = False, 0.0
        self.mirror: Callable[[Collection[str]], None] = lambda runs: None

    def hear(self, request: requests.Request, reply: requests.Reply) -> None:
        """In another thread."""
        if "stop" not in request:
            self._offers.append((request, reply))
            return
        reply(lambda: request)
        self._stopped = True
        if self._has_signals:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def stored(self, runs: Collection[str] = ()) -> None:
        """Says that the manifest, or these runs' files, have been written."""
        self._news |= bool(runs)
        self.mirror(runs)

    def attend(self, dispatcher: Dispatcher) -> None:
        dispatcher.interrupted |= self._stopped and not self._has_signals
        while self._offers:
            request, reply = self._offers.popleft()
            reply(partial(self._add, request, dispatcher))
        if self._news and time.monotonic() > self._due:
            self.describe()

    def describe(self) -> None:
        began, self._news = time.thread_time(), False
        assert self._me
        with suppress(OSError):  # A full disk is reported by whoever can't store a result.
            outputs.make_overview(self._sweep, driven=True).write(self._sweep.folder, self._me.since)
        took = time.thread_time() - began if self._due else 0  # The first time is mostly imports.
        self._due = time.monotonic() + max(0.5, 20 * took)

    def _add(self, request: requests.Request, dispatcher: Dispatcher) -> requests.Request:
        assert self._me
        sweep, known = self._sweep, needed(self._sweep)
        try:
            added = additions.accept(sweep, request, self._me)
        except InputError as error:
            return {"refusal": scrub(str(error))}
        self._mender.mend(run for arm in sweep.arms for run in arm.runs)
        if self._spec.outline.reuse:
            reuse(sweep, but=known)
        dispatcher.add([job for job in missing(sweep, dispatcher.failed) if job.run.id not in known])
        say(f"{sweep.name}: {counted(added, 'run')} added")
        self.stored()
        self.describe()
        return {"added": added}


def _keep_out_of_uploads(sweep: Sweep) -> None:
    """`ray job submit --working-dir .` would otherwise send any results below that folder."""
    for folder, patterns in ((sweep.folder, "*\n"), (sweep.workspace, "mlflow.db*\noptuna.db*\n")):
        if folder.local and folder.read(".rayignore") is None:
            folder.write(".rayignore", patterns)


def _drive(
    spec: Spec,
    sweep: Sweep,
    mender: Recovery,
    verbose: bool,
    show: Callable[[Sweep], None],
    desk: _Desk,
) -> None:
    failed: dict[str, str] = {}
    waves = _waves(spec, sweep, mender, failed, desk.stored)
    if first := next(waves, None):
        _announce(sweep, first)
        if desk.detached:
            desk.detached.leave_terminal()
    with mirror.mirroring(sweep.workspace, sweep.name, say, idle=bool(first)) as mirroring:
        desk.mirror = mirroring.changed
        try:
            if first:
                _train(sweep, Capacity(sweep, first), chain([first], waves), failed, desk, verbose)
                desk.describe()
        except (KeyboardInterrupt, SweepError):
            sweep.forget()
            sweep.write_results()
            raise
        finally:
            for message in failures(sweep, failed):
                say(message)
        write_outputs(sweep)
        for message in (*mixed_versions(sweep), *ignored_seeds(sweep)):
            say(message)
        show(sweep)


def plan(spec: Spec, sweep: Sweep) -> Iterator[list[Arm]]:
    """Each item is all the arms so far. The next is asked for once their runs have ended."""
    if spec.outline.search:
        from trustlab.sweep import study

        return study.plan(spec, sweep)
    if spec.outline.until:
        from trustlab.sweep.study import sequential

        return sequential.plan(spec, sweep)
    return iter([spec.arms])


def _waves(
    spec: Spec, sweep: Sweep, mender: Recovery, failed: dict[str, str], stored: Callable[[], None]
) -> Iterator[list[Job]]:
    """The jobs of each stage of the plan that lacks any. A failed run is tried once an invocation."""
    for arms in plan(spec, sweep):
        sweep.adopt(arms)
        mender.mend(run for arm in arms for run in arm.runs)
        if spec.outline.reuse and (copied := reuse(sweep)):
            say(f"{sweep.name}: {counted(copied, 'run')} copied from other sweeps")
        while jobs := missing(sweep, failed):
            sources.keep(sweep.folder, spec.files)
            sweep.update()
            stored()
            yield jobs  # Runs that are added meanwhile join this list.
            _await_records(sweep, jobs, failed)
    sources.keep(sweep.folder, spec.files)
    metric = _headline(spec, sweep)
    sweep.update(complete=True, metric=metric, higher_is_better=spec.higher_is_better(metric))


def _await_records(sweep: Sweep, jobs: list[Job], failed: dict[str, str]) -> None:
    """Workers have said that these jobs ended, but a shared folder may take a while to show it here."""
    waiting = list(jobs)

    def shown(job: Job) -> bool:
        if not (record := sweep.record(job.run)):
            return False
        if job.run.id in failed:
            return record.error is not None
        if not record.diverged and not job.tests.keys() <= record.tests.keys():
            return False
        return sweep.runs.folder.stamp(f"{job.run.id}/{CURVES}") is not None

    def all_shown() -> bool:
        sweep.forget(job.run.id for job in waiting)
        waiting[:] = [job for job in waiting if not shown(job)]
        return not waiting

    def explain() -> None:
        say(f"Waiting for {sweep.runs.folder} to show {counted(len(waiting), 'run')} that workers stored.")

    if not wait_until_visible(sweep.runs.folder, all_shown, explain):
        raise SweepError(
            f"{sweep.runs.folder}/{waiting[0].run.id} does not show what a worker stored there over "
            f"{duration(VISIBILITY_TIMEOUT)} ago: see that every node has the same folder, and "
            "run the sweep again"
        )


def _headline(spec: Spec, sweep: Sweep) -> str:
    """The metric to compare by. Only the results can show what a user's function measures."""
    found = [sweep.metrics(arm, run) for arm in sweep.arms for run in arm.runs]
    measured = list(
        dict.fromkeys(name for metrics in found for values in metrics.values() for name in values)
    )
    wanted = sweep.manifest.metric
    if problem := ambiguous(found, wanted):
        sweep.write_results()
        raise spec.document.refuse(("metric",), f"the runs are stored, but {problem}")
    if not measured or wanted in measured or any(wanted in contrasts(metrics) for metrics in found):
        return wanted
    sweep.write_results()
    if spec.outline.metric:
        problem = f'the runs are stored, but none measures "{wanted}"{suggestion(wanted, measured)}'
        raise spec.document.refuse(("metric",), problem)
    way = which_way(spec.higher_is_better(measured[0]))
    say(f'Arms are ranked by "{measured[0]}" ({way}). To choose, set "metric" and "goal" in the spec.')
    return measured[0]


def _announce(sweep: Sweep, jobs: list[Job]) -> None:
    total = len({run.id for arm in sweep.arms for run in arm.runs})
    stored = f" ({total - len(jobs)} more are already stored)" if total > len(jobs) else ""
    say(f"{sweep.name}: {counted(len(jobs), 'run')} to do{stored}")
    earlier = next(filter(None, (sweep.record(run) for arm in sweep.arms for run in arm.runs)), None)
    if earlier and (changes := provenance.differences(earlier.provenance, sweep.manifest.provenance)):
        say(f"Changed since this sweep began: {', '.join(changes)}.")


def _train(
    sweep: Sweep,
    capacity: Capacity,
    waves: Iterator[list[Job]],
    failed: dict[str, str],
    desk: _Desk,
    verbose: bool,
) -> None:
    from trustlab.sweep.cluster import connection

    device, progress = sweep.manifest.device, Progress(sweep)
    dispatcher = Dispatcher(
        sweep,
        waves,
        failed,
        progress,
        desk.stored,
        capacity.workers,
        capacity.largest_pack,
        verbose,
        desk.attend,
    )

    def interrupt() -> None:
        if dispatcher.interrupted:
            _stop_now()
        dispatcher.interrupted = True

    ray = connection.connected(verbose, capacity.jobs)
    with _signals_call(interrupt), ray, _signals_call(interrupt):  # Ray sets its own.
        from trustlab.sweep.driver.trials import run_packs

        connection.check(sweep.folder, device)
        capacity.check()
        if desk.detached and not dispatcher.stopping:
            desk.detached.ready()
        try:
            if not dispatcher.stopping:
                run_packs(dispatcher, capacity)
        finally:
            progress.close()
    if dispatcher.interrupted:
        raise KeyboardInterrupt
    dispatcher.raise_if_fatal()


def _stop_now() -> None:
    raise KeyboardInterrupt


@contextmanager
def _signals_call(handler: Callable[[], None]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: handler()) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
