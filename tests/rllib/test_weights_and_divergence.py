import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import ray

from tests.algorithms.ppo.packs import ADVISOR, PATHS, assert_identical, make_run, start, train, vector
from trustlab.algorithms.schedules import ScheduledValues
from trustlab.engine.fused import layout_of
from trustlab.plugin import Engine
from trustlab.plugin.settings import Evaluation
from trustlab.trainers.packed import PPOTrainer

SMALL = {"rollout": 32, "epochs": 2, "minibatch": 16, "eval_every": 32}
SHORT = {"id": "HalfCheetah-v4", "max_episode_steps": 10}


@pytest.mark.parametrize("path", PATHS)
def test_weights_of_one_reproduce_ppo_to_the_bit(path):
    trust = {"monitor": "none", "estimator": "always", "losses": "both"}
    (plain,), (weighted,) = (
        train([make_run(SHORT, 96, **SMALL, trust=each)], path) for each in (None, trust)
    )
    np.testing.assert_equal(weighted.state["policy"], plain.state["policy"])
    assert {value for _, value in weighted.curves["trust"]} == {1}


@pytest.mark.parametrize("path", PATHS)
def test_a_weight_of_zero_silences_a_sample_in_the_policy_loss_alone(path):
    run, rng = make_run("CartPole-v1", 32, **SMALL, max_grad_norm=1e9), np.random.default_rng(0)
    inputs, rewards, ones = (
        rng.normal(size=(1, 32, 1, 4)).astype("f"),
        rng.normal(size=(1, 32, 1)),
        np.ones((1, 32, 1)),
    )
    actions, silenced = rng.integers(2, size=(1, 32, 1)), np.arange(32)[None, :, None] == 5

    def learned(actions, weights):
        training = start([run], path)
        algorithm = training.algorithm
        algorithm.runner.sample(num_timesteps=32)
        if path == "fused":  # So that the given actions count as forced, and are priced.
            algorithm.agents._sampler.actions[:] = -1
        rollout = {"observations": inputs, "successors": inputs, "actions": actions, "rewards": rewards}
        rollout |= {
            "terminated": ones > 0,
            "truncated": ones < 0,
            "policy_weights": weights,
            "value_weights": ones,
        }
        list(algorithm.agents.learn(rollout, ScheduledValues([run.settings.agent]), 0, {}))
        layout, found = layout_of(algorithm.runner.spaces, run.settings.agent), vector(training.snapshot(0))
        return found[layout.actor.span].tolist(), found[layout.critic.span].tolist()

    actor, critic = learned(actions, ones * ~silenced)
    assert learned(actions ^ silenced, ones * ~silenced)[0] == actor
    heeding_actor, heeding_critic = learned(actions, ones)
    assert heeding_actor != actor
    assert heeding_critic == critic


def test_corruption_auroc_needs_both_corruption_and_a_trust_loop():
    corrupt = SHORT | {"corruption": "phased"}
    runs = [make_run(corrupt, 96, 0, "oracle-ppo", **SMALL), make_run(corrupt, 96, **SMALL)]
    runs.append(make_run(SHORT, 96, 0, "oracle-ppo", **SMALL))
    scores = [
        PPOTrainer().evaluate(run, end, Evaluation()) for run, end in zip(runs, train(runs), strict=True)
    ]
    assert [score["clean"].get("corruption_auroc") for score in scores] == [1, None, None]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "env", [SHORT, "CartPole-v1", ADVISOR, {"id": "Probe-v0", "pays": "one", "continuous": True}]
)
def test_a_diverged_run_is_marked_frozen_and_harmless(path, env):
    sound = make_run(env, 160, 1, **SMALL)
    wild = make_run(env, 160, 2, "sd-ppo", **SMALL, lr=1e30)
    early = train([wild, sound], path, until=64)
    broken, neighbour = train([wild, sound], path)

    assert broken.diverged and early[0].diverged and broken.steps == 160
    assert "stopped being finite" in broken.notes[0]
    np.testing.assert_equal(broken.state, early[0].state)
    assert np.isfinite(vector(broken)).all()
    assert PPOTrainer().evaluate(wild, broken, wild.settings.env.evaluation())
    assert not neighbour.diverged
    assert_identical(neighbour, train([sound], path)[0])
    assert_identical(broken, train([wild], path)[0])
    for resumed, expected in zip(
        train([wild, sound], path, snapshots=early), (broken, neighbour), strict=True
    ):
        assert_identical(resumed, expected)


def test_a_run_never_evaluated_has_no_return():
    run = make_run("CartPole-v1", 64, **SMALL)
    snapshot = PPOTrainer().start([run], None, Engine()).snapshot(0)
    assert math.isnan(PPOTrainer().evaluate(run, snapshot, Evaluation())["clean"]["return"])


def test_training_rounds_up_to_whole_rollouts_and_stops_there():
    trainer = PPOTrainer().start([make_run("CartPole-v1", 40, **SMALL)], None, Engine())
    for _ in range(20):
        trainer.advance(10**6)
    assert trainer.steps == 64


def test_training_here_starts_no_ray_and_makes_no_folder():
    running = ray.is_initialized()
    trainer = PPOTrainer().start([make_run("CartPole-v1", 32, **SMALL)], None, Engine())
    trainer.advance(32)
    assert ray.is_initialized() == running
    assert trainer.algorithm._logdir is None


@pytest.mark.slow
def test_evaluating_a_stored_run_imports_neither_ray_nor_torch():
    run = make_run(ADVISOR, 160, 0, "adaptive")
    code = (
        "import pickle, sys; from trustlab.trainers.packed import PPOTrainer;"
        "run, snapshot = pickle.load(sys.stdin.buffer);"
        "scores = PPOTrainer().evaluate(run, snapshot, run.settings.env.evaluation());"
        "assert scores['r=0.8']['composite'] > 0;"
        "assert not {'ray', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps((run, train([run])[0])), check=True)
