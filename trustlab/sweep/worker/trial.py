"""A worker as Ray Tune sees it: one trial, which is handed one pack after another."""

import os
import time
from typing import Any

import ray
from ray import tune
from threadpoolctl import threadpool_limits

from trustlab.project.inprocess import confine_worker
from trustlab.store.sweep import MANIFEST
from trustlab.subprocesses import watch_worker
from trustlab.sweep.cluster.connection import ONE_THREAD, folder_problem
from trustlab.sweep.worker.pack import Pack, PackRequest, PackStatus


class _Opaque:
    """Holds values that Tune would otherwise flatten, copy and keep for as long as the sweep runs."""

    def __init__(self, *content: Any) -> None:
        self._content = content

    def __deepcopy__(self, memo: Any) -> "_Opaque":
        return self

    def open(self) -> tuple[Any, ...]:
        content, self._content = self._content, ()
        return content


class PackTrial(tune.Trainable):
    """It keeps no checkpoint: whoever is handed a pack finds its runs' own in the sweep's folder."""

    pack: Pack | None = None

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
        return tune.PlacementGroupFactory([config["request"]]) if config else None

    def setup(self, config: dict[str, Any]) -> None:
        os.environ.update(dict.fromkeys(ONE_THREAD, str(config["threads"])))
        threadpool_limits(config["threads"])
        watch_worker()
        self.seconds, self.problem = 1.0, folder_problem(config["folder"], MANIFEST)

    def take(self, request: PackRequest | None, seconds: float) -> None:
        """Gives up its pack for this one, on which it is to report that often."""
        given_up, self.pack, self.seconds = self.pack, Pack(request) if request else None, seconds
        if given_up:
            given_up.close()
        if request and request.project and any(job.run.settings.loads_code for job in request.jobs):
            confine_worker(request.project, request.folder)

    def step(self) -> dict[str, Any]:
        if not self.iteration:
            return {"news": _Opaque(None, ray.get_runtime_context().current_actor)}
        status = None
        if self.problem:
            status = PackStatus(fatal=self.problem, finished=True)
        elif self.pack:
            status = self.pack.work(self.seconds)
        else:
            time.sleep(self.seconds / 4)
        return {"news": _Opaque(status, None)}

    def cleanup(self) -> None:
        if self.pack:
            self.pack.close()
