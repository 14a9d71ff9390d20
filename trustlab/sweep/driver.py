"""Running a sweep: train what its spec asks for and its folder lacks, then write the results."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from trustlab.errors import SweepError
from trustlab.goal import which_way
from trustlab.plugin.arm import Arm
from trustlab.spec.sweep import Spec
from trustlab.store import migration, mirror, provenance, sources
from trustlab.store.claim import claim
from trustlab.store.files import Folder
from trustlab.store.reuse import reuse
from trustlab.store.runs import CURVES
from trustlab.store.scores import ambiguous, contrasts
from trustlab.store.stale import PATIENCE, catches_up
from trustlab.store.sweep import Sweep
from trustlab.sweep.cautions import ignored_seeds, mixed_versions
from trustlab.sweep.confirm import confirm
from trustlab.sweep.mend import Mender, restore_documents
from trustlab.sweep.outdated import Review
from trustlab.sweep.outputs import failures, write_outputs
from trustlab.sweep.packing import Job, missing
from trustlab.sweep.prepare import check_runnable, prepare
from trustlab.sweep.progress import Progress, say
from trustlab.sweep.resources import Capacity
from trustlab.wording import counted, duration, suggestion


def run(
    spec: Spec,
    workspace: Folder,
    command: str | None = None,
    verbose: bool = False,
    show: Callable[[Sweep], None] = lambda sweep: None,
    keep_runs: bool = False,
) -> Sweep:
    """`show` is called once the results are stored, before MLflow has caught up.

    Raises KeyboardInterrupt after Ctrl-C or SIGTERM, once everything under way is checkpointed.
    """
    restore_documents(workspace / spec.name, spec.name)
    migration.migrate(workspace, spec.name, spec.written)
    sweep = prepare(spec, workspace, command, keep_runs)
    mirror.check(workspace)
    if missing(sweep):
        check_runnable(sweep)
    confirm(spec, sweep)
    try:
        with _signals_call(_stop_now), claim(sweep.folder, sweep.name):
            sweep.forget()
            _keep_out_of_uploads(sweep)
            (review := Review(sweep, keep_runs)).apply()
            spec.files |= review.copies()
            mender = Mender(sweep, spec.files, review)
            try:
                _drive(spec, sweep, mender, verbose, show)
            finally:
                with suppress(OSError):  # It only adds checks.
                    mender.take_inventory()
    except OSError as error:
        raise SweepError(f"{error}; what was stored is kept, so run it again once that is mended") from error
    return sweep


def _keep_out_of_uploads(sweep: Sweep) -> None:
    """`ray job submit --working-dir .` would otherwise send any results below that folder."""
    for folder, patterns in ((sweep.folder, "*\n"), (sweep.workspace, "mlflow.db*\noptuna.db*\n")):
        if folder.local and folder.read(".rayignore") is None:
            folder.write(".rayignore", patterns)


def _drive(spec: Spec, sweep: Sweep, mender: Mender, verbose: bool, show: Callable[[Sweep], None]) -> None:
    failed: dict[str, str] = {}
    listeners: list[Callable[[], None]] = []
    waves = _waves(spec, sweep, mender, failed, listeners)
    first = next(waves, None)
    with mirror.mirroring(sweep.workspace, sweep.name, say) as mirroring:
        listeners.append(mirroring.changed)
        try:
            if first:
                _announce(sweep, first)
                _train(
                    sweep, Capacity(sweep, first), chain([first], waves), failed, mirroring.changed, verbose
                )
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
        from trustlab.sweep import sequential

        return sequential.plan(spec, sweep)
    return iter([spec.arms])


def _waves(
    spec: Spec, sweep: Sweep, mender: Mender, failed: dict[str, str], listeners: list[Callable[[], None]]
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
            for listener in listeners:
                listener()
            yield jobs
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

    if not catches_up(sweep.runs.folder, all_shown, explain):
        raise SweepError(
            f"{sweep.runs.folder}/{waiting[0].run.id} does not show what a worker stored there over "
            f"{duration(PATIENCE)} ago: see that every node has the same folder, and run the sweep again"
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
    stored: Callable[[set[str]], None],
    verbose: bool,
) -> None:
    from trustlab.sweep import cluster
    from trustlab.sweep.dispatch import Dispatcher

    device, progress = sweep.manifest.device, Progress(sweep)
    dispatcher = Dispatcher(
        sweep, waves, failed, progress, stored, capacity.workers, capacity.largest_pack, verbose
    )

    def interrupt() -> None:
        if dispatcher.interrupted:
            _stop_now()
        dispatcher.interrupted = True

    with _signals_call(interrupt), cluster.connected(verbose), _signals_call(interrupt):  # Ray sets its own.
        from trustlab.sweep.trials import run_packs

        cluster.check(sweep.folder, device)
        capacity.check()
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
