"""The cores that a sweep may use, what a worker asks of Ray's scheduler, and how many workers fit."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trustlab.errors import InputError
from trustlab.plugin import trainer_of
from trustlab.spec.sections import Resources
from trustlab.store.sweep import Sweep
from trustlab.sweep.messages import say
from trustlab.sweep.planning.jobs import Job, preferred_pack_size
from trustlab.wording import duration

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
USABLE = 0.8
"""The share of a node's memory that packs are sized to."""
MAX_EXTRA_WORKERS = 256
"""A cluster that may grow is asked for at most this many more workers than it has, or as many again."""
_ADVICE = 'Lower "resources", or the settings that make a run large'

Amounts = dict[str, float]


def cores() -> int:
    """`TRUSTLAB_CPUS`, or else what taskset, Slurm, a container or systemd leaves this process."""
    if asked := os.environ.get("TRUSTLAB_CPUS"):
        if not (asked.isdecimal() and int(asked)):
            raise InputError(f'TRUSTLAB_CPUS should be a whole number of cores, not "{asked}"')
        return int(asked)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min([allowed, *_quotas()])))


def _quotas() -> Iterator[float]:
    """In cores, of this process's control groups and those above them. Ray reads only the topmost."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # Version 1 or 2.
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # The group has no such file, or its quota is "max".
                texts = [(GROUPS / controllers / group / name).read_text() for name in names]
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    yield quota / period


class Capacity:
    def __init__(self, sweep: Sweep, jobs: Sequence[Job]) -> None:
        """`jobs` are the sweep's first, which stand for the rest."""
        self._sweep, self._sizes = sweep, dict[str, float]()
        self._counted, self._nodes, self._workers, self._may_grow = -math.inf, list[Amounts](), 1, False
        self.jobs, self._deadline = len(jobs), math.inf
        asked = sweep.manifest.resources
        gpus = int(sweep.manifest.device == "cuda") if asked.gpus is None else asked.gpus
        largest = max(map(self._bytes, jobs), default=0)
        # Any worker may be handed any pack, so one request serves all.
        self.request: Amounts = {"CPU": asked.cpus, "GPU": gpus, "memory": asked.memory or math.ceil(largest)}

    def workers(self) -> int:
        """How many packs can train at once."""
        self._count()
        return self._workers

    def max_workers(self) -> int:
        """How many workers to ask for, at most. What doesn't fit tells an autoscaler to add nodes."""
        if self._deadline < math.inf:
            self._count()
            self._check_deadline()
        return self.workers() + max(MAX_EXTRA_WORKERS, self.workers()) * self._may_grow

    def largest_pack(self, job: Job) -> int:
        """How many runs like this one's fit a worker's share of the memory."""
        if not (size := self._bytes(job)):
            return preferred_pack_size(job)
        self._count()
        shares = [USABLE * node["memory"] / fit for node in self._nodes if (fit := self._fitting(node))]
        room = self._sweep.manifest.resources.memory or min(shares, default=0)
        return max(1, min(preferred_pack_size(job), int(room / size)))

    def check(self) -> None:
        """Refuses a request that this machine can't meet. A cluster gets time to gain a node that does."""
        self._count()
        with_cores = [node for node in self._nodes if node.get("CPU")]
        self._may_grow = "RAY_ADDRESS" in os.environ or len(self._nodes) > 1 or not with_cores
        if not (lack := self.lack(self._nodes)):
            return
        if not self._may_grow:
            raise InputError(f"a run {lack}. {_ADVICE}")
        asked = self._sweep.manifest.resources
        # Ray doesn't tell what nodes may come. A first core or GPU surely will, if no more is asked.
        if asked != Resources() or (with_cores and not self.request["GPU"]):
            self._deadline = time.monotonic() + asked.wait
        if with_cores:
            limit = f" {duration(asked.wait)}" if self._deadline < math.inf else ""
            say(f"A run {lack}. The sweep waits{limit} for one.")

    def lack(self, nodes: Sequence[Amounts]) -> str | None:
        """What a run needs, if none of these nodes has it."""
        if any(map(self._fitting, nodes)):
            return None
        largest = max(nodes, key=lambda node: [node.get(name, 0) for name in ("GPU", "CPU", "memory")])
        return f"needs {_describe(self.request)}, and no node has that: the largest has {_describe(largest)}"

    def _check_deadline(self) -> None:
        if not (lack := self.lack(self._nodes)):
            self._deadline = math.inf
        elif time.monotonic() > self._deadline:
            waited = duration(self._sweep.manifest.resources.wait)
            raise InputError(f'a run {lack}. None came in {waited}. {_ADVICE}, or raise "resources.wait"')

    def _count(self) -> None:
        import ray

        if time.monotonic() - self._counted > 1:  # It is asked at every report, and nodes may be many.
            self._nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            self._counted, self._workers = time.monotonic(), max(1, sum(map(self._fitting, self._nodes)))

    def _bytes(self, job: Job) -> float:
        settings = job.run.settings
        if settings.fingerprint not in self._sizes:
            with self._sweep.trying(job.run) as run:
                self._sizes[settings.fingerprint] = trainer_of(settings).bytes_a_run(run)
        return self._sizes[settings.fingerprint]

    def _fitting(self, node: Amounts) -> int:
        return int(min(node.get(name, 0) / amount for name, amount in self.request.items() if amount) + 1e-9)


def _describe(amounts: Amounts) -> str:
    memory = f", {amounts['memory'] / 1e9:.3g} GB" if 0 < amounts.get("memory", 0) < math.inf else ""
    return f"{amounts.get('CPU', 0):g} CPUs, {amounts.get('GPU', 0):g} GPUs{memory}"
