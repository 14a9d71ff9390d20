import importlib
import re
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from tests.algorithms.ppo.packs import make_run
from tests.sweeps import trained
from tests.tasks.gym.test_learning import returns, spec
from trustlab.errors import InputError, Notice
from trustlab.plugin.defaults import Defaults
from trustlab.tasks.gym import GymTask
from trustlab.tasks.gym.batched import make_batch
from trustlab.tasks.gym.check import check
from trustlab.tasks.gym.evaluation import Evaluator, final_test
from trustlab.tasks.gym.settings import GymEvaluation, GymSettings
from trustlab.tasks.gym.stepping import simulator_for, vector
from trustlab.tasks.gym.stepping.classic import ClassicCopies
from trustlab.tasks.gym.stepping.replayed import ReplayedCopies
from trustlab.tasks.gym.stepping.vector import VectorCopies
from trustlab.trainers.packed import PPOTrainer

MODES = ["NEXT_STEP", "SAME_STEP", "DISABLED"]
WALKS, LOOPED = {"id": "vector_tasks:Walks"}, {"id": "vector_tasks:looped"}
POLES, POOL = {"id": "CartPole-v1", "vector_entry_point": True}, {"id": "envpool:CartPole-v1"}
BATCHED = [
    *(WALKS | {"mode": mode, "takes_mask": True} for mode in MODES),
    *(WALKS | {"mode": mode, "takes_mask": True, "max_episode_steps": 3} for mode in MODES),
    *(LOOPED | {"mode": mode} for mode in MODES),
    *(LOOPED | {"mode": mode, "masked": True} for mode in MODES),
    *(WALKS | {"mode": mode, "quirk": "mask"} for mode in MODES[:2]),
    WALKS,
    WALKS | {"mode": "SAME_STEP"},
    LOOPED | {"shared_memory": True},
    {"id": "vector_tasks:OnlyVector-v0"},
    {"id": "vector_tasks:Both-v0"},
]
SINGLY = [
    WALKS | {"mode": "DISABLED"},
    WALKS | {"quirk": "list"},
    WALKS | {"max_episode_steps": 3},
    WALKS | {"mode": "SAME_STEP", "wrappers": ["OrderEnforcing"]},
]


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr(vector, "STEPS", 30)


def needs(task):
    if "pool" in task["id"]:
        pytest.importorskip("envpool")


def steps_of(batch, calls, seed=0):
    """What each step began from, and the step. Every run draws the same random legal actions."""
    for call in range(calls):
        before = batch.observe().copy()
        actions = np.stack([batch.spaces.random(np.random.default_rng([seed, call]), own) for own in before])
        yield before, type(step := batch.step(actions))(*map(np.copy, step))


@pytest.mark.parametrize("task", BATCHED + SINGLY, ids=str)
def test_every_step_is_the_plain_environments(gym_run, task):
    tasks, limit = importlib.import_module("vector_tasks"), task.get("max_episode_steps", 9)
    plain = {at: tasks.Walk() for at in np.ndindex(2, 3)}
    starts, ends = [], set()
    with closing(make_batch([gym_run(seed=seed, **task) for seed in (0, 1)], 3)) as batch:
        assert isinstance(batch._simulator, VectorCopies if task in BATCHED else ReplayedCopies)
        assert batch.spaces.masked == ("masked" in task or task.get("quirk") == "mask")
        for before, step in steps_of(batch, 60):
            for at, env in plain.items():
                if not hasattr(env, "age"):
                    env.place, env.age = before[at][0], 0
                    starts.append(env.place)
                assert_equal(before[at][:2], [env.place, env.age])
                successor, reward, terminated, truncated, _ = env.step(step.actions[at])
                end = terminated, truncated or env.age >= limit
                assert_equal(step.successors[at][:2], successor)
                assert (step.rewards[at], step.terminated[at], step.truncated[at]) == (reward, *end)
                if batch.spaces.masked:
                    assert_equal(before[at][2:], tasks.legal(before[at][1]))
                ends.add(end)
                plain[at] = tasks.Walk() if any(end) else env
    assert len(set(starts)) == len(starts) and max(map(abs, starts)) < 1
    assert ends >= {(True, False), (False, True)}


@pytest.mark.parametrize("task", [POLES, POOL, POOL | {"num_threads": 2}, {"id": "vector_tasks:recorded"}])
def test_real_vector_cart_poles_follow_the_plain_one(gym_run, task):
    needs(task)
    limit = 500 if "recorded" in task["id"] else 20
    task = task | ({"max_episode_steps": limit} if limit < 500 else {})
    batch, ages = make_batch([gym_run(**task)], 8), np.zeros(8, int)
    assert isinstance(batch._simulator, VectorCopies)
    plain, ended = gymnasium.make("CartPole-v1").unwrapped, 0
    for before, step in steps_of(batch, 70):
        assert (abs(before[0, ages == 0]) <= 0.05).all()
        ages += 1
        for copy in range(8):
            plain.state, plain.steps_beyond_terminated = before[0, copy], None
            successor, reward, terminated, *_ = plain.step(step.actions[0, copy])
            assert_allclose(step.successors[0, copy], successor, atol=1e-5)
            assert step.rewards[0, copy] == reward and step.truncated[0, copy] == (ages[copy] == limit)
            assert step.terminated[0, copy] == terminated or ages[copy] == limit
        ages[(step.terminated | step.truncated)[0]] = 0
        ended += (ages == 0).sum()
    assert ended > 8


@pytest.mark.parametrize("name", ["Taxi-v3", "Blackjack-v1", "Pendulum-v1"])
@pytest.mark.parametrize("mode", MODES)
def test_other_spaces_are_flattened_as_for_one_copy(gym_run, name, mode):
    """Gymnasium's own loop seeds its first copy as a plain environment is, so they share every episode."""
    limit = {"max_episode_steps": 4}
    ours = make_batch([gym_run("vector_tasks:registered", name=name, mode=mode, **limit)], 2)
    plain, (stepper,) = ReplayedCopies(GymSettings(id=name, **limit), 1), ours._simulator._steppers
    shown = plain.reset(0, stepper._seed % 2**30)
    for before, step in steps_of(ours, 14):
        assert_equal(before[0, 0], shown)
        outcome = [part[0] for part in plain.step(step.actions[0, :1])]
        assert_equal([part[0, 0] for part in (step.successors, step.rewards, *step[-2:])], outcome)
        shown = plain._episodes[0].reset(None) if any(outcome[2:]) else outcome[0]


@pytest.mark.parametrize(
    "task",
    [
        WALKS | {"quirk": "noise", "corruption": "gaussian"},
        WALKS | {"quirk": "global", "hide_features": [1]},
        LOOPED | {"mode": "SAME_STEP"},
        POLES,
        POOL,
        {"id": "envpool:make_gymnasium", "task_id": "Pendulum-v1", "max_episode_steps": 9},
    ],
    ids=str,
)
def test_a_run_is_the_same_alone_in_a_pack_and_resumed(gym_run, task):
    needs(task)
    runs = [gym_run(seed=seed, **task) for seed in (0, 1)]
    pack, alone, resumed = make_batch(runs, 3), make_batch(runs[1:], 3), make_batch(runs[1:], 3)
    assert isinstance(pack._simulator, VectorCopies)
    assert not np.array_equal(*pack.observe())
    for (_, together), (_, step) in zip(steps_of(pack, 40), steps_of(alone, 40), strict=True):
        assert_equal([part[1:] for part in together], list(step))
    assert resumed.set_state(0, pack.get_state(1))
    assert_equal([*steps_of(resumed, 30, 1)], [*steps_of(alone, 30, 1)])


@pytest.mark.parametrize("cause", ["too long", "another task"])
def test_a_run_that_cannot_be_replayed_restarts_its_episodes_and_says_so(gym_run, monkeypatch, cause):
    monkeypatch.setattr(vector, "LONGEST_HISTORY", 20 if cause == "too long" else 1000)
    run = gym_run(**WALKS)
    first, resumed, again = (
        make_batch([gym_run(**WALKS, quirk="noise")], 3),
        *map(make_batch, [[run]] * 2, [3, 3]),
    )
    start = first.observe().copy()
    list(steps_of(first, 11))
    assert not resumed.set_state(0, first.get_state(0))
    assert not resumed.observe()[..., 1].any() and (resumed.observe() != start)[..., 0].all()
    list(steps_of(resumed, 5))
    assert again.set_state(0, resumed.get_state(0))


def test_a_clock_that_copies_share_is_never_moved_by_a_step_that_only_resets():
    with pytest.warns(Notice, match="copy by copy.*reset_mask"):
        check(task := GymSettings(**WALKS, quirk="clock"))
    assert simulator_for(task) is ReplayedCopies


def test_an_id_keeps_its_plain_environment_where_the_vector_one_differs_or_gains_nothing(gym_run):
    assert isinstance(make_batch([gym_run("vector_tasks:Both-v0")], 1)._simulator, ReplayedCopies)
    assert simulator_for(GymSettings(id="CartPole-v1")) is ClassicCopies
    assert simulator_for(GymSettings(id="gymnasium.envs:CartPole-v1")) is ReplayedCopies
    with Defaults().applied():
        assert simulator_for(GymSettings(id="vector_tasks:Both-v0")) is ReplayedCopies
    with pytest.warns(Notice, match="other spaces or masks"):
        check(unlike := GymSettings(id="vector_tasks:Unlike-v0"))
    assert simulator_for(unlike) is ReplayedCopies


@pytest.mark.parametrize(
    "task", [WALKS, WALKS | {"mode": "SAME_STEP"}, LOOPED | {"mode": "DISABLED"}, *SINGLY[:2]]
)
def test_evaluation_counts_one_whole_episode_of_each_copy(gym_run, task):
    runs, seen = [gym_run(seed=seed, **task) for seed in (0, 1)], []

    def right(observations):
        seen.append(observations.copy())
        return np.full(observations.shape[:2], 2)

    pack = Evaluator(runs, 6)
    earned = pack.returns(right, 3)
    starts = np.hstack([each[..., 0] for each in seen if not each[..., 1].any()])
    assert_allclose(earned, np.where(starts > 0, 2 * starts + 3, 3 * starts + 6))
    assert len({*earned.flat, *pack.returns(right, 4).flat}) == 24
    assert_equal(pack.returns(right, 3)[1:], Evaluator(runs[1:], 6).returns(right, 3))


@pytest.mark.parametrize("mode", MODES[:2])
def test_true_returns_info_and_videos_reach_an_episodes_last_step(gym_run, mode):
    clip, evaluation = {"name": "ClipReward", "min_reward": 0, "max_reward": 0.1}, GymEvaluation(info="far")

    def right(observations):
        return np.full(len(observations), 2)

    for keys in ({}, {"wrappers": [clip]}):
        run = gym_run(**WALKS, mode=mode, **keys)
        earned, info = final_test(right, type(run)(run.settings, 0, evaluation=evaluation), evaluation)
        assert min(earned) > 3 and info == {"far": 1}
    frames, _ = GymTask().film(right, run, 0)
    assert [frame.max() for frame in frames][:2] == [0, 1]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"id": "vector_tasks:fixed"}, "must take num_envs"),
        ({"id": "vector_tasks:stubborn"}, "must take num_envs"),
        ({"id": "vector_tasks:normalised"}, "PPO normalises"),
        (WALKS | {"num_envs": 8}, "agent.num_envs"),
        (WALKS | {"mode": None}, 'must give metadata["autoreset_mode"]'),
        (WALKS | {"mode": "SAME_STEP", "quirk": "no final_obs"}, 'info["final_obs"]'),
        (WALKS | {"quirks": 1}, 'did you mean "quirk"'),
        (LOOPED | {"shared_memory": False}, "without shared_memory"),
        ({"id": "Pendulum-v1", "vector_entry_point": True}, "has no vector entry point"),
        ({"id": "vector_tasks:OnlyVector-v0", "vector_entry_point": False}, "only a vector entry point"),
        ({"id": "envpool:CartPol-v1"}, 'did you mean "CartPole-v1"'),
        (POOL | {"seed": 1}, "remove env.seed"),
        (POOL | {"batch_size": 1}, "batch_size"),
        ({"id": "vector_tasks:unseeded_pool"}, "must take num_envs and seed"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(task, message):
    needs(task)
    with pytest.raises(InputError, match=re.escape(message)):
        check(GymSettings(**task))


@pytest.mark.slow
def test_a_vector_environment_is_learnt_from_a_spec(tmp_path):
    """Random actions last about 22 steps."""
    sweep = trained(spec(POLES, 16_384, num_envs=16, rollout=32) | {"seeds": 1}, tmp_path)
    assert returns(sweep)[0] > 100


def test_packing_counts_the_actions_that_are_kept_for_resuming():
    plain, batched = (make_run(env, 10**7) for env in ("CartPole-v1", POLES))
    reckoned = PPOTrainer().bytes_a_run(batched) - PPOTrainer().bytes_a_run(plain)
    assert reckoned >= 3 * 4 * vector.LONGEST_HISTORY
