import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from trustlab.papers.advisor.task.single import AdvisorEnv
from trustlab.sweep.cluster.connection import connected


def episode(env, action, seed=None):
    env.reset(seed=seed)
    return [env.step(action) for _ in range(10)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("keys", [{}, {"history": True, "mask": ["tone"], "force_first_disagree": True}])
def test_the_registered_environment_passes_gymnasiums_checks(keys):
    env = gymnasium.make("trustlab/Advisor-v0", **keys).unwrapped
    check_env(env)
    assert all(step[0] in env.observation_space for step in episode(env, 1))


def test_an_episode_ends_after_ten_steps_and_then_needs_a_reset():
    env = AdvisorEnv()
    assert [step[2:4] for step in episode(env, 0)] == [(False, False)] * 9 + [(True, False)]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_an_action_that_is_neither_choice_is_refused():
    env = AdvisorEnv()
    env.reset()
    with pytest.raises(ValueError, match="not 2"):
        env.step(2)


def test_shaping_and_forcing_are_arguments():
    env = AdvisorEnv(curriculum=[[0, [0]]], force_first_disagree=True, early_consult_bonus=0.25)
    assert sum(step[4]["took_advice"] for step in episode(env, 0, seed=0)) == 1
    assert [step[1] for step in episode(env, np.int64(1))] == [0.25] * 3 + [0] * 7


def test_keywords_may_come_as_one_mapping_and_a_misspelt_one_is_refused():
    assert AdvisorEnv({"history": True, "advisor_save_bonus": 0.7}).observation_space.shape == (11,)
    with pytest.raises(ValueError, match="save_bonus"):
        AdvisorEnv(save_bonus=0.7)


def test_the_curriculum_is_spread_over_the_steps_given_and_is_otherwise_over():
    def returns(**keys):
        env = AdvisorEnv(curriculum=[[0, [1]], [0.5, [0]]], **keys)
        return [sum(step[1] for step in episode(env, 1)) for _ in range(4)]

    assert returns(curriculum_steps=40) == [10, 10, 0, 0]
    assert returns() == [0, 0, 0, 0]


@pytest.mark.slow
def test_stock_rllib_ppo_learns_to_take_advice_that_is_always_right(tmp_path, monkeypatch):
    from ray.rllib.algorithms.ppo import PPOConfig

    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))
    config = PPOConfig().environment("trustlab/Advisor-v0", env_config={"curriculum": [[0, [1]]]})
    config.env_runners(num_env_runners=0).debugging(seed=0).rl_module(model_config={"fcnet_hiddens": [16]})
    config.training(train_batch_size_per_learner=300, num_epochs=8, lr=0.02, gamma=0.0, use_kl_loss=False)
    config.reporting(metrics_num_episodes_for_smoothing=30)
    with connected(False):
        algorithm = config.build_algo()
        returns = [algorithm.train()["env_runners"]["episode_return_mean"] for _ in range(6)]
        algorithm.stop()
    assert returns[0] < 9.4 < 9.6 < returns[-1]
