"""What each regulator adds to PPO on HalfCheetah, once the window of actors is full."""

import gc
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from benchmarks import packs
from benchmarks.packs import CHEETAH_BATCH
from benchmarks.timing import figure, race, spread, table, timed
from trustlab.papers.mtr.trust.loop import TrustLoop
from trustlab.papers.mtr.trust.settings import TrustSettings
from trustlab.plugin import Engine, trainer_of
from trustlab.plugin.run import Run
from trustlab.plugin.state import Snapshot
from trustlab.store.run import checkpoint

AGENTS = {
    "`ppo`": {},
    "`oracle-ppo`": {"preset": "oracle-ppo"},
    "`sd-ppo`": {"preset": "sd-ppo"},
    "`sd-ppo`, `thin: 8`": {"preset": "sd-ppo", "trust": {"thin": 8}},
    "`sd-shuffled`": {"preset": "sd-shuffled"},
    "`repair-ppo`": {"preset": "repair-ppo"},
    "`regressed-ppo`": {"preset": "regressed-ppo"},
    "`distributional-ppo`": {"preset": "distributional-ppo"},
}
COPIES = 4
"""Of each agent, to make a pack."""

SEEDS = 16
UPRIGHT = {"feature": 0, "above": 0.5}
UNEVALUATED = {"eval_every": packs.ENDLESS}
WHOLE = [
    ("HalfCheetah-v4", UNEVALUATED, ("ppo", "repair-ppo"), 4 * CHEETAH_BATCH),
    ("Pendulum-v1", UNEVALUATED, ("ppo", "repair-ppo"), 4 * CHEETAH_BATCH),
    ("Pendulum-v1", UNEVALUATED | {"hidden": [64, 64], "minibatch": 128}, ("sac", "repair-sac"), 1000),
]
"""A task, the agent's keys, its two presets, and the steps in a round."""


def warmed_up(runs: list[Run]) -> list[Snapshot]:
    trainer = packs.start(runs)
    packs.train(trainer, TrustSettings().window * CHEETAH_BATCH)
    return [trainer.snapshot(index) for index in range(len(runs))]


@contextmanager
def time_in_loops() -> Iterator[Counter]:
    """Adds up the CPU-seconds spent inside trust loops, by their settings as JSON."""
    inside = Counter()

    def charged(method: Callable) -> Callable:
        def call(loop: TrustLoop, *arguments: object) -> object:
            began = time.process_time()
            result = method(loop, *arguments)
            inside[loop.settings.model_dump_json()] += time.process_time() - began
            return result

        return call

    with patch.multiple(TrustLoop, review=charged(TrustLoop.review), watch=charged(TrustLoop.watch)):
        yield inside


def added_time(runs: list[Run], snapshots: list[Snapshot], repeats: int) -> np.ndarray:
    """`[agents, repeats]`: time inside a run's trust loop, over the time that it takes outside it.

    Both are read from the same update of one pack, so a busy machine slows them alike.
    """
    trainer = packs.start(runs * COPIES, snapshots=snapshots * COPIES)
    keys = [run.settings.agent.trust and run.settings.agent.trust.model_dump_json() for run in runs]
    shares = []
    with time_in_loops() as inside:
        for _ in range(repeats):
            inside.clear()
            began = time.process_time()
            packs.train(trainer, CHEETAH_BATCH)
            outside = (time.process_time() - began - inside.total()) / len(runs)
            shares.append([inside[key] / outside for key in keys])
    return np.transpose(shares)


def memory(run: Run, snapshot: Snapshot) -> np.ndarray:
    """MB that Python and NumPy hold after an update of this run alone, and at most during it."""
    tracemalloc.start()
    trainer = packs.start([run], snapshots=[snapshot])
    gc.collect()
    tracemalloc.reset_peak()
    packs.train(trainer, CHEETAH_BATCH)
    gc.collect()
    used = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return np.array(used) / 1e6


def regulators(repeats: int, jax_python: str | None) -> None:
    """Each regulator's overhead in time and memory."""
    runs = [packs.cheetah(1, corruption="biased", **agent).runs[0] for agent in AGENTS.values()]
    snapshots = warmed_up(runs)
    shares = added_time(runs, snapshots, repeats)
    memory(runs[0], snapshots[0])  # What a process allocates only once belongs to no agent.
    used = np.array([memory(run, snapshot) for run, snapshot in zip(runs, snapshots, strict=True)])
    sizes = [len(checkpoint.encode(snapshot)) / 1e6 for snapshot in snapshots]
    rows = [
        [name, spread(100 * share, "%"), f"{held:.2f}", f"{peak:.2f}", figure(size)]
        for name, share, (held, peak), size in zip(AGENTS, shares, used - used[0], sizes, strict=True)
    ]
    rows[0][1:4] = ["", "", ""]
    table(["Agent", "Added time", "Added MB held, a run", "Added MB at the peak", "Checkpoint, MB"], rows)


def training(runs: list[Run], steps: int) -> Callable[[], float]:
    """Each call trains one pack that many steps further."""
    trainer = trainer_of(runs[0].settings).start(runs, None, Engine("fused"))
    return timed(lambda: packs.train(trainer, steps) or steps * len(runs))


def repair(repeats: int, jax_python: str | None) -> None:
    """CPU time with reward repair, over that without."""
    rows = []
    for task, agent, presets, steps in WHOLE:
        junk = {"name": "biased", "rate": 0.7} | ({} if "Cheetah" in task else {"region": UPRIGHT})
        arms = {
            (preset, bad): {"id": task, "corruption": junk if bad else None}
            for preset in presets
            for bad in (0, 1)
        }
        times = race(
            {
                key: training(packs.arm(env, agent | {"preset": key[0]}, SEEDS, packs.ENDLESS).runs, steps)
                for key, env in arms.items()
            },
            repeats,
        )
        plain, repairing = presets
        ratios = [spread(times[repairing, bad] / times[plain, bad], "×") for bad in (0, 1)]
        rows.append([f"`{repairing}` on {task}", figure(1e6 * np.median(times[plain, 0])), *ratios])
    table(["", "Plain µs a step", "Clean rewards", "`biased` at 0.7"], rows)
