import random
import warnings
from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from trustlab.tasks.gym.batched import make_batch
from trustlab.tasks.gym.environment.factory import make_env
from trustlab.tasks.gym.seeds import episode_seed
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping import direct, replayed, simulator_for
from trustlab.tasks.gym.stepping.push import PushCopies

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")
needs_metaworld = pytest.mark.skipif(not find_spec("metaworld"), reason="needs the extra `metaworld`")
PUSH = {"id": "Meta-World/MT1", "env_name": "push-v3"}
UNUSUAL = {"ctrl_cost_weight": 0.3, "forward_reward_weight": 2.5, "reset_noise_scale": 0.01}
UNUSUAL_FALLS = UNUSUAL | {
    "healthy_reward": 0.7,
    "healthy_z_range": [1.1, 2],
    "healthy_angle_range": [-0.1, 2],
}


@pytest.mark.parametrize(
    ("id", "keywords"),
    [
        *((id, {}) for id, robot in sorted(direct.TASKS.items()) if robot.planar),
        ("HalfCheetah-v5", UNUSUAL | {"frame_skip": 3, "exclude_current_positions_from_observation": False}),
        ("Walker2d-v4", UNUSUAL_FALLS | {"terminate_when_unhealthy": False}),
        ("Walker2d-v5", UNUSUAL_FALLS | {"terminate_when_unhealthy": False}),
        ("Hopper-v4", UNUSUAL_FALLS | {"max_episode_steps": 20}),
        ("Hopper-v5", {"healthy_state_range": [-3, 3]}),
    ],
)
def test_direct_loop_equals_gymnasium_step_for_step(gym_run, play, id, keywords):
    """Without keywords, it goes past the task's own time limit."""
    keywords, length = ({"max_episode_steps": 150} | keywords, 320) if keywords else ({}, 1020)
    run = gym_run(id, seed=3, **keywords)
    assert direct.DirectCopies.applies(run.settings.env)
    steps = play(make_batch([run], 2), length)
    env, episodes = gymnasium.make(id, **keywords), 0
    env.reset(seed=episode_seed(3, "environment", 1, episodes))
    for at in range(length):
        step = type(steps)(*(part[at, 0, 1] for part in steps))
        observation, *outcome, _ = env.step(step.actions.clip(-1, 1))
        assert [step.rewards, step.terminated, step.truncated] == outcome
        assert step.successors.tolist() == observation.tolist()
        if step.terminated or step.truncated:
            episodes += 1
            observation, _ = env.reset(seed=episode_seed(3, "environment", 1, episodes))
        assert step.observations.tolist() == observation.tolist()
    assert episodes


@needs_metaworld
@pytest.mark.slow
def test_direct_push_equals_metaworld_from_flailing_to_reaching_the_goal():
    from metaworld.policies import SawyerPushV3Policy

    task, expert, rng = GymSettings(**PUSH), SawyerPushV3Policy(), np.random.default_rng(0)
    ours, env, rewards = simulator_for(task)(task, 2), make_env(task), []
    assert isinstance(ours, PushCopies)
    for seed, noise in enumerate([0.3, 2]):
        ours.reset(0, 99)
        observation, _ = env.reset(seed=seed)
        assert_array_equal(ours.reset(1, seed), observation)
        for _ in range(500):
            with warnings.catch_warnings(action="ignore"):
                action = (expert.get_action(observation.copy()) + rng.normal(0, noise, 4)).astype("f")
            successor, reward, *ends = (part[1] for part in ours.step(np.stack([-action, action])))
            observation, paid, *ended, _ = env.step(action.clip(-1, 1))
            assert_array_equal(successor[:3], observation[:3])
            assert_allclose(successor, observation, rtol=0, atol=1e-12)
            assert (reward, ends) == (pytest.approx(paid, rel=1e-6), ended)
            rewards.append(reward)
        assert ends == [False, True]
    assert np.histogram(rewards, [0, 1, 9.99, 11])[0].all()


@pytest.mark.parametrize(
    "task",
    [
        {"id": "Walker2d-v4", "corruption": "phased"},
        {"id": "HalfCheetah-v4", "corruption": "state", "max_episode_steps": 50},
        {"id": "Hopper-v5", "wrappers": [{"name": "FrameStackObservation", "stack_size": 2}]},
        {"id": "Ant-v5", "max_episode_steps": 30},
        {"id": "Humanoid-v5"},
        {"id": "Reacher-v5"},
        {"id": "CartPole-v1", "corruption": "own_tasks:shifted"},
        {"id": "Pendulum-v1", "corruption": "gaussian"},
        {"id": "FrozenLake-v1"},
        {"id": "own_tasks:Corridor", "wrappers": [{"name": "own_tasks:Scaled", "factor": 2}]},
        {"id": "own_tasks:Careless"},
        {"id": "own_tasks:Reseeding"},
        pytest.param(PUSH, marks=needs_metaworld),
        pytest.param(PUSH | {"max_episode_steps": 40}, marks=needs_metaworld),
    ],
    ids=lambda task: task["id"],
)
def test_run_resumed_alone_equals_run_in_a_pack(gym_run, play, task):
    runs = [gym_run(**task, seed=seed, steps=240) for seed in (4, 5)]
    pack, alone = make_batch(runs, 2), make_batch(runs[1:], 2)
    play(pack, 65)
    state, observations = pack.get_state(1), pack.observe()[1].copy()
    together = play(pack, 40, seed=1)
    assert alone.set_state(0, state)
    assert_array_equal(alone.observe()[0], observations)
    assert_equal([part[:, 0] for part in play(alone, 40, seed=1)], [part[:, 1] for part in together])


def test_environment_that_remembers_earlier_episodes_says_that_it_restarted(gym_run, play):
    old, new = (make_batch([gym_run("own_tasks:Counting")], 1) for _ in range(2))
    play(old, 63)
    assert old.observe().tolist() != [[[0, 1, 0]]]
    assert not new.set_state(0, old.get_state(0))
    assert new.observe().tolist() == [[[0, 1, 0]]]


def test_endless_episode_keeps_a_bounded_state_and_restarts(gym_run, play, monkeypatch):
    monkeypatch.setattr(replayed, "LONGEST_REPLAY", 10)
    batch = make_batch([gym_run("own_tasks:Corridor", length=-1)], 1)
    play(batch, 10)
    assert batch.set_state(0, batch.get_state(0))
    play(batch, 1)
    assert not batch.set_state(0, batch.get_state(0))


@pytest.mark.parametrize("id", ["HalfCheetah-v4", "CartPole-v1", "own_tasks:Careless"])
def test_no_two_seeds_or_copies_start_alike(gym_run, id):
    starts = make_batch([gym_run(id, seed) for seed in (0, 1, 42, 43)], 4).observe()
    assert len(np.unique(starts.reshape(16, -1), axis=0)) == 16


def test_careless_environment_is_one_task_and_leaves_the_global_generators_alone(gym_run, play):
    before = random.getstate(), np.random.get_state()
    steps = play(make_batch([gym_run("own_tasks:Careless", seed) for seed in (0, 1)], 2), 5)
    assert len(np.unique(steps.observations[..., 2])) == 1
    assert_equal((random.getstate(), np.random.get_state()), before)


def test_own_class_gets_its_keywords_wrappers_and_actions(gym_run):
    batch = make_batch(
        [gym_run("own_tasks:Corridor", length=2, wrappers=[{"name": "own_tasks:Scaled", "factor": 3}])], 1
    )
    assert batch.action_space == gymnasium.spaces.Discrete(2)
    assert batch.observation_space.shape == (3,)
    batch.step(np.array([[1]]))
    step = batch.step(np.array([[1]]))
    assert step.successors.tolist() == [[[2, 0, 1]]]
    assert step.observations.tolist() == [[[0, 1, 0]]]
    assert (step.rewards.item(), step.terminated.item(), step.truncated.item()) == (3, True, False)


def test_box_actions_are_clipped_and_reshaped(gym_run):
    step = make_batch([gym_run("own_tasks:Careless")], 2).step(np.array([[[0, 0, 0, 9], [0, 0, 0, 0.5]]]))
    assert step.rewards.tolist() == [[1, 0.5]]
    assert step.actions[0, 0, 3] == 9


def test_non_finite_reward_breaks_its_run_alone(gym_run):
    batch = make_batch([gym_run("own_tasks:Careless", seed) for seed in (0, 1)], 1)
    step = batch.step(np.array([[[-1.0, 0, 0, 1]], [[0, 0, 0, 1]]]))
    assert batch.broken.tolist() == [True, False]
    assert step.rewards.tolist() == [[0], [1]]


@pytest.mark.parametrize("wrappers", [[], ["ClipAction"]], ids=["direct", "wrapped"])
def test_unstable_simulations_harm_no_other_and_write_no_log(gym_run, play, tmp_path, monkeypatch, wrappers):
    monkeypatch.chdir(tmp_path)
    runs = [gym_run("HalfCheetah-v5", seed, wrappers=wrappers) for seed in (0, 1, 2)]
    pack = make_batch(runs, 1)
    for copy in (0, 1):
        if wrappers:
            pack._simulator._episodes[copy].env.unwrapped.data.qvel[:] = 1e30
        else:
            pack._simulator._states[copy, 9:18] = 1e30
    steps = play(pack, 5)
    assert pack.broken.tolist() == [True, True, False]
    assert all(np.isfinite(part).all() for part in steps)
    assert_equal([part[:, 2] for part in steps], [part[:, 0] for part in play(make_batch(runs[2:], 1), 5)])
    assert not list(tmp_path.iterdir())


def test_rare_bonus_is_a_true_reward_for_the_run_that_has_it(gym_run, play):
    bonus = {"feature": 8, "above": 0.5, "reward": 50}
    steps = play(make_batch([gym_run("HalfCheetah-v4"), gym_run("HalfCheetah-v4", rare_bonus=bonus)], 1), 100)
    earned = steps.successors[:, 1, 0, 8] > 0.5
    assert 0 < earned.sum() < 100
    assert_array_equal(steps.true_rewards[:, 1, 0], steps.true_rewards[:, 0, 0] + 50 * earned)
    assert_array_equal(steps.rewards, steps.true_rewards)
    assert not steps.corrupted.any()


@needs_metaworld
def test_push_equals_metaworlds_own_and_its_goal_follows_the_seed():
    ours = make_env(GymSettings(**PUSH))
    theirs = gymnasium.make(PUSH["id"], env_name="push-v3", seed=0, disable_env_checker=True)
    goals = set()
    for seed in (1, 2):
        theirs.unwrapped.np_random = np.random.default_rng(seed)
        assert_array_equal(start := ours.reset(seed=seed)[0], theirs.reset()[0])
        goals.add(tuple(start[-3:]))
        for action in np.random.default_rng(0).uniform(-1, 1, (20, 4)):
            assert_equal(ours.step(action)[:4], theirs.step(action)[:4])
    assert len(goals) == 2
