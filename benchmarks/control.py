"""The algorithms on cheap environments, where nothing hides the cost of training, against rejax."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from benchmarks import packs
from benchmarks.peers import task
from benchmarks.peers.replay_work import BUFFER, TARGET_EVERY, WARMUP, WORKS, Work
from benchmarks.timing import Slice, figure, peer, race, spread, table
from trustlab.plugin.run import Arm

PACKS = 1, 4, 32
OWN_LOSS = {"loss": "benchmarks.own:kl_penalty", "params": {"beta": 0.5}}
AGENTS = {
    "PPO, fused": {"entropy_weight": task.ENTROPY_WEIGHT},
    "PPO, own loss and network": OWN_LOSS | {"network": "benchmarks.own:network"},
}
SETTINGS = {
    "preset": "ppo",
    "num_envs": task.CONTROL_COPIES,
    "rollout": task.CONTROL_ROLLOUT,
    "minibatch": task.CONTROL_MINIBATCH,
    "epochs": task.EPOCHS,
    "lr": task.CONTROL_LR,
    "normalize_observations": False,
    "normalize_rewards": False,
    "eval_every": packs.ENDLESS,
}
REPLAYING = {"sac": "SAC, 2×64", "wide": "SAC, 2×256", "dqn": "DQN"}


def arm_of(count: int, **agent: Any) -> Arm:
    return packs.arm({"id": "CartPole-v1"}, SETTINGS | agent, count, packs.ENDLESS)


def ppo(agent: dict[str, Any], runs: int, path: packs.Path = "fused") -> Slice:
    updates = 4 if path == "torch" else 64 // runs
    return packs.training(arm_of(runs, **agent).runs, path, updates * task.CONTROL_BATCH)


def replaying(work: Work, runs: int, path: packs.Path = "fused") -> Slice:
    agent = {"preset": work.algorithm, "hidden": work.hidden, "minibatch": work.minibatch, "buffer": BUFFER}
    agent |= {"warmup": WARMUP, "update_every": work.update_every, "eval_every": packs.ENDLESS}
    if work.algorithm == "dqn":  # The plain kind, as the peers have it.
        agent |= {"target_every": TARGET_EVERY, "initial_epsilon": 0.05}
        agent |= {"n_step": 1, "double_q": False, "td_loss": "huber", "lr_decay": False}
    training = packs.start(packs.arm({"id": work.env}, agent, runs, packs.ENDLESS).runs, path)
    packs.train(
        training, WARMUP + (TARGET_EVERY if work.algorithm == "dqn" else 0)
    )  # Both of DQN's branches.
    return packs.stepping(training, work.steps // (32 if path == "torch" else max(runs, 4)), runs)


def rows(works: dict[str, Callable[..., Slice]], peers: dict[str, Slice], repeats: int) -> list[list[str]]:
    """rejax counts at its fastest number of runs."""
    ours = {(name, runs): make(runs) for name, make in works.items() for runs in PACKS}
    times = race(peers | ours | {(name, 0): make(1, "torch") for name, make in works.items()}, repeats)
    rejax = min(
        (times[name] for name in peers if name != "sb3"), key=np.median, default=np.full(repeats, np.nan)
    )
    return [
        [
            name,
            figure(1 / np.median(rejax)),
            *(spread(rejax / times[name, runs]) for runs in PACKS),
            *(figure(np.median(rejax / times[each])) for each in ((name, 0), "sb3")),
        ]
        for name in works
    ]


def control(repeats: int, jax_python: str | None) -> None:
    """Steps a CPU-second, over rejax's."""
    found = []
    for name in ("ppo", *REPLAYING):
        with ExitStack() as stack:
            if name == "ppo":
                works = {label: partial(ppo, agent) for label, agent in AGENTS.items()}
                peers = {str(runs): ("vmapped_rejax", str(runs), "CartPole-v1") for runs in (1, 8)}
            else:
                works, peers = (
                    {REPLAYING[name]: partial(replaying, WORKS[name])},
                    {"1": ("replay_rejax", name)},
                )
            started = {
                key: stack.enter_context(peer(*given, python=jax_python))
                for key, given in peers.items()
                if jax_python
            }
            sb3 = ("baselines3", "CartPole-v1") if name == "ppo" else ("replay_baselines", name)
            found += rows(works, started | {"sb3": stack.enter_context(peer(*sb3))}, repeats)
    sizes = (f"{runs} run{'s' * (runs > 1)}" for runs in PACKS)
    table(["", "rejax's steps a CPU-s", *sizes, "Eager", "Stable-Baselines3"], found)


def capturing(repeats: int, jax_python: str | None) -> None:
    """CPU-seconds from the start of a pack to the end of its first updates, which include all capturing."""
    agents = {
        name: {
            "preset": name,
            "warmup": 0,
            "target_every" if name == "dqn" else "tau": 1 + 3 * (name == "dqn"),
        }
        for name in ("sac", "td3", "dqn")
    }
    agents["ppo, own loss and network"], found = SETTINGS | AGENTS["PPO, own loss and network"], []
    for name, agent in agents.items():

        def first_updates(runs: int, name: str = name, agent: Any = agent) -> float:
            env = {"id": "Pendulum-v1" if name in ("sac", "td3") else "CartPole-v1"}
            pack, began = (
                packs.arm(env, agent | {"eval_every": packs.ENDLESS}, runs, packs.ENDLESS).runs,
                time.process_time(),
            )
            packs.train(packs.start(pack), 4)
            return time.process_time() - began

        found.append(
            [
                name,
                *map(
                    spread, race({runs: partial(first_updates, runs) for runs in (1, 32)}, repeats).values()
                ),
            ]
        )
    table(["", "1 run", "32 runs"], found)
