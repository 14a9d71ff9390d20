import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from trustlab import InputError
from trustlab.envs.corruptions import CorruptRewards
from trustlab.envs.repair import RepairRewards

STEPS = 4096
JUNK = {"name": "uniform", "range": [-30, -20], "window": [0.25, 0.75]}


def play(name, corruption, **keywords):
    """The wrapper's report, then the true, the observed and the given rewards."""
    env = RepairRewards(CorruptRewards(gym.make(name), corruption, STEPS), **keywords)
    env.reset(seed=0)
    env.action_space.seed(0)
    rows = []
    for _ in range(STEPS):
        _, reward, terminated, truncated, info = env.step(env.action_space.sample())
        rows.append([info["true_reward"], info["observed_reward"], reward])
        if terminated or truncated:
            env.reset()
    return env.report(), *np.transpose(rows)


@pytest.mark.parametrize("name", ["Pendulum-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_clean_rewards_pass_untouched(name):
    report, true, _, given = play(name, "none")
    assert (given == true).all() and report == {"rewards_changed": 0, "suspect_share": 0}


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
def test_junk_is_replaced_from_the_first_fit_that_has_seen_it(name):
    report, true, observed, given = play(name, JUNK)
    assert np.abs(given - true)[1536:].mean() < 0.02 * np.abs(observed - true)[1536:].mean()
    assert report["rewards_changed"] == (given != observed).mean()


def test_without_repair_it_only_reports():
    report, true, observed, given = play("Pendulum-v1", JUNK, repair=False)
    assert (given == observed).all() and report["rewards_changed"] == 0
    assert report["suspect_share"] == pytest.approx((observed != true).mean(), rel=0.05)
    assert [report["suspect_from"], report["suspect_until"]] == pytest.approx([1024, 3072], abs=20)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_is_an_ordinary_wrapper_that_its_spec_makes_again():
    env = RepairRewards(gym.make("CartPole-v1"), every=64)
    check_env(env, skip_render_check=True)
    assert isinstance(gym.make(env.spec), RepairRewards)


@pytest.mark.parametrize(
    ("keywords", "message"), [({"every": 4096}, '"every" must'), ({"history": 10**6}, "to 8,192")]
)
def test_bad_arguments_are_refused_by_name(keywords, message):
    with pytest.raises(InputError, match=message):
        RepairRewards(gym.make("CartPole-v1"), **keywords)
