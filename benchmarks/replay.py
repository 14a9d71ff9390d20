"""What the checkpoints of an algorithm with replay cost."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import packs
from benchmarks.timing import spread, table
from trustlab.store.files import Folder
from trustlab.store.run import checkpoint
from trustlab.sweep.worker.pack import CHECKPOINT_SECONDS


def replay_checkpoints(repeats: int, jax_python: str | None) -> None:
    """A checkpoint of SAC on HalfCheetah-v4, with a million transitions stored."""
    rows = []
    # The steps are about those that a run of the largest pack takes between two checkpoints.
    for hidden, steps in (((64, 64), 1500), ((256, 256), 75)):
        agent = {"preset": "sac", "hidden": hidden, "warmup": 0, "eval_every": packs.ENDLESS}
        (run,) = packs.arm({"id": "HalfCheetah-v4"}, agent, 1, packs.ENDLESS).runs
        with tempfile.TemporaryDirectory() as root:
            training = packs.start([replace(run, folder=Path(root))])
            packs.train(training, steps)
            ring, (files,) = training.algorithm.runner.replay, training.algorithm._files
            while ring.steps + steps < ring.kept:  # Copies of those steps stand in for hours of training.
                for each in (ring._rows, ring._observations):
                    each[ring.steps : ring.steps + steps] = each[:steps]
                ring.steps += steps
                files.save()
            seconds = np.zeros(repeats)
            for at in range(repeats):
                packs.train(training, steps)
                began = time.process_time()
                Folder(root).write("checkpoint.npz", checkpoint.encode(training.snapshot(0)))
                seconds[at] = time.process_time() - began
        runs = run.settings.agent.largest_pack
        share = spread(100 * runs * seconds / CHECKPOINT_SECONDS, "%")
        rows.append(["×".join(map(str, hidden)), spread(1000 * seconds), str(runs), share])
    table(["Networks", "CPU-ms a run", "Largest pack", f"Its share of {CHECKPOINT_SECONDS} s"], rows)
