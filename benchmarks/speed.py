"""Training speed against the peers, and against the limits that the processor and MuJoCo set."""

from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import mujoco
import numpy as np

from benchmarks import arithmetic, packs
from benchmarks.packs import ADVISOR_BATCH, ADVISOR_STEPS, CHEETAH_BATCH
from benchmarks.peers import task
from benchmarks.timing import Slice, figure, peer, race, spread, table, timed
from trustlab.engine.native import kernels, library
from trustlab.engine.native.kernels import Adam, Hyper, Samples
from trustlab.engine.native.layout import Layout
from trustlab.tasks.gym.environment import meta_world
from trustlab.tasks.gym.environment.factory import make_env
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping.copies import Copies
from trustlab.tasks.gym.stepping.direct import lean_model
from trustlab.tasks.gym.stepping.push import PushCopies
from trustlab.tasks.gym.stepping.replayed import ReplayedCopies

PACK = 32
DEALT_TOGETHER = 128 * ADVISOR_BATCH
"""The advisor task prepares this many steps at once, so a fair slice is a multiple of it."""
FUSED, FEW, ALONE = "trustlab, 32 runs", "trustlab, 4 runs", "trustlab, 1 run"
BASELINES3, RLLIB, BARE = "Stable-Baselines3", "stock RLlib", "bare `mj_step`, no learning"


def advisor(repeats: int, jax_python: str | None) -> None:
    """An advisor run against rejax, Stable-Baselines3 and stock RLlib."""
    with ExitStack() as stack:
        contenders = {
            RLLIB: stack.enter_context(peer("stock_rllib")),
            FUSED: packs.training(packs.advisor(PACK).runs, "fused", DEALT_TOGETHER),
            FEW: packs.training(packs.advisor(4).runs, "fused", 2 * DEALT_TOGETHER),
            ALONE: packs.training(packs.advisor(1).runs, "fused", 4 * DEALT_TOGETHER),
            BASELINES3: stack.enter_context(peer("baselines3", "advisor")),
        }
        rejax = {"rejax, 1 run": 1, "rejax, 8 runs": 8} if jax_python else {}
        for name, runs in rejax.items():
            contenders[name] = stack.enter_context(
                peer("vmapped_rejax", str(runs), "advisor", python=jax_python)
            )
        times = race(contenders, repeats)
    rivals = [RLLIB, BASELINES3]
    if rejax:
        rivals.append(min(rejax, key=lambda name: np.median(times[name])))
    table(
        ["Advisor run", "CPU-s for 2,500 updates", *(f"Speed over {rival}" for rival in rivals)],
        (
            [name, spread(own * ADVISOR_STEPS), *(spread(times[rival] / own, "×") for rival in rivals)]
            for name, own in times.items()
        ),
    )


def bare_physics(steps: int) -> Slice:
    """An untrained policy's actions on the very model that we step, with nothing observed or rewarded."""
    env = make_env(packs.cheetah(1).settings.env).unwrapped
    actions = np.random.default_rng(0).standard_normal((steps // 1000, 1000, env.model.nu)).clip(-1, 1)
    model = lean_model(env.fullpath)
    data, frames = mujoco.MjData(model), env.frame_skip
    control = data.ctrl

    def work() -> int:
        for seed, episode in enumerate(actions):
            env.reset(seed=seed)
            data.qpos, data.qvel = env.data.qpos, env.data.qvel
            for action in episode:
                control[:] = action
                mujoco.mj_step(model, data, frames)
        return steps

    return timed(work)


def cheetah(repeats: int, jax_python: str | None) -> None:
    """HalfCheetah-v4 against Stable-Baselines3 and bare mj_step."""
    with peer("baselines3", "cheetah") as baselines3:
        contenders = {
            FUSED: packs.training(packs.cheetah(PACK).runs, "fused", CHEETAH_BATCH),
            BARE: bare_physics(32_000),
            ALONE: packs.training(packs.cheetah(1).runs, "fused", 2 * CHEETAH_BATCH),
            BASELINES3: baselines3,
        }
        times = race(contenders, repeats)
    table(
        ["HalfCheetah-v4", "Steps a CPU-s", f"Speed over {BASELINES3}", "Share of bare `mj_step`'s rate"],
        (
            [
                name,
                spread(1 / own),
                spread(times[BASELINES3] / own, "×"),
                spread(100 * times[BARE] / own, "%"),
            ]
            for name, own in times.items()
        ),
    )


def push(repeats: int, jax_python: str | None) -> None:
    """MetaWorld's push-v3: our stepping against its own, on 8 copies with random actions."""
    settings, copies, steps = GymSettings(id=meta_world.ID, env_name="push-v3"), 8, 100
    actions = np.random.default_rng(0).standard_normal((steps, copies, 4))

    def stepping(simulator: Copies) -> Slice:
        def work() -> int:
            for row in actions:
                simulator.step(row)
            return steps * copies

        def measure() -> float:
            for copy in range(copies):
                simulator.reset(copy, copy)
            return timed(work)()

        return measure

    kinds = {"trustlab": PushCopies, "MetaWorld's `step`": ReplayedCopies}
    times = race({name: stepping(kind(settings, copies)) for name, kind in kinds.items()}, repeats)
    rows = (
        [name, spread(1 / own), spread(times["MetaWorld's `step`"] / own, "×")] for name, own in times.items()
    )
    table(["push-v3", "Steps a CPU-s", "Speed over MetaWorld's"], rows)


def operations(layout: Layout) -> tuple[int, int]:
    """For one sample, both networks: floating-point operations forward, and forward and back.

    Only matrix products count. The first layer has no derivative by its inputs.
    """
    layers = [[2 * i * o for i, o in pairwise(mlp.widths)] for mlp in (layout.actor, layout.critic)]
    forward = sum(map(sum, layers))
    return forward, 3 * forward - sum(network[0] for network in layers)


def bare_updates(
    layout: Layout, count: int, epochs: int, calls: int, minibatch: int = task.MINIBATCH
) -> Slice:
    """CPU-seconds for each minibatch step of the update kernel, on a pack of random rollouts."""
    rng = np.random.default_rng(0)
    parameters = 0.1 * rng.standard_normal((PACK, layout.size), np.float32)
    adam = Adam(parameters, np.zeros_like(parameters), np.zeros_like(parameters), np.zeros(PACK, np.int64))
    observations = rng.random((PACK, count, layout.features), np.float32)
    actions = rng.integers(layout.actions, size=(PACK, count))
    drawn = actions, kernels.log_probs(layout, parameters, observations, actions)
    samples = Samples(observations, *drawn, *rng.standard_normal((2, PACK, count), np.float32))
    order = rng.permuted(np.tile(np.arange(count), (PACK, epochs, 1)), axis=-1)
    hyper = Hyper(1e-6, 1e-6, task.CLIP, 0.5, task.ENTROPY_WEIGHT, task.MAX_GRAD_NORM)

    def work() -> int:
        before = adam.steps.sum()
        for _ in range(calls):
            kernels.ppo_update(layout, adam, samples, order, minibatch, hyper)
        return adam.steps.sum() - before

    return timed(work)


def kernel(repeats: int, jax_python: str | None) -> None:
    """The update against the core's arithmetic limit and a Numba sketch; the approximations' errors."""
    layout = Layout(task.FEATURES, 2, "categorical")
    forward, both_ways = operations(layout)
    with ExitStack() as stack:
        contenders = {
            "limit": timed(partial(arithmetic.saturate, arithmetic.probe())),
            "Minibatch step of 64, in C": bare_updates(layout, 3 * task.MINIBATCH, task.EPOCHS, calls=8),
            "Whole advisor run": packs.training(packs.advisor(PACK).runs, "fused", DEALT_TOGETHER),
        }
        if jax_python:
            contenders["Minibatch step of 64, in Numba"] = stack.enter_context(
                peer("numba_step", python=jax_python)
            )
        times = race(contenders, repeats)
    limit, whole = times.pop("limit"), times.pop("Whole advisor run") * ADVISOR_STEPS
    works = [(name, own, task.MINIBATCH * both_ways, 1e6, " µs") for name, own in times.items()]
    works.append(("Whole advisor run", whole, ADVISOR_STEPS * (forward + task.EPOCHS * both_ways), 1, " s"))
    print(f"The core's limit with {library.instructions()}: {spread(1e-9 / limit, ' GFLOP/s')}.\n")
    table(
        ["Work", "MFLOP", "CPU time", "Share of the limit"],
        (
            [name, figure(count / 1e6), spread(own * scale, unit), spread(100 * count * limit / own, "%")]
            for name, own, count, scale, unit in works
        ),
    )
    table(
        ["Function", "Range", "Largest relative error"],
        (
            [name, f"{low:g} to {high:g}", f"{arithmetic.largest_error(name, stride=101):.1e}"]
            for name, (low, high) in arithmetic.DOMAINS.items()
        ),
    )
