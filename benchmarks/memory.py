"""The peak resident memory of a fresh process that trains a pack of 64 and encodes its checkpoints."""

import resource
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import control, packs
from benchmarks.timing import ROOT, figure, table
from trustlab.plugin import trainer_of
from trustlab.store.run import checkpoint

RUNS = 64


WORKS = {
    "Advisor, fused": (packs.advisor, "fused", 130 * packs.ADVISOR_BATCH),
    "HalfCheetah, fused": (packs.cheetah, "fused", packs.CHEETAH_BATCH),
    "HalfCheetah, 2×256, minibatch 256": (
        lambda seeds: packs.cheetah(seeds, hidden=[256, 256], minibatch=256, epochs=1),
        "fused",
        packs.CHEETAH_BATCH,
    ),
    "CartPole, own loss and network": (
        partial(control.arm_of, **control.AGENTS["PPO, own loss and network"]),
        "fused",
        2048,
    ),
}
BREAKOUT = {"id": "minatar.gym:BaseEnv", "game": "breakout"}
FILLING = {"preset": "dqn", "num_envs": 16, "buffer": 10**6, "warmup": 10**6, "eval_every": packs.ENDLESS}
RECKONED = {
    "`dqn` on Breakout, a prioritised buffer of a million": (
        BREAKOUT,
        FILLING | {"prioritized": True},
        1,
        10**6 + 640,
    ),
    "`ppo` with LSTMs on Pendulum, 8 runs": (
        {"id": "Pendulum-v1"},
        {"recurrent": "lstm", "num_envs": 10, "epochs": 1},
        8,
        20_480,
    ),
}
"""An environment, an agent with ten times its usual buffer or rollout, and the runs and steps of its pack."""


def peak_megabytes() -> float:
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )


def measure(name: str) -> tuple[float, float]:
    """The peak once everything is imported, and after the work."""
    import trustlab.rllib  # noqa: F401

    imported, (make, path, steps) = peak_megabytes(), WORKS[name]
    trainer = packs.start(make(RUNS).runs, path)
    packs.train(trainer, steps)
    for snapshot in [trainer.snapshot(index) for index in range(RUNS)]:
        checkpoint.encode(snapshot)
    return imported, peak_megabytes()


def measure_growth(name: str) -> tuple[float, float]:
    """What the pack adds to a process that has trained the same networks, and what packing reckons."""
    env, agent, count, steps = RECKONED[name]
    small = agent | ({"buffer": 1000, "warmup": 0} if "buffer" in agent else {"num_envs": 1, "rollout": 64})
    packs.train(packs.start(packs.arm(env, small, 1, 1000).runs), 64)
    before = peak_megabytes()
    with TemporaryDirectory() as folder:
        runs = [
            replace(run, folder=Path(folder, run.id)) for run in packs.arm(env, agent, count, 2 * steps).runs
        ]
        trainer = packs.start(runs)
        while trainer.steps < steps:
            packs.train(trainer, steps // 10)
            for index in range(count):
                checkpoint.encode(trainer.snapshot(index))
    return peak_megabytes() - before, count * trainer_of(runs[0].settings).bytes_a_run(runs[0]) / 1e6


def in_a_fresh_process(name: str) -> list[str]:
    # A child inherits its parent's peak on Linux, so a shell forks the one that is measured.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-m", "benchmarks.memory", name]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=ROOT).stdout
    return [name, *(figure(float(peak)) for peak in printed.split()[-2:])]


def reckoning(repeats: int, jax_python: str | None) -> None:
    """A pack's memory, beside what packing reckons for it."""
    table(["", "MB added at the peak", "MB reckoned"], map(in_a_fresh_process, RECKONED))


def memory(repeats: int, jax_python: str | None) -> None:
    """A worker's memory at 64 runs."""
    table([f"Pack of {RUNS}", "MB after imports", "Peak MB"], map(in_a_fresh_process, WORKS))


if __name__ == "__main__":
    print(*(measure if sys.argv[1] in WORKS else measure_growth)(sys.argv[1]))
