import numpy as np
import pytest

from tests.trainers.ppo.packs import ADVISOR, assert_identical
from trustlab.errors import InputError
from trustlab.plugin import Engine
from trustlab.spec.load import load
from trustlab.sweep.cluster import connected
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
def test_a_stock_algorithm_trains_and_resumes_to_the_bit(ray_started, name, env, low, high):
    run = run_of(env, {"rllib": name, **BRIEF})
    StockRLlib().check(run.settings)
    half, end = finish(run, until=100), finish(run)
    assert any((array != half.state["weights"][key]).any() for key, array in end.state["weights"].items())
    assert_identical(finish(run, snapshot=half), end)

    (_, first), (_, second) = end.curves["return"]
    clean = StockRLlib().evaluate(run, end, run.settings.env.evaluation())["clean"]
    assert clean == {"return": (first + second) / 2, "worst_return": min(first, second)}
    assert low <= clean["worst_return"] <= clean["return"] <= high


def test_copies_of_neighbouring_seeds_share_no_episode(ray_started):
    starts = []
    for seed in (42, 43):
        algorithm = stock._build(
            run_of("CartPole-v1", {"rllib": "PPO", "num_envs_per_env_runner": 3}, seed), Engine()
        )
        starts += list(algorithm.env_runner.env.reset()[0])
        algorithm.stop()
    assert len(np.unique(starts, axis=0)) == 6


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
