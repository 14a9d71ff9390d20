import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from trustlab.tasks.gym import evaluation
from trustlab.tasks.gym.batched import make_batch
from trustlab.tasks.gym.evaluation import Evaluator
from trustlab.tasks.gym.seeds import episode_seed


def hop(observations):
    return np.tanh(3 * observations[..., 2:5] - observations[..., 7:10]).astype("f")


@pytest.mark.parametrize("wrappers", [[], ["ClipAction"]], ids=["direct", "wrapped"])
def test_returns_are_gymnasiums_whatever_the_corruption(gym_run, wrappers):
    runs = [gym_run("Hopper-v5", seed, corruption="inverted", wrappers=wrappers) for seed in (0, 1)]
    returns = Evaluator(runs, 3).returns(hop, index=2)
    env = gymnasium.make("Hopper-v5")
    for seed, episode in np.ndindex(2, 3):
        observation, _ = env.reset(seed=episode_seed(seed, "evaluation", 2, episode))
        total, terminated, truncated = 0, False, False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = env.step(hop(observation))
            total += reward
        assert returns[seed, episode] == total


def test_evaluation_remembers_nothing_and_shares_no_start_with_training(gym_run):
    runs = [gym_run("Hopper-v4", max_episode_steps=1)]
    evaluator, seen = Evaluator(runs, 2), []

    def watch(observations):
        seen.extend(map(tuple, observations[0]))
        return hop(observations)

    first = evaluator.returns(watch, 0)
    evaluator.returns(watch, 1)
    assert_array_equal(evaluator.returns(hop, 0), first)
    assert len({*seen, *map(tuple, make_batch(runs, 2).observe()[0])}) == 6


def test_episode_without_a_time_limit_is_cut_off(gym_run, monkeypatch):
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 30)

    def stay_or_walk(observations):
        return np.array([[0], [1]])

    for keys, longest in (({}, 30), ({"max_episode_steps": 40}, 40)):
        runs = [gym_run("own_tasks:Corridor", seed, **keys) for seed in (0, 1)]
        assert Evaluator(runs, 1).returns(stay_or_walk).tolist() == [[longest], [5]]


def test_non_finite_policy_spoils_its_own_return_alone(gym_run):
    runs = [gym_run("Hopper-v4", seed) for seed in (0, 1)]
    returns = Evaluator(runs, 2).returns(lambda observations: hop(observations) * [[[np.nan]], [[1]]])
    assert np.isnan(returns[0]).all()
    assert_array_equal(returns[1:], Evaluator(runs[1:], 2).returns(hop))


def test_rare_bonus_counts_in_evaluation(gym_run):
    run = gym_run("own_tasks:Corridor", rare_bonus={"feature": 0, "above": 3.5, "reward": 10})
    assert Evaluator([run], 1).returns(lambda observations: np.array([[1]])).item() == 5 + 2 * 10


def test_a_bonus_that_is_alone_is_all_that_the_task_pays(gym_run, play):
    run = gym_run("own_tasks:Corridor", rare_bonus={"feature": 0, "above": 3.5, "reward": 10, "alone": True})
    assert Evaluator([run], 1).returns(lambda observations: np.array([[1]])).item() == 2 * 10
    steps = play(make_batch([run], 1), 200)
    assert steps.rewards.any() and (steps.rewards == 10 * (steps.successors[..., 0] > 3.5)).all()
