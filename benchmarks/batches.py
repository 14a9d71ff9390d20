"""What a step of a batch costs, beside the environment's own `step` and `reset`, with random actions."""

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from benchmarks import packs
from benchmarks.timing import Slice, race, spread, table, timed
from trustlab.plugin import Spaces, task_of
from trustlab.tasks.gym.stepping.robots import ROBOTS

PACK, COPIES = 32, 4
CLASSIC = ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1"]
GENERAL = {
    "Gymnasium's CartPole": "gymnasium.envs:CartPole-v1",
    "Gymnasium's Pendulum": "gymnasium.envs:Pendulum-v1",
    "Your own CartPole": "benchmarks.poles.plain:Pole",
    "The same, reaching `numpy.random`": "benchmarks.poles.with_numpy:Pole",
    "The same, reaching `random`": "benchmarks.poles.with_python:Pole",
}
BARE, PACKED, ALONE = "Bare `env.step`", "In a pack", "One copy"


def batched(name: str, runs: int, copies: int, calls: int) -> Slice:
    pack = packs.arm({"id": name}, {"preset": "ppo"}, runs, packs.ENDLESS).runs
    batch, rng = task_of(pack[0].settings).batch(pack, copies), np.random.default_rng(0)
    actions = [Spaces.of(batch).random(rng, batch.observe()) for _ in range(calls)]

    def work() -> int:
        for row in actions:
            batch.step(row)
        return calls * runs * copies

    return timed(work)


def bare(name: str, steps: int) -> Slice:
    """As `gymnasium.make` gives it, without the checker. Resets aren't seeded, which makes them cheaper."""
    env = gymnasium.make(
        EnvSpec("Own-v0", name) if name.endswith(":Pole") else name, disable_env_checker=True
    )
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    if isinstance(env.action_space, gymnasium.spaces.Discrete):
        actions = list(map(int, actions))

    def work() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return steps

    return timed(work)


def microseconds(name: str, copies: int, calls: int, repeats: int) -> dict[str, np.ndarray]:
    contenders = {
        BARE: bare(name, 20 * calls),
        PACKED: batched(name, PACK, copies, calls),
        ALONE: batched(name, 1, 1, 20 * calls),
    }
    return {way: 1e6 * times for way, times in race(contenders, repeats).items()}


def batches(repeats: int, jax_python: str | None) -> None:
    """Microseconds a step, resets included. A pack is 32 runs of 4 copies, or of one for MuJoCo."""
    rows = []
    for label, name in GENERAL.items():
        times = microseconds(name, COPIES, 100, repeats)
        rows.append([label, *map(spread, times.values()), spread(times[PACKED] - times[BARE])])
    table(["Through `env.step`", BARE, PACKED, ALONE, "A pack's cost over bare"], rows)

    rows = []
    for name in [*CLASSIC, *(f"{robot}-v5" for robot in ROBOTS)]:
        times = microseconds(name, *((COPIES, 200) if name in CLASSIC else (1, 25)), repeats)
        rows.append([name, *map(spread, times.values()), spread(times[BARE] / times[PACKED], "×")])
    table(["Stepped directly", BARE, PACKED, ALONE, "A pack's speed over bare"], rows)
