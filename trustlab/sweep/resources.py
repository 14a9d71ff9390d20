"""What a trial asks of Ray's scheduler, and how many fit the cluster as it is just now."""

import math
import os
import time
from collections.abc import Sequence

from trustlab.errors import InputError
from trustlab.plugin import trainer_of
from trustlab.store.sources import localise
from trustlab.store.sweep import Sweep
from trustlab.sweep.packing import Job

USABLE = 0.8
"""The share of a node's memory that packs are sized to."""

Amounts = dict[str, float]


class Capacity:
    def __init__(self, sweep: Sweep, jobs: Sequence[Job]) -> None:
        """`jobs` are the sweep's first, which stand for the rest."""
        self._sweep, self._sizes = sweep, dict[str, float]()
        self._counted = -math.inf, 1
        asked = sweep.manifest.resources
        gpus = int(sweep.manifest.device == "cuda") if asked.gpus is None else asked.gpus
        largest = max(map(self._bytes, jobs), default=0)
        # Ray reuses a worker only for an equal request, so one serves all trials.
        self.request: Amounts = {"CPU": asked.cpus, "GPU": gpus, "memory": asked.memory or math.ceil(largest)}

    def workers(self) -> int:
        """How many packs can train at once."""
        if time.monotonic() - self._counted[0] > 1:  # It is asked at every report, and nodes may be many.
            self._counted = time.monotonic(), max(1, sum(map(self._fitting, _nodes())))
        return self._counted[1]

    def largest_pack(self, job: Job) -> int:
        """How many runs like this one's fit a worker's share of the memory."""
        if not (size := self._bytes(job)):
            return job.run.settings.agent.largest_pack
        shares = [USABLE * node["memory"] / fitting for node in _nodes() if (fitting := self._fitting(node))]
        room = self._sweep.manifest.resources.memory or min(shares, default=0)
        return max(1, min(job.run.settings.agent.largest_pack, int(room / size)))

    def check(self) -> None:
        """Refuses a request that no node meets, nor any that the autoscaler could add."""
        from ray._private.state import state

        config = state.get_cluster_config()
        groups = [dict(group.resources) for group in config.node_group_configs] if config else []
        possible = [{"memory": math.inf} | group for group in groups] + _nodes()
        if "RAY_ADDRESS" in os.environ and not any(node.get("CPU") for node in possible):
            return  # A bare head, whose workers have yet to join.
        if not any(map(self._fitting, possible)):
            largest = max(possible, key=lambda node: [node.get(name, 0) for name in ("GPU", "CPU", "memory")])
            raise InputError(
                f"a run needs {_spoken(self.request)}, and no node has that: the largest has "
                f'{_spoken(largest)}. Lower "resources", or the settings that make a run large'
            )

    def _bytes(self, job: Job) -> float:
        settings = job.run.settings
        if settings.fingerprint not in self._sizes:
            run = localise(self._sweep.folder, job.run, self._sweep.manifest.roots)
            self._sizes[settings.fingerprint] = trainer_of(settings).bytes_a_run(run)
        return self._sizes[settings.fingerprint]

    def _fitting(self, node: Amounts) -> int:
        return int(min(node.get(name, 0) / amount for name, amount in self.request.items() if amount) + 1e-9)


def _nodes() -> list[Amounts]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _spoken(amounts: Amounts) -> str:
    memory = f", {amounts['memory'] / 1e9:.3g} GB" if 0 < amounts.get("memory", 0) < math.inf else ""
    return f"{amounts.get('CPU', 0):g} CPUs, {amounts.get('GPU', 0):g} GPUs{memory}"
