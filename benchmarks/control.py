"""PPO on cheap environments, where nothing hides the cost of training."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks import packs
from benchmarks.peers import task
from benchmarks.timing import peer, race, spread, table
from trustlab.plugin.arm import Arm

PACK = 32
FUSED, BASELINES3 = f"Built-in PPO, {PACK} runs", "Stable-Baselines3"
OWN_LOSS = {"loss": "benchmarks.own:kl_penalty", "params": {"beta": 0.5}}
AGENTS = {
    "Built-in PPO": {},
    "Own loss": OWN_LOSS,
    "Own loss and network": OWN_LOSS | {"network": "benchmarks.own:network"},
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


def arm_of(name: str, count: int, **agent: Any) -> Arm:
    entropy = {} if "loss" in agent else {"entropy_weight": task.ENTROPY_WEIGHT}
    return packs.arm({"id": name}, SETTINGS | entropy | agent, count, packs.ENDLESS)


def control(repeats: int, jax_python: str | None) -> None:
    """Classic control, also with a user's loss and network, against rejax and Stable-Baselines3."""
    for name in ("CartPole-v1", "Pendulum-v1"):
        with ExitStack() as stack:
            contenders = {
                f"{label}, {count} run{'s' * (count > 1)}": packs.training(
                    arm_of(name, count, **agent).runs, "fused", 4 * task.CONTROL_BATCH
                )
                for count in (PACK, 1)
                for label, agent in AGENTS.items()
            }
            rejax = {"rejax, 1 run": 1, "rejax, 8 runs": 8, "rejax, 32 runs": 32} if jax_python else {}
            for label, runs in rejax.items():
                contenders[label] = stack.enter_context(
                    peer("vmapped_rejax", str(runs), name, python=jax_python)
                )
            contenders[BASELINES3] = stack.enter_context(peer("baselines3", name))
            times = race(contenders, repeats)
        rivals = [FUSED, BASELINES3, *sorted(rejax, key=lambda label: np.median(times[label]))[:1]]
        table(
            [name, "Steps a CPU-s", *(f"Speed over {rival}" for rival in rivals)],
            (
                [label, spread(1 / own), *(spread(times[rival] / own, "×") for rival in rivals)]
                for label, own in times.items()
            ),
        )
