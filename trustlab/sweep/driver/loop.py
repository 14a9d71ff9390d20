"""Running a sweep: train what its spec asks for and its folder lacks, then write the results."""

import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain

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
from trustlab.sweep.cluster import connection
from trustlab.sweep.cluster.resources import Capacity
from trustlab.sweep.driver import additions
from trustlab.sweep.driver.detach import Detached
from trustlab.sweep.driver.dispatch import Dispatcher
from trustlab.sweep.driver.recovery import Recovery, restore_documents
from trustlab.sweep.messages import failures, ignored_seeds, mixed_versions, say
from trustlab.sweep.outputs import make_overview, save_overview, write_outputs
from trustlab.sweep.planning.jobs import Job, missing, needed
from trustlab.sweep.planning.outdated import Review
from trustlab.sweep.planning.preflight import check_runnable, confirm
from trustlab.sweep.planning.prepare import prepare
from trustlab.wording import counted, duration, suggestion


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
            recovery = Recovery(sweep, spec.files, review)
            driver = _Driver(spec, sweep, recovery, verbose, detached)
            try:
                with requests.listening(sweep.folder, driver.on_request):
                    driver.run(show)
            finally:
                with suppress(OSError):  # It only adds checks.
                    recovery.take_inventory()
    except OSError as error:
        raise SweepError(f"{error}; what was stored is kept, so run it again once that is mended") from error
    finally:
        save_overview(sweep)
    return sweep


class _Driver:
    """For the process that holds the sweep's lock."""

    def __init__(
        self, spec: Spec, sweep: Sweep, recovery: Recovery, verbose: bool, detached: Detached | None
    ) -> None:
        self.spec, self.sweep, self.recovery = spec, sweep, recovery
        self.verbose, self.detached = verbose, detached
        self.failed: dict[str, str] = {}
        """The errors of the runs that have failed, by id. Each is tried once an invocation."""
        me = lock_holder(sweep.folder)
        assert me
        self._me = me
        self._offers: deque[tuple[requests.Request, requests.Reply]] = deque()
        self._has_signals, self._stopped = threading.current_thread() is threading.main_thread(), False
        self._overview_is_old, self._overview_due = False, 0.0
        self._mirror: Callable[[Collection[str]], None] = lambda runs: None

    def run(self, show: Callable[[Sweep], None]) -> None:
        sweep, stages = self.sweep, self._stages()
        if first := next(stages, []):
            _announce(sweep, first)
            if self.detached:
                self.detached.leave_terminal()
        with mirror.mirroring(sweep.workspace, sweep.name, say, idle=bool(first)) as mirroring:
            self._mirror = mirroring.changed
            try:
                if first:
                    self.train(Capacity(sweep, first), chain([first], stages))
                    self._write_overview()
            except (KeyboardInterrupt, SweepError):
                sweep.forget()
                sweep.write_results()
                raise
            finally:
                say(*failures(sweep, self.failed))
            write_outputs(sweep)
            say(*mixed_versions(sweep), *ignored_seeds(sweep))
            show(sweep)

    def _stages(self) -> Iterator[list[Job]]:
        """The jobs of each stage of the plan that lacks any."""
        spec, sweep = self.spec, self.sweep
        for arms in plan(spec, sweep):
            sweep.adopt(arms)
            self.recovery.repair(run for arm in arms for run in arm.runs)
            if spec.outline.reuse and (copied := reuse(sweep)):
                say(f"{sweep.name}: {counted(copied, 'run')} copied from other sweeps")
            while jobs := missing(sweep, self.failed):
                sources.keep(sweep.folder, spec.files)
                sweep.update()
                self._mirror(())
                yield jobs  # Runs that are added meanwhile join this list.
                _await_records(sweep, jobs, self.failed)
        sources.keep(sweep.folder, spec.files)
        metric = _headline(spec, sweep)
        sweep.update(complete=True, metric=metric, higher_is_better=spec.higher_is_better(metric))

    def train(self, capacity: Capacity, stages: Iterator[list[Job]]) -> None:
        dispatcher = Dispatcher(
            self.sweep,
            stages,
            capacity.workers,
            capacity.largest_pack,
            self.failed,
            self._on_stored,
            self._on_tick,
            self.verbose,
        )

        def interrupt() -> None:
            if dispatcher.interrupted:
                _stop_now()
            dispatcher.interrupted = True

        ray = connection.connected(self.verbose, capacity.jobs)
        with _signals_call(interrupt), ray, _signals_call(interrupt):  # Ray sets its own.
            from trustlab.sweep.driver.trials import run_packs

            connection.check(self.sweep.folder, self.sweep.manifest.device)
            capacity.check()
            if self.detached and not dispatcher.stopping:
                self.detached.ready()
            with closing(dispatcher.progress):
                if not dispatcher.stopping:
                    run_packs(dispatcher, capacity)
        if dispatcher.interrupted:
            raise KeyboardInterrupt
        if dispatcher.fatal:
            raise SweepError(dispatcher.fatal)

    def on_request(self, request: requests.Request, reply: requests.Reply) -> None:
        """Another process asks it to stop, or offers runs. This is called in another thread."""
        if "stop" not in request:
            self._offers.append((request, reply))
            return
        reply(lambda: request)
        self._stopped = True
        if self._has_signals:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _on_stored(self, runs: set[str]) -> None:
        self._overview_is_old = True
        self._mirror(runs)

    def _on_tick(self, dispatcher: Dispatcher) -> None:
        dispatcher.interrupted |= self._stopped and not self._has_signals
        while self._offers:
            request, reply = self._offers.popleft()
            reply(partial(self._add, request, dispatcher))
        if self._overview_is_old and time.monotonic() > self._overview_due:
            self._write_overview()

    def _write_overview(self) -> None:
        began, self._overview_is_old = time.thread_time(), False
        with suppress(OSError):  # A full disk is reported by whoever can't store a result.
            make_overview(self.sweep, driven=True).write(self.sweep.folder, self._me.since)
        took = time.thread_time() - began if self._overview_due else 0  # The first time is mostly imports.
        self._overview_due = time.monotonic() + max(0.5, 20 * took)

    def _add(self, request: requests.Request, dispatcher: Dispatcher) -> requests.Request:
        sweep, known = self.sweep, needed(self.sweep)
        try:
            added = additions.accept(sweep, request, self._me)
        except InputError as error:
            return {"refusal": scrub(str(error))}
        self.recovery.repair(run for arm in sweep.arms for run in arm.runs)
        if self.spec.outline.reuse:
            reuse(sweep, but=known)
        dispatcher.add([job for job in missing(sweep, self.failed) if job.run.id not in known])
        say(f"{sweep.name}: {counted(added, 'run')} added")
        self._mirror(())
        self._write_overview()
        return {"added": added}


def _keep_out_of_uploads(sweep: Sweep) -> None:
    """`ray job submit --working-dir .` would otherwise send any results below that folder."""
    for folder, patterns in ((sweep.folder, "*\n"), (sweep.workspace, "mlflow.db*\noptuna.db*\n")):
        if folder.local and folder.read(".rayignore") is None:
            folder.write(".rayignore", patterns)


def plan(spec: Spec, sweep: Sweep) -> Iterator[list[Arm]]:
    """Each item is all the arms so far. The next is asked for once their runs have ended."""
    if spec.outline.search:
        from trustlab.sweep.study import planning

        return planning.plan(spec, sweep)
    if spec.outline.until:
        from trustlab.sweep.study import sequential

        return sequential.plan(spec, sweep)
    return iter([spec.arms])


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
