"""Ray Tune's view of a sweep: each pack is a trial, and the dispatcher is its searcher and its stopper."""

import os
import tempfile
import time
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.tune.search import Searcher
from threadpoolctl import threadpool_limits

from trustlab.offspring import guard
from trustlab.store.sweep import MANIFEST
from trustlab.sweep.cluster import ONE_THREAD, unseen
from trustlab.sweep.dispatch import Dispatcher
from trustlab.sweep.messages import PackRequest, PackStatus
from trustlab.sweep.pack import Pack

RETRIES = 2
"""How often Tune restarts a pack whose worker died, before it is split to find a run that kills workers."""


class _Parcel:
    """Holds a value that Tune would otherwise flatten, copy and keep for as long as the sweep runs."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __deepcopy__(self, memo: Any) -> "_Parcel":
        return self


class PackTrial(tune.Trainable):
    """The runs' own checkpoints are the trial's: a restarted trial finds them in the sweep's folder."""

    pack: Pack | None = None

    def setup(self, config: dict[str, Any]) -> None:
        threads = config["request"].content.threads
        os.environ.update(dict.fromkeys(ONE_THREAD, str(threads)))
        threadpool_limits(threads)
        guard()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        request: PackRequest = new_config["request"].content
        self.seconds = new_config["seconds"]
        self.problem = unseen(request.folder, MANIFEST)
        self.pack, self.finished = Pack(request), False
        return True

    def step(self) -> dict[str, Any]:
        assert self.pack
        if self.problem:
            return {"status": _Parcel(PackStatus(fatal=self.problem, finished=True))}
        if self.finished:
            time.sleep(self.seconds / 4)
        status = self.pack.work(self.seconds if self.iteration else 0)
        self.finished = status.finished
        return {"status": _Parcel(status)}

    def cleanup(self) -> None:
        if self.pack:
            self.pack.close()


class _Packs(Searcher):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher
        self.requests: dict[str, _Parcel] = {}

    def suggest(self, trial_id: str) -> Any:
        request = self.dispatcher.next(trial_id)
        if request is None:
            return Searcher.FINISHED if self.dispatcher.exhausted or self.dispatcher.stopping else None
        self.requests[trial_id] = _Parcel(request)
        return {"request": self.requests[trial_id], "seconds": _report_seconds(self.dispatcher)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.requests.pop(trial_id, _Parcel(None)).content = None
        if error:
            self.dispatcher.lose(trial_id)


class _Listener(tune.Stopper):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return self.dispatcher.hear(trial_id, result["status"].content)

    def stop_all(self) -> bool:
        self.dispatcher.tick()
        return self.dispatcher.stopping

    def __getstate__(self) -> dict[str, Any]:
        """Tune stores its stopper for a restore that is never needed."""
        return {}


def _report_seconds(dispatcher: Dispatcher) -> float:
    """Tune's driver handles some hundred reports a second, however many workers send them."""
    return max(1.0, dispatcher.workers() / 100)


def run_packs(dispatcher: Dispatcher, resources: dict[str, float]) -> None:
    """Returns once the dispatcher has no more work, or has had every trial checkpoint and stop."""
    settings = {
        "RAY_AIR_NEW_OUTPUT": "0",
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
        "TUNE_FORCE_TRIAL_CLEANUP_S": str(
            round(5 + _report_seconds(dispatcher))
        ),  # For a function that blocks.
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
        "TUNE_MAX_PENDING_TRIALS_PG": str(max(4, dispatcher.workers())),
    }
    with tempfile.TemporaryDirectory(prefix="trustlab-tune-") as scratch, patch.dict(os.environ, settings):
        tune.run(
            PackTrial,
            name=scratch.rpartition("/")[2],
            search_alg=_Packs(dispatcher),
            stop=_Listener(dispatcher),
            num_samples=-1,
            resources_per_trial=tune.PlacementGroupFactory([resources]),
            reuse_actors=True,
            max_failures=RETRIES,
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )
