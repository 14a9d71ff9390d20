"""The driver's side of Ray Tune: keeping as many trials, one for each worker, as the dispatcher has work for.

A trial of its own would cost a pack some 40 ms. Trials that wait for room hold no work, and are what an
autoscaler sees.
"""

import os
import tempfile
import time
from functools import partial
from typing import Any

import ray
from ray import tune
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from trustlab.errors import SweepError
from trustlab.project.snapshot import Project
from trustlab.store.control.lock import LostLock
from trustlab.sweep.cluster.connection import environment
from trustlab.sweep.cluster.internals import uncounted_callbacks
from trustlab.sweep.cluster.resources import Capacity
from trustlab.sweep.driver.dispatch import Dispatcher
from trustlab.sweep.worker.pack import PackStatus
from trustlab.sweep.worker.trial import PackTrial

LINGER = 60.0
"""Seconds that an idle worker is kept for a study's next stage."""
MAX_FAILED_STARTS = 10
"""If this many more workers than fit die in a row before their first report, none can start."""


def _get(references: list[Any]) -> bytes:
    return bytes(ray.get(references)[0])


class _Pool:
    """The workers that a sweep has, and those that it has asked for."""

    def __init__(self, dispatcher: Dispatcher, capacity: Capacity) -> None:
        self.dispatcher, self.capacity = dispatcher, capacity
        self.asked: dict[str, None] = {}
        self.actors: dict[str, Any] = {}
        self.error: Exception | None = None
        self.has_other_nodes = False
        self.shared: Project | None = None
        """The snapshot of the user's files, once those nodes can fetch it."""
        self._idle_since: dict[str, float] = {}
        self._wanted, self._counted, self._failed_starts = 0, 0.0, 0

    @property
    def ended(self) -> bool:
        return bool(self.error) or self.dispatcher.exhausted or self.dispatcher.stopping

    @property
    def shortage(self) -> int:
        return self._wanted - len(self.actors) - len(self.asked)

    @property
    def seconds(self) -> float:
        """Between a worker's reports: the driver handles some hundred a second, however many send them."""
        return max(1.0, len(self.actors) / 100)

    def refresh(self) -> None:
        self.dispatcher.tick()
        if time.monotonic() - self._counted > 0.1:
            self._wanted = self.dispatcher.usable(self.capacity.max_workers())
            self._counted = time.monotonic()

    def report(self, trial: str, status: PackStatus | None, actor: Any) -> bool:
        """Whether the worker should go."""
        if actor:
            del self.asked[trial]
            self.actors[trial], self._failed_starts = actor, 0
            self.has_other_nodes = self.has_other_nodes or "RAY_ADDRESS" in os.environ or len(ray.nodes()) > 1
        if status and status.fatal and trial not in self.dispatcher.assigned:
            self.dispatcher.fatal = status.fatal
        if trial in self.dispatcher.assigned and not (status and self.dispatcher.report(trial, status)):
            return False
        self.dispatcher.tick()
        request = self.dispatcher.next(trial)
        if request and request.project and not request.project.fetch and self.has_other_nodes:
            self.shared = request.project
            self.shared.fetch = partial(_get, [ray.put(self.shared.archive())])
        if request or status:
            self.actors[trial].take.remote(request, self.seconds)  # It arrives before Tune's next call.
        if request:
            self._idle_since.pop(trial, None)
            return False
        idle = time.monotonic() - self._idle_since.setdefault(trial, time.monotonic())
        return len(self.actors) > self._wanted and (self.dispatcher.sweep.manifest.complete or idle > LINGER)

    def leave(self, trial: str, died: bool) -> None:
        self._failed_starts += died and trial in self.asked
        for table in (self.asked, self.actors, self._idle_since):
            table.pop(trial, None)
        if died:
            self.dispatcher.lose(trial)
        if self._failed_starts > MAX_FAILED_STARTS + self.capacity.workers():
            raise SweepError("Ray's workers die as they start: run it again with --verbose to see why")

    def preempt(self, trial: str) -> None:
        """Its node was drained. Tune looks for another, which the pack needn't wait for."""
        self.leave(trial, died=False)
        self.dispatcher.lose(trial, preempted=True)
        self.asked[trial] = None

    def safely(self, work: Any, *arguments: Any) -> Any:
        """Tune would take an error for a trial's. It ends the sweep, and is raised after that."""
        try:
            return None if self.error else work(*arguments)
        except Exception as error:
            self.error = error
            for actor in self.actors.values() if isinstance(error, LostLock) else ():
                ray.kill(actor)  # Their checkpoints would replace those of the new driver's workers.
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune stores its searcher, stopper and scheduler for a restore that is never needed."""
        return object, ()


class _Searcher(Searcher):
    """Suggests a trial for each worker that the pool lacks."""

    def __init__(self, pool: _Pool) -> None:
        super().__init__()
        self.pool = pool

    def suggest(self, trial_id: str) -> Any:
        if self.pool.shortage <= 0:
            self.pool.safely(self.pool.refresh)
        if self.pool.ended:
            return Searcher.FINISHED
        if self.pool.shortage <= 0:
            return None
        self.pool.asked[trial_id], sweep = None, self.pool.dispatcher.sweep
        threads = sweep.manifest.resources.threads
        return {"folder": sweep.folder.location, "threads": threads, "request": self.pool.capacity.request}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.pool.safely(self.pool.leave, trial_id, error)


class _Scheduler(FIFOScheduler):
    """Takes back the waiting trials that there is no more work for, the latest first."""

    def __init__(self, pool: _Pool) -> None:
        super().__init__()
        self.pool = pool

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        trial.init_local_path()  # Or Tune fails at its end over a trial that it never got to schedule.

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        if self.pool.asked and (spare := -self.pool.shortage) > 0:
            unwanted = set(list(self.pool.asked)[-spare:])
            for trial in [each for each in tune_controller.get_live_trials() if each.trial_id in unwanted]:
                if trial.status == trial.PENDING:
                    tune_controller.stop_trial(trial)


class _Stopper(tune.Stopper):
    """Tune shows it every trial's result, which is how workers' reports reach the pool."""

    def __init__(self, pool: _Pool) -> None:
        self.pool = pool

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return bool(self.pool.safely(self.pool.report, trial_id, *result["news"].open()))

    def stop_all(self) -> bool:
        self.pool.safely(self.pool.refresh)
        return self.pool.ended


class _Preemption(tune.Callback):
    def __init__(self, pool: _Pool) -> None:
        self.pool = pool

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.pool.safely(self.pool.preempt, trial.trial_id)


class _NoProgress(TrialProgressCallback):
    """Tune's own prints a line for each trial that is taken back, whatever its verbosity."""

    def on_trial_complete(self, *arguments: Any, **keywords: Any) -> None:
        pass

    on_trial_result = on_trial_error = on_trial_complete


def run_packs(dispatcher: Dispatcher, capacity: Capacity) -> None:
    """Returns once the dispatcher has no more work, or has had every worker checkpoint and stop."""
    pool = _Pool(dispatcher, capacity)
    settings = {
        "RAY_AIR_NEW_OUTPUT": "0",
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
        "TUNE_FORCE_TRIAL_CLEANUP_S": str(6 + capacity.workers() // 100),  # For a function that blocks.
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
        "TUNE_MAX_PENDING_TRIALS_PG": "1000000",
    }
    with (
        tempfile.TemporaryDirectory(prefix="trustlab-tune-") as scratch,
        environment(settings),
        uncounted_callbacks(),
    ):
        tune.Tuner(
            PackTrial,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(pool),
                scheduler=_Scheduler(pool),
                num_samples=-1,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=scratch.rpartition("/")[2],
                storage_path=scratch,
                stop=_Stopper(pool),
                callbacks=[_Preemption(pool), _NoProgress()],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    pool.actors.clear()
    if pool.shared:  # No reference may outlive Ray.
        pool.shared.fetch = None
    if pool.error:
        raise pool.error
