import json
from dataclasses import replace

import mlflow
import numpy as np
import pytest
import torch
from ray.rllib.core.rl_module import RLModule

from tests.algorithms.ppo.packs import ADVISOR, assert_identical
from tests.sweeps import trained
from trustlab.errors import InputError
from trustlab.plugin import Engine
from trustlab.spec.load import load
from trustlab.sweep.cluster.connection import connected
from trustlab.sweep.commands.evaluate import evaluate
from trustlab.trainers.rllib import StockRLlib
from trustlab.trainers.rllib import training as stock

BRIEF = {
    "num_steps_sampled_before_learning_starts": 180,
    "train_batch_size_per_learner": 8,
    "model_config": {"fcnet_hiddens": [8]},
    "eval_every": 100,
}
SWING = {"id": "Pendulum-v1", "max_episode_steps": 20, "corruption": "phased"}


@pytest.fixture(scope="module")
def ray_started():
    with connected(False):
        yield


def run_of(env, agent, seed=0):
    env = {"id": env} if isinstance(env, str) else env
    spec = {"name": "stock", "env": env, "agent": agent, "train": {"steps": 200}, "seeds": [seed]}
    return load(spec).arms[0].runs[0]


def finish(run, until=200, snapshot=None):
    trainer = StockRLlib().start([run], snapshot and [snapshot], Engine())
    while trainer.steps < until:
        trainer.advance(until)
    trainer.close()
    return trainer.snapshot(0)


@pytest.mark.parametrize(
    ("name", "env", "low", "high"), [("DQN", "CartPole-v1", 8, 500), ("SAC", SWING, -330, 0)]
)
@pytest.mark.slow
def test_a_stock_algorithm_trains_and_without_its_checkpoint_starts_again_to_the_bit(
    ray_started, name, env, low, high
):
    run = run_of(env, {"rllib": name, **BRIEF})
    StockRLlib().check(run.settings)
    half, end = finish(run, until=100), finish(run)
    assert any((array != half.state["weights"][key]).any() for key, array in end.state["weights"].items())
    assert_identical(finish(run, snapshot=half), end)

    (_, first), (_, second) = end.curves["return"]
    clean = StockRLlib().evaluate(run, end, run.settings.env.evaluation(episodes=5))["clean"]
    assert low <= clean["worst_return"] <= clean["return"] <= high
    by_curve = StockRLlib().evaluate(run, end, run.settings.env.evaluation(score={"last": 10}))["clean"]
    assert by_curve == {"return": (first + second) / 2, "worst_return": min(first, second)}


@pytest.mark.slow
def test_copies_of_neighbouring_seeds_share_no_episode(ray_started):
    starts = []
    for seed in (42, 43):
        algorithm = stock.build(
            run_of("CartPole-v1", {"rllib": "PPO", "num_envs_per_env_runner": 3}, seed), Engine()
        )
        starts += list(algorithm.env_runner.env.reset()[0])
        algorithm.stop()
    assert len(np.unique(starts, axis=0)) == 6


@pytest.mark.slow
def test_stock_ppo_gets_the_advisor_tasks_own_evaluation(ray_started):
    agent = {"rllib": "ppo", "train_batch_size_per_learner": 200, "minibatch_size": 100, "num_epochs": 1}
    run = run_of(ADVISOR, agent)
    metrics = StockRLlib().evaluate(run, finish(run), run.settings.env.evaluation(episodes=20))
    assert 0.5 < metrics["r=0.8"]["step_accuracy"] < 1


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"rllib": "TD3"}, "no algorithm .TD3.; choose from .*SAC"),
        ({"rllib": "SAC", "actor_lrr": 1}, 'did you mean "agent.actor_lr"'),
        ({"rllib": "SAC", "model_config": {"fcnet_hidens": [8]}}, '"agent.model_config.fcnet_hiddens"'),
        ({"rllib": "SAC", "replay_buffer_config": {"capacty": 9}}, '"agent.replay_buffer_config.capacity"'),
        ({"rllib": "PPO", "observation_filter": "MeanStdFilter"}, "would ignore"),
        ({"rllib": "PPO", "num_env_runners": 4}, "trustlab decides it"),
        ({"rllib": "PPO", "gamma": "high"}, "takes no text"),
        ({"rllib": "SAC", "lr": 0.1}, "RLlib refuses.*actor_lr"),
        ({"rllib": "bc"}, "learns from recorded data"),
        ({"rllib": "DQN"}, "DQN needs discrete actions"),
    ],
)
def test_what_rllib_would_ignore_or_fail_on_is_refused_before_training(agent, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        StockRLlib().check(run_of("Pendulum-v1", agent).settings)


@pytest.mark.parametrize(("name", "env"), [("DQN", "CartPole-v1"), ("SAC", SWING)])
@pytest.mark.slow
def test_it_goes_on_from_rllibs_checkpoint_with_its_replay_and_says_that_this_is_inexact(
    ray_started, tmp_path, name, env
):
    run = replace(
        run_of(env, {"rllib": name, **BRIEF, "num_steps_sampled_before_learning_starts": 80}), folder=tmp_path
    )
    half = finish(run, until=100)
    half.curves["return"][0] = (100, 12345.0)  # Only a run that goes on from here keeps this.
    training = StockRLlib().start([run], [half], Engine())
    assert training._algorithm.local_replay_buffer.get_num_timesteps() == 100
    assert all((array == half.state["weights"][key]).all() for key, array in training._weights().items())
    training.advance(200)
    end = training.snapshot(0)
    assert training._algorithm.local_replay_buffer.get_num_timesteps() == end.steps == 200
    training.close()
    assert [step for step, _ in end.curves["return"]] == [100, 200] and end.curves["return"][0][1] == 12345
    assert "not equal" in end.notes[0] and not list(tmp_path.iterdir())


OWN = """
import pathlib
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner

def mark(name):
    pathlib.Path(__file__).with_name(name).touch()

class MyPPO(PPO):
    def training_step(self):
        mark("algorithm")
        return super().training_step()

class MyConfig(PPOConfig):
    def training(self, *, flavour=None, **keys):
        if flavour:
            mark(flavour)
        return super().training(**keys)

class MyLearner(PPOTorchLearner):
    def compute_loss_for_module(self, **keys):
        mark("learner")
        return super().compute_loss_for_module(**keys)
"""
SHORT = {"train_batch_size_per_learner": 100, "minibatch_size": 50, "num_epochs": 1, "eval_every": 100}


@pytest.mark.slow
def test_the_users_own_classes_train_and_their_policies_are_served(ray_started, tmp_path):
    (tmp_path / "own_rllib.py").write_text(OWN)
    arms = {
        "algorithm": {"agent.rllib": "own_rllib:MyPPO"},
        "config": {"agent.rllib": "own_rllib:MyConfig", "agent.flavour": "config"},
        "learner": {"agent.rllib": "PPO", "agent.learner_class": "own_rllib:MyLearner"},
    }
    spec = {"env": "CartPole-v1", "agent": SHORT, "train": {"steps": 200}, "seeds": 1, "arms": arms}
    (tmp_path / "own.yaml").write_text(json.dumps(spec))
    sweep = trained(tmp_path / "own.yaml", tmp_path / "runs")
    assert sweep.counts["done"] == 3
    for arm in sweep.arms:
        assert "own_rllib.py" in sweep.record(arm.runs[0]).reads
        assert any((sweep.path / "runs" / arm.runs[0].id).rglob(arm.name))

    assert evaluate(sweep, ["eval.variants={short: {max_episode_steps: 5}}"]) == ["final,short"]
    run, snapshot = sweep.trained(sweep.arms[0], 0)
    observations = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    served = mlflow.pyfunc.load_model(str(sweep.path / "runs" / run.id)).predict(observations)
    module = RLModule.from_checkpoint(StockRLlib().export(run, snapshot, tmp_path / "exported"))
    logits = module.forward_inference({"obs": torch.tensor(observations)})["action_dist_inputs"]
    assert served.tolist() == logits.argmax(1).tolist() and len(set(served)) == 2


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"rllib": "json:JSONDecoder"}, "must be an RLlib Algorithm"),
        ({"rllib": "trustlab.rllib:AdaptiveConfig"}, "use a preset"),
        ({"rllib": "PPO", "learner_class": "json:JSONDecoder"}, "subclass of RLlib's Learner"),
        ({"rllib": "PPO", "learner_class": "nowhere:Mine"}, "can't be imported"),
    ],
)
def test_a_class_that_cannot_serve_is_refused_before_training(agent, message):
    with pytest.raises(InputError, match=message):
        StockRLlib().check(run_of("CartPole-v1", agent).settings)
