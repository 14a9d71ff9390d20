"""A run depends on its settings and seed alone, to the bit."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ray.rllib.algorithms import Algorithm

from tests.algorithms.ppo.packs import ADVISOR, PATHS, assert_identical, make_run, train
from trustlab.plugin import Engine
from trustlab.rllib import training_loop
from trustlab.trainers.packed import PPOTrainer

CHEETAH = {"id": "HalfCheetah-v4", "max_episode_steps": 25, "corruption": "phased"}
SMALL = {"rollout": 40, "epochs": 2, "minibatch": 16, "eval_every": 150, "hidden": [20, 20]}
WATCHED = {"window": 5, "interval": 30, "history": 64}
EACH_STEP = WATCHED | {"snapshots": "minibatch"}

# Each pack's first run has a trust loop, and its second has none unless it must.
PACKS = {
    # Rollouts end inside episodes, and a point of a curve averages several updates.
    "advisor": [
        make_run(ADVISOR, 12 * 103, seed, preset, num_envs=4, rollout=3, minibatch=12, epochs=1, **more)
        for seed, preset, more in [
            (1, "heuristic", {"trust": WATCHED}),
            (2, "adaptive", {}),
            (2, "adaptive", {"gamma": 0.5, "clip": 0.1, "lr_decay": True, "max_grad_norm": 9}),
        ]
    ],
    "mujoco": [
        make_run(CHEETAH, 400, 1, **SMALL, trust=WATCHED),
        make_run(CHEETAH, 400, 2, **SMALL, lr=1e-3, gamma=0.9),
        make_run(CHEETAH, 400, 3, "repair-ppo", **SMALL),
    ],
    "minibatch snapshots": [
        make_run("Pendulum-v1", 120, seed, **SMALL, state_dependent_std=True, trust=EACH_STEP | {"window": n})
        for seed, n in [(1, 4), (2, 9)]
    ],
}


@pytest.fixture(scope="module")
def whole():
    return {(name, path): train(runs, path) for name, runs in PACKS.items() for path in PATHS}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", PACKS)
def test_a_run_is_the_same_alone_and_in_a_pack(whole, name, path):
    for run, packed in zip(PACKS[name], whole[name, path], strict=True):
        assert not packed.diverged
        assert_identical(train([run], path)[0], packed)
    assert min(value for _, value in whole[name, path][0].curves["trust"]) < 1


RESUME = """
import pickle, sys
from tests.algorithms.ppo.packs import train
from tests.algorithms.ppo.test_reproducibility import PACKS
halves = pickle.load(sys.stdin.buffer)
ends = {
    (name, path): train(PACKS[name][::-1], path, snapshots=snapshots[::-1])[::-1]
    for (name, path), snapshots in halves.items()
}
with open(sys.argv[1], "wb") as file:
    pickle.dump(ends, file)
"""


@pytest.mark.slow
def test_a_run_resumed_in_a_new_process_and_place_equals_an_uninterrupted_run(whole, tmp_path):
    halves = {
        (name, path): train(PACKS[name], path, until=PACKS[name][0].settings.train.steps * 6 // 10 + 20)
        for name, path in whole
    }
    assert halves["advisor", "fused"][0].state["averages"]
    command = [sys.executable, "-c", RESUME, tmp_path / "ends"]
    subprocess.run(command, input=pickle.dumps(halves), check=True, cwd=Path(__file__).parents[3])
    ends = pickle.loads((tmp_path / "ends").read_bytes())
    for key, expected in whole.items():
        for resumed, uninterrupted in zip(ends[key], expected, strict=True):
            assert_identical(resumed, uninterrupted)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("case", range(12))
@pytest.mark.slow
def test_packs_of_any_shape_leave_a_run_unchanged(path, case):
    rng = np.random.default_rng(case)
    copies, rollout = int(rng.choice([1, 2, 5])), int(rng.integers(2, 30))
    env = {"id": "Probe-v0", "pays": "nearness", "length": 3, "ends": False}
    env |= {"continuous": bool(rng.integers(2)), "features": int(rng.choice([1, 2, 17]))}
    agent = {
        "num_envs": copies,
        "rollout": rollout,
        "epochs": 1,
        "minibatch": int(rng.integers(copies * rollout // 4 + 1, copies * rollout + 1)),
        "hidden": rng.choice([1, 3, 20, 64, 129], rng.integers(1, 4)).tolist(),
        "activation": "tanh" if path == "fused" else str(rng.choice(["tanh", "relu", "elu"])),
        "state_dependent_std": bool(rng.integers(2)),
        "entropy_weight": 0.01,
    }
    runs = [make_run(env, 2 * copies * rollout, seed, **agent) for seed in range(int(rng.integers(2, 6)))]
    assert_identical(train(runs, path)[-1], train(runs[-1:], path)[0])


def test_pausing_inside_updates_changes_nothing(whole, monkeypatch):
    monkeypatch.setattr(training_loop, "SECONDS_AN_ADVANCE", 0)
    monkeypatch.setattr(training_loop, "STEPS_A_PAUSE", 16)
    runs = PACKS["mujoco"]
    trainer, steps = PPOTrainer().start(runs, None, Engine()), []
    while trainer.steps < 400:
        trainer.advance(400)
        steps.append(trainer.steps)
        if steps.count(200) == 3 and trainer.steps == 200:
            paused = [trainer.snapshot(index) for index in range(len(runs))]
    resumed = train(runs, snapshots=paused)
    for index, expected in enumerate(whole["mujoco", "fused"]):
        assert_identical(trainer.snapshot(index), expected)
        assert_identical(resumed[index], expected)


def test_rllib_can_save_and_restore_a_pack(whole, tmp_path):
    trainer = PPOTrainer().start(PACKS["advisor"], None, Engine())
    trainer.advance(1000)
    restored = Algorithm.from_checkpoint(trainer.algorithm.save_to_path(tmp_path))
    while not restored.train()["done"]:
        pass
    assert_identical(restored.snapshot(1), whole["advisor", "fused"][1])
