"""`device: cuda` against one CPU core."""

import os
import sys
import time

import torch

from benchmarks import packs
from benchmarks.timing import race, spread, table

STEPS = 4 * packs.ADVISOR_BATCH
PACKS = {64: (64, 32), 512: (16, 2)}
"""For each width, the runs in a pack on the GPU and on the CPU, where wide ones gain nothing from more."""


def gpu(repeats: int, jax_python: str | None) -> None:
    """A GPU against one core on the fused path, by the wall clock."""
    if not torch.cuda.is_available():
        print("There is no GPU here.\n")
        return
    if sys.platform == "linux":  # Autograd and the driver have threads of their own.
        os.sched_setaffinity(0, range(os.cpu_count() or 1))
    rows = []
    for width, sizes in PACKS.items():
        agent = {"preset": "adaptive", "hidden": [width, width]}
        runs = packs.arm({"id": "trustlab/Advisor-v0"}, agent, max(sizes), packs.ENDLESS).runs
        contenders = {
            path: packs.training(runs[:size], path, STEPS, time.perf_counter)
            for path, size in zip(("cuda", "fused"), sizes, strict=True)
        }
        cuda, fused = race(contenders, repeats).values()
        rows.append([f"2×{width}", str(sizes[0]), spread(1 / cuda), spread(fused / cuda, "×")])
    table(
        [f"Networks on {torch.cuda.get_device_name()}", "Runs", "Steps a second", "Speed over one core"], rows
    )
