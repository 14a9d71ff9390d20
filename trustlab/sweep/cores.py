"""How many of this machine's cores a sweep may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trustlab.errors import InputError

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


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
