"""A run depends on its settings and seed alone, and is stored, resumed and loaded whole."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from ray.rllib.algorithms import Algorithm
from ray.rllib.core.rl_module import RLModule

from tests.algorithms.offpolicy.packs import (
    CARTPOLE,
    PATHS,
    PENDULUM,
    SMALL,
    advance,
    in_folders,
    make_run,
    policy_of,
    start,
    train,
)
from tests.algorithms.ppo.packs import assert_identical
from tests.sweeps import stored, trained
from trustlab import InputError
from trustlab.errors import Notice
from trustlab.plugin import trainer_of
from trustlab.rllib import DQNConfig, SACConfig, TD3Config
from trustlab.sweep.model import _load_pyfunc
from trustlab.sweep.worker.pack import train_here

PACKS = {
    "sac": [
        make_run("sac", PENDULUM, 60, seed, buffer=30, **agent)
        for seed, agent in enumerate([{}, {"lr": 1e-2, "gamma": 0.5}, {"tau": 0.3, "initial_alpha": 0.1}])
    ],
    "td3": [
        make_run("td3", PENDULUM, 90, seed, num_envs=3, updates=2, n_step=3, action_noise=noise)
        for seed, noise in enumerate([0.1, 0.5])
    ],
    "dqn": [
        make_run(
            "dqn", CARTPOLE, 150, seed, update_every=3, target_every=20, double_q=True, final_epsilon=end
        )
        for seed, end in enumerate([0.1, 0.5, 0.0])
    ],
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", PACKS)
def test_a_run_is_the_same_alone_in_a_pack_and_after_a_kill(kind, path, tmp_path):
    runs, steps = in_folders(PACKS[kind], tmp_path), PACKS[kind][0].settings.train.steps
    whole = train(PACKS[kind], path)
    assert not any(each.diverged or each.notes for each in whole)
    assert_identical(train(PACKS[kind][-1:], path)[0], whole[-1])
    killed = start(runs, path)
    *_, kept, _ = [advance(killed, until) for until in (10, steps // 2, steps * 7 // 10, steps * 9 // 10)]
    for resumed, expected in zip(train(runs[::-1], path, snapshots=kept[::-1])[::-1], whole, strict=True):
        assert_identical(resumed, expected)


def test_runs_share_a_pack_if_they_differ_only_in_real_numbers():
    def shape(**agent):
        return make_run("sac", PENDULUM, 60, **agent).settings.shape()

    assert shape() == shape(lr=1, gamma=0.5, tau=0.1, initial_alpha=0) != shape(minibatch=9)


@pytest.mark.parametrize("kind", PACKS)
def test_a_run_that_diverges_leaves_the_others_alone_even_after_resuming(kind, tmp_path):
    sound = PACKS[kind][0]
    agent, steps = (
        sound.settings.agent.model_dump(exclude={"kind"}) | {"lr": 1e30},
        sound.settings.train.steps,
    )
    runs = in_folders([make_run(kind, sound.settings.env.model_dump(), steps, 5, **agent), sound], tmp_path)
    training = start(runs)
    advance(training, 10)
    broken, other = train(runs, snapshots=advance(training, steps * 3 // 4))
    assert broken.diverged and "stopped being finite" in broken.notes[0]
    assert not (runs[0].folder / "_replay").exists()
    assert_identical(other, train([sound])[0])


def test_a_run_whose_replay_is_lost_trains_again_to_the_same_end(tmp_path):
    runs = in_folders(PACKS["dqn"][:1], tmp_path)
    half = train(runs, until=75)
    next(tmp_path.rglob("*.npz")).unlink()
    (again,) = train(runs, snapshots=half)
    assert "Trained again from its start" in again.notes[0]
    np.testing.assert_equal(again.state, train(PACKS["dqn"][:1])[0].state)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.slow
def test_a_finished_runs_replay_is_dropped_unless_the_spec_keeps_it(keep, tmp_path, monkeypatch):
    monkeypatch.setenv("TRUSTLAB_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr("trustlab.rllib.training_loop.SECONDS_AN_ADVANCE", 0)
    agent = SMALL | {"preset": "dqn", "keep_buffer": keep}
    sweep = trained(
        {"name": "kept", "env": CARTPOLE, "agent": agent, "train": {"steps": 60}, "seeds": 1}, tmp_path
    )
    assert sweep.counts["done"] == 1
    assert sum(len(np.load(path)["rows"]) for path in tmp_path.rglob("_replay/*")) == 60 * keep


def test_the_memory_that_a_run_declares_covers_its_replay():
    run = make_run("sac", {"id": "HalfCheetah-v4"}, 10**6, buffer=500_000)
    declared, replay = trainer_of(run.settings).bytes_a_run(run), start([run]).algorithm.runner.replay
    held = replay._rows.nbytes + replay._observations.nbytes
    assert held == 500_001 * 4 * (17 + 6 + 2) < declared < 1.25 * held


@pytest.mark.parametrize(
    ("kind", "env", "message"),
    [
        ("sac", "CartPole-v1", r"sac takes continuous actions, and CartPole-v1 has Discrete\(2\): use dqn"),
        ("dqn", "Pendulum-v1", "dqn takes one choice, and Pendulum-v1 has Box.*: use sac"),
    ],
)
def test_actions_that_an_algorithm_cant_take_are_refused_before_training(kind, env, message):
    settings = make_run(kind, {"id": env}, 100).settings
    with pytest.raises(InputError, match=message):
        trainer_of(settings).check(settings)


def test_a_warm_up_as_long_as_training_is_pointed_out():
    settings = make_run("sac", PENDULUM, 20).settings
    with pytest.warns(Notice, match="learns nothing in 20 steps"):
        trainer_of(settings).check(settings)


CONFIGS = {"sac": (SACConfig, PENDULUM), "td3": (TD3Config, PENDULUM), "dqn": (DQNConfig, CARTPOLE)}


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.slow
def test_an_rllib_algorithm_resumes_to_the_policy_that_a_sweep_stores_as_a_model(kind, tmp_path):
    (make, env), agent = CONFIGS[kind], SMALL | {"preset": kind, "buffer": 30}
    sweep = stored({"name": "same", "env": env, "agent": agent, "train": {"steps": 80}, "seeds": 2}, tmp_path)
    assert not train_here(sweep)
    config = make().environment(env["id"], env_config={"max_episode_steps": env["max_episode_steps"]})
    config.training(steps=80, hidden=SMALL["hidden"], train_batch_size_per_learner=8)
    config.training(num_steps_sampled_before_learning_starts=20, replay_buffer_config={"capacity": 30})
    algo = config.debugging(seed=1).reporting(min_sample_timesteps_per_iteration=40).build_algo()
    result = algo.train()
    assert (
        result["env_runners"]["num_episodes"] > 1 and result["learners"]["default_policy"]["critic_loss"] > 0
    )
    assert np.isfinite(algo.evaluate()["return"])
    algo = Algorithm.from_checkpoint(algo.save_to_path(tmp_path / "saved"))
    assert algo.train()["done"]

    run = sweep.arms[0].runs[1]
    np.testing.assert_equal(algo.snapshot(0).state["learner"], sweep.runs.snapshot(run.id).state["learner"])
    other = config.debugging(seed=7).build_algo()
    other.set_weights(algo.get_weights())
    saved = RLModule.from_checkpoint(
        f"{algo.save_to_path(tmp_path / 'end')}/learner_group/learner/rl_module/default_policy"
    )
    observations = np.random.default_rng(0).normal(size=(50, algo.runner.spaces.width)) * 3
    expected = _load_pyfunc(str(tmp_path / "same/runs" / run.id)).predict(observations)
    for module in (other.get_module(), saved):
        actions = module.forward_inference({"obs": torch.tensor(observations)})["actions"]
        np.testing.assert_array_equal(actions, expected)


LOAD = """
import sys, numpy as np, torch
sys.modules["trustlab"] = None
from ray.rllib.core.rl_module import RLModule
for folder in sys.argv[1:]:
    seen = np.load(folder + ".npz")
    for n in (1, 40):
        batch = {"obs": torch.tensor(seen["observations"][:n])}
        actions = RLModule.from_checkpoint(folder).forward_inference(batch)["actions"]
        np.testing.assert_allclose(actions, seen["actions"][:n], atol=1e-6)
"""


@pytest.mark.slow
def test_exported_policies_act_alike_where_trustlab_is_not_installed(tmp_path):
    for kind, (run, *_) in PACKS.items():
        (snapshot,) = train([run])
        trainer_of(run.settings).export(run, snapshot, tmp_path / kind)
        observations = np.random.default_rng(0).normal(size=(40, 4 if kind == "dqn" else 3)) * 3
        np.savez(tmp_path / kind, observations=observations, actions=policy_of(run, snapshot)(observations))
    command = [sys.executable, "-c", LOAD, *(tmp_path / kind for kind in PACKS)]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ)
