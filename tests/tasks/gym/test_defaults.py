"""What a spec gets that says nothing of evaluation, pixels, masks or the scale of actions."""

import importlib
from contextlib import closing

import gymnasium
import numpy as np
import pytest

from tests.sweeps import trained
from tests.tasks.gym.test_learning import episode, loaded_policies, returns
from trustlab.plugin import evaluation_due, trainer_of
from trustlab.tasks.gym import GymTask
from trustlab.tasks.gym.batched import make_batch
from trustlab.tasks.gym.evaluation import Evaluator, final_test
from trustlab.tasks.gym.settings import GymEvaluation

CLIP = {"name": "ClipReward", "min_reward": -1, "max_reward": 1}
SMALL_REPLAY = {"minibatch": 32, "warmup": 200}
ORDERED = "OrderEnforcing"
ATARI_LIFE = "stable_baselines3.common.atari_wrappers:EpisodicLifeEnv"


def spec(env, agent, steps):
    return {"name": "plain", "env": env, "agent": agent, "train": {"steps": steps}, "seeds": 1}


def points(steps, batch):
    ends = range(batch, steps + batch, batch)
    return [after for after in ends if evaluation_due(after - batch, after, None, steps)]


@pytest.mark.parametrize(("steps", "batch"), [(2000, 1), (50_000, 4), (20_000, 2048), (10**8, 2048)])
def test_a_curve_has_enough_points_at_any_length_and_they_begin_a_longer_runs(steps, batch):
    own = points(steps, batch)
    assert 10 <= len(own) <= 120 and sum(at > steps / 2 for at in own) >= 5
    assert points(3 * steps, batch)[: len(own) - 1] == own[:-1]


@pytest.mark.parametrize(
    ("steps", "wrappers", "episodes"),
    [(100, [ORDERED], 20), (12_000, [ORDERED], 60), (100, [], 100), (10**9, [], 1000)],
)
def test_the_final_test_takes_a_twentieth_of_the_steps_within_limits(gym_run, steps, wrappers, episodes):
    run = gym_run("Pendulum-v1", steps=steps, max_episode_steps=10, wrappers=wrappers)
    played, _ = final_test(lambda x: np.zeros((len(x), 1)), run, GymEvaluation())
    assert len(set(played)) == len(played) == episodes


@pytest.mark.slow
def test_the_score_is_what_the_trained_policy_earns_in_gymnasium(tmp_path):
    sweep = trained(spec("Pendulum-v1", {"gamma": 0.9, "lr": 1e-3}, 100_000), tmp_path)
    run, snapshot = sweep.trained(sweep.arms[0], 0)
    policy, env = trainer_of(run.settings).policy(run, snapshot), gymnasium.make_vec("Pendulum-v1", 400)
    observations, earned = env.reset(seed=0)[0], np.zeros(400)
    for _ in range(200):
        observations, rewards, *_ = env.step(policy(observations))
        earned += rewards
    error = earned.std() * (1 / 100 + 1 / 400) ** 0.5
    assert earned.mean() > -400 and returns(sweep) == [pytest.approx(earned.mean(), abs=3 * error)]


@pytest.mark.parametrize(
    ("wrappers", "shaped", "true"),
    [
        ([CLIP], 12, 60),
        (["cue_tasks:OneLife", CLIP], 4, 60),
        ([ATARI_LIFE, CLIP, {"name": "FrameStackObservation", "stack_size": 2}], 4, 60),
        ([CLIP, {"name": "TimeLimit", "max_episode_steps": 6}], 6, 30),
    ],
)
def test_evaluation_gives_the_true_return_whatever_wrappers_shape_training(gym_run, wrappers, shaped, true):
    if ATARI_LIFE in wrappers:
        pytest.importorskip("stable_baselines3")
    run = gym_run("cue_tasks:Lives", wrappers=wrappers)
    scores = GymTask().evaluate(lambda x: np.zeros(len(x), int), run, GymEvaluation())
    assert scores == {"clean": {"return": true, "worst_return": true}}
    assert make_batch([run], 1).step(np.zeros((1, 1), int)).rewards.item() == 1
    with closing(Evaluator([gym_run("cue_tasks:Lives", wrappers=wrappers, true_return=False)], 1)) as wrapped:
        assert wrapped.returns(lambda x: np.zeros((1, 1), int)).item() == shaped


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "continuous", "steps"),
    [
        ({"preset": "ppo", "rollout": 512}, False, 3072),
        ({"preset": "ppo", "rollout": 512}, True, 3072),
        ({"preset": "dqn"} | SMALL_REPLAY, False, 1000),
        ({"preset": "sac"} | SMALL_REPLAY, True, 600),
        ({"preset": "td3"} | SMALL_REPLAY, True, 600),
    ],
)
def test_a_cue_in_pixels_is_learnt_under_a_mask_or_in_a_far_off_box(tmp_path, agent, continuous, steps):
    sweep = trained(spec({"id": "cue_tasks:Screen", "continuous": continuous}, agent, steps), tmp_path)
    assert returns(sweep)[0] > 9.5
    env = importlib.import_module("cue_tasks").Screen(continuous)
    for policy in loaded_policies(sweep, tmp_path):
        assert episode(env, policy, lambda env, x: np.append(x, [] if continuous else env.legal)) == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        {"preset": "ppo", "normalize_observations": False, "rollout": 32, "minibatch": 16, "epochs": 2},
        {"preset": "td3", "hidden": [8], "warmup": 32, "minibatch": 16},
    ],
)
def test_pixels_train_as_the_same_picture_from_0_to_1_would(tmp_path, agent):
    def actions(wrappers, brightest):
        env = {"id": "cue_tasks:Screen", "continuous": True, "wrappers": wrappers}
        sweep = trained(spec(env, agent, 64), tmp_path / str(brightest))
        picture = np.repeat([0.0, brightest], 54)
        return [policy(picture).item() for policy in loaded_policies(sweep, tmp_path / str(brightest))]

    assert actions([], 255) == pytest.approx(actions(["cue_tasks:Dimmed"], 1), abs=1e-4)
