"""Whole sweeps by wall time: `python -m benchmarks.sweeps [table2] [overhead] [scale]`.

Unlike the other benchmarks, these need an otherwise idle machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import figure, spread, table
from trustlab.api import open_stored


@dataclass(frozen=True)
class Timing:
    wall: float
    first_progress: float
    driver_megabytes: float
    work: float
    """CPU-seconds of training and evaluation, as the runs recorded them."""


def sweep(workspace: Path, seeds: int, steps: int = 400_000, workers: int = 2) -> Timing:
    """Both of the paper's agents on `seeds` seeds."""
    spec = {
        "name": "timed",
        "env": "trustlab/Advisor-v0",
        "train": {"steps": steps},
        "seeds": seeds,
        "grid": {"agent.preset": ["heuristic", "adaptive"]},
    }
    workspace.mkdir(exist_ok=True)
    (workspace / "spec.yaml").write_text(json.dumps(spec))
    return run(str(workspace / "spec.yaml"), "timed", workspace, workers)


def run(spec: str, name: str, workspace: Path, workers: int = 2) -> Timing:
    workspace.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "trustlab", "run", spec, "--workspace", str(workspace)]
    log, began, first, peak = workspace / "log", time.monotonic(), np.inf, 0
    with log.open("w") as output:
        environment = os.environ | {"TRUSTLAB_CPUS": str(workers)}
        driver = psutil.Popen(command, stdout=output, stderr=output, env=environment)
        while driver.poll() is None:
            peak = max(peak, driver.memory_info().rss)
            if first == np.inf and "runs done" in log.read_text():
                first = time.monotonic() - began
            time.sleep(0.05)
    wall = time.monotonic() - began
    if driver.returncode:
        raise SystemExit(log.read_text())
    stored = open_stored(name, workspace)
    work = sum(stored.record(run).cpu_seconds for arm in stored.arms for run in arm.runs)
    return Timing(wall, first, peak / 1e6, work)


def table2(scratch: Path) -> list[tuple[str, str]]:
    def help_seconds() -> float:
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "trustlab", "--help"], capture_output=True, check=True)
        return time.monotonic() - began

    fresh = [run("table2", "table2", scratch / f"table2-{i}") for i in range(2)]
    again = [run("table2", "table2", scratch / "table2-0").wall for _ in range(5)]
    return [
        ("`--help`", spread(np.array([help_seconds() for _ in range(9)]), " s")),
        ("`table2`, to its first progress", spread(np.array([t.first_progress for t in fresh]), " s")),
        ("`table2`, whole", spread(np.array([t.wall for t in fresh]), " s")),
        ("`table2` again, once finished", spread(np.array(again), " s")),
    ]


def overhead(scratch: Path) -> list[tuple[str, str]]:
    """The same 200 runs on two workers and on one."""
    two, one = sweep(scratch / "two", 100), sweep(scratch / "one", 100, workers=1)
    return [
        ("200 runs on two workers", f"{figure(two.wall)} s, with {figure(two.work)} CPU-s of work"),
        ("Of that, all but training and evaluation", f"{1 - two.work / 2 / two.wall:.1%}"),
        ("200 runs on one worker", f"{figure(one.wall)} s, with {figure(one.work)} CPU-s of work"),
        ("Two workers against one", f"{figure(one.wall / two.wall)}×"),
    ]


def scale(scratch: Path) -> list[tuple[str, str]]:
    small, large = (sweep(scratch / f"scale-{seeds}", seeds, steps=1600) for seeds in (100, 1000))
    ratio = large.driver_megabytes / small.driver_megabytes
    return [
        (
            "2,000 short runs against 200: time",
            f"{figure(large.wall / small.wall)}× ({figure(large.wall)} s)",
        ),
        ("The same: the driver's peak memory", f"{figure(ratio)}× ({figure(large.driver_megabytes)} MB)"),
    ]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (table2, overhead, scale)}
    with tempfile.TemporaryDirectory() as folder:
        sweep(Path(folder) / "warm-up", seeds=1, steps=160)  # Fills the cache, which a machine does once.
        for name in sys.argv[1:] or parts:
            table(("Measure", "Result"), parts[name](Path(folder)))
