"""The algorithms that learn from replay: their speed against the peers, and what their checkpoints cost."""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import packs
from benchmarks.peers.replay_work import BUFFER, TARGET_EVERY, WARMUP, WORKS, Work
from benchmarks.timing import Slice, peer, race, spread, table
from trustlab.plugin import Engine, Run, Training, trainer_of
from trustlab.store import checkpoint
from trustlab.store.files import Folder
from trustlab.sweep.messages import CHECKPOINT_SECONDS


def started(runs: list[Run]) -> Training:
    return trainer_of(runs[0].settings).start(runs, None, Engine())


def ours(work: Work, runs: int, **changes: object) -> Slice:
    agent = {"preset": work.algorithm, "hidden": work.hidden, "minibatch": work.minibatch, "buffer": BUFFER}
    agent |= {"warmup": WARMUP, "update_every": work.update_every, "eval_every": packs.ENDLESS}
    if work.algorithm == "dqn":  # The plain kind, as the peers have it.
        agent |= {"target_every": TARGET_EVERY, "initial_epsilon": 0.05}
        agent |= {"n_step": 1, "double_q": False, "td_loss": "huber", "lr_decay": False}
    pack = packs.arm({"id": work.env}, agent | changes, runs, packs.ENDLESS).runs
    training = started(pack)
    packs.train(training, WARMUP + 17 * work.update_every)  # A function's first calls are rehearsed.
    return packs.stepping(training, work.steps // max(runs, 32), runs)


def replay(repeats: int, jax_python: str | None) -> None:
    """SAC and DQN against rejax, SBX, Stable-Baselines3 and stock RLlib."""
    for name, work in WORKS.items():
        with ExitStack() as stack:
            contenders = {"stock RLlib": stack.enter_context(peer("replay_rllib", name))}
            for runs in (32, 1) if name == "wide" else (128, 32, 1):
                contenders[f"trustlab, a pack of {runs}"] = ours(work, runs)
            if work.algorithm == "dqn":
                contenders["trustlab, a pack of 128, 10 copies"] = ours(
                    work, 128, num_envs=10, update_every=1
                )
            elif name == "sac":
                contenders["trustlab's TD3, a pack of 128"] = ours(work._replace(algorithm="td3"), 128)
            contenders["Stable-Baselines3"] = stack.enter_context(
                peer("replay_baselines", name, "stable_baselines3")
            )
            if jax_python:
                contenders["rejax"] = stack.enter_context(peer("replay_rejax", name, python=jax_python))
                contenders["SBX"] = stack.enter_context(
                    peer("replay_baselines", name, "sbx", python=jax_python)
                )
            times = race(contenders, repeats)
        rivals = [rival for rival in ("rejax", "Stable-Baselines3") if rival in times]
        title = f"{work.algorithm.upper()}, {work.env}, {'×'.join(map(str, work.hidden))}"
        table(
            [title, "Steps a CPU-second", *(f"Over {rival}" for rival in rivals)],
            (
                [label, spread(1 / own), *(spread(times[rival] / own, "×") for rival in rivals)]
                for label, own in times.items()
            ),
        )


def replay_checkpoints(repeats: int, jax_python: str | None) -> None:
    """A checkpoint of SAC on HalfCheetah-v4, with a million transitions stored."""
    rows = []
    # The steps are about those that a run of the largest pack takes between two checkpoints.
    for hidden, steps in (((64, 64), 300), ((256, 256), 75)):
        agent = {"preset": "sac", "hidden": hidden, "warmup": 0, "eval_every": packs.ENDLESS}
        (run,) = packs.arm({"id": "HalfCheetah-v4"}, agent, 1, packs.ENDLESS).runs
        with tempfile.TemporaryDirectory() as root:
            training = started([replace(run, folder=Path(root))])
            packs.train(training, steps)
            ring, (files,) = training.algorithm.runner.replay, training.algorithm._files
            while ring.steps + steps < ring.kept:  # Copies of those steps stand in for hours of training.
                ring._rows[ring.steps : ring.steps + steps] = ring._rows[:steps]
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
