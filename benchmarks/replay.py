"""The algorithms that learn from replay: their speed against the peers, and what their checkpoints cost."""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import packs
from benchmarks.peers.replay_work import BUFFER, TARGET_EVERY, WARMUP, WORKS, Work
from benchmarks.timing import Slice, figure, peer, race, spread, table
from trustlab.plugin import Engine, Run, Training, trainer_of
from trustlab.store import checkpoint
from trustlab.store.files import Folder
from trustlab.sweep.messages import CHECKPOINT_SECONDS

REJAX_RUNS = 1, 4


def started(runs: list[Run]) -> Training:
    return trainer_of(runs[0].settings).start(runs, None, Engine())


def ours(work: Work, runs: int | None = None, **changes: object) -> Slice:
    """By default in the largest pack that a sweep makes."""
    agent = {"preset": work.algorithm, "hidden": work.hidden, "minibatch": work.minibatch, "buffer": BUFFER}
    agent |= {"warmup": WARMUP, "update_every": work.update_every, "eval_every": packs.ENDLESS}
    agent |= {"target_every": TARGET_EVERY, "initial_epsilon": 0.05} if work.algorithm == "dqn" else {}
    arm = packs.arm({"id": work.env}, agent | changes, 64, packs.ENDLESS)
    pack = arm.runs[: runs or arm.settings.agent.largest_pack]
    training = started(pack)
    packs.train(training, WARMUP + 17 * work.update_every)  # A function's first calls are rehearsed.
    return packs.stepping(training, work.steps // max(len(pack), 8), len(pack))


def replay(repeats: int, jax_python: str | None) -> None:
    """SAC and DQN against rejax, SBX, Stable-Baselines3 and stock RLlib."""
    for name, work in WORKS.items():
        with ExitStack() as stack:
            contenders = {"stock RLlib": stack.enter_context(peer("replay_rllib", name))}
            contenders |= {"trustlab, a pack": ours(work), "trustlab, 1 run": ours(work, 1)}
            if work.algorithm == "dqn":
                contenders["trustlab, a pack, 10 copies"] = ours(work, num_envs=10, update_every=1)
            elif name == "sac":
                contenders["trustlab's TD3, a pack"] = ours(work._replace(algorithm="td3"))
            contenders["Stable-Baselines3"] = stack.enter_context(
                peer("replay_baselines", name, "stable_baselines3")
            )
            rejax = [f"rejax, {runs} of its runs" for runs in REJAX_RUNS] if jax_python else []
            for label, runs in zip(rejax, REJAX_RUNS, strict=False):
                contenders[label] = stack.enter_context(
                    peer("replay_rejax", name, str(runs), python=jax_python)
                )
            if jax_python:
                contenders["SBX"] = stack.enter_context(
                    peer("replay_baselines", name, "sbx", python=jax_python)
                )
            times = race(contenders, repeats)
        rivals = [min(rejax, key=lambda label: np.median(times[label]))] if rejax else []
        rivals.append("Stable-Baselines3")
        title = f"{work.algorithm.upper()}, {work.env}, {'×'.join(map(str, work.hidden))}"
        table(
            [title, "Steps a CPU-second", *(f"Over {rival}" for rival in rivals)],
            (
                [label, spread(1 / own), *(spread(times[rival] / own, "×") for rival in rivals)]
                for label, own in times.items()
            ),
        )


def replay_checkpoints(repeats: int, jax_python: str | None) -> None:
    """A checkpoint of SAC on HalfCheetah-v4 with a million transitions stored for each run."""
    agent = {"preset": "sac", "warmup": 0, "eval_every": packs.ENDLESS}
    runs = packs.arm({"id": "HalfCheetah-v4"}, agent, 8, packs.ENDLESS).runs
    with tempfile.TemporaryDirectory() as root:
        training = started([replace(run, folder=Path(root, run.id)) for run in runs])
        packs.train(training, 20)
        ring = training.algorithm.runner.replay
        for first in range(20, ring.kept - 20, 20):  # Copies of those steps stand in for hours of training.
            ring._rows[first : first + 20] = ring._rows[:20]
        ring.steps = ring.kept

        def save() -> float:
            began = time.perf_counter()
            for index, run in enumerate(runs):
                Folder(root).write(f"{run.id}.npz", checkpoint.encode(training.snapshot(index)))
            return time.perf_counter() - began

        whole, seconds = save(), []
        for _ in range(repeats):
            began = time.perf_counter()
            while time.perf_counter() - began < CHECKPOINT_SECONDS:
                training.advance(packs.ENDLESS)
            seconds.append(save())
    shares = 100 * np.array(seconds) / CHECKPOINT_SECONDS
    table(
        ["8 runs, by wall time", "Seconds", f"Of the {CHECKPOINT_SECONDS} s between checkpoints"],
        [
            ["A checkpoint", spread(np.array(seconds)), spread(shares, "%")],
            ["Writing all the replay", figure(whole), f"{figure(100 * whole / CHECKPOINT_SECONDS)}%"],
        ],
    )
