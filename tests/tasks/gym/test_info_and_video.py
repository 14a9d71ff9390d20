import re
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_equal

from trustlab.errors import InputError, Notice
from trustlab.tasks.gym import GymTask, check
from trustlab.tasks.gym.batched import make_batch
from trustlab.tasks.gym.evaluation import Evaluator
from trustlab.tasks.gym.seeds import episode_seed
from trustlab.tasks.gym.settings import GymEvaluation

TELLING = "cue_tasks:Telling"


def perfect(observations):
    return np.concatenate([observations > 0, np.full(observations.shape, 2)], -1).astype(int)


def test_info_is_each_episodes_last_value_under_every_condition(gym_run):
    keys = ["is_success", "score", "first"]
    evaluation, run = (
        GymEvaluation(info=keys, episodes=40, variants={"hard": {"enough": 11}}),
        gym_run(TELLING),
    )
    GymTask().check(run.settings.env, evaluation)
    metrics = GymTask().evaluate(perfect, run, evaluation, returns=[3])
    first = metrics["clean"]["first"]
    assert 0.2 < first < 0.8
    assert metrics == {
        "clean": {"return": 3, "worst_return": 3, "is_success": 1, "score": 10, "first": first},
        "final,hard": {"return": 10, "worst_return": 10, "is_success": 0, "score": 10, "first": first},
    }


def test_direct_task_gives_gymnasiums_info_to_the_runs_that_ask_and_keeps_its_returns(gym_run):
    def lean(observations):
        return np.tanh(observations[..., :3])

    runs = [gym_run("Hopper-v5", seed, max_episode_steps=30) for seed in (0, 1)]
    evaluator = Evaluator([runs[0], replace(runs[1], evaluation=GymEvaluation(info="x_position"))], 2)
    assert_equal(evaluator.returns(lean, 4), Evaluator(runs, 2).returns(lean, 4))
    env, places = gymnasium.make("Hopper-v5", max_episode_steps=30), []
    for episode in range(2):
        observation, ends = env.reset(seed=episode_seed(1, "evaluation", 4, episode))[0], []
        while not any(ends):
            observation, _, *ends, info = env.step(lean(observation).astype("f"))
        places.append(info["x_position"])
    assert_equal(evaluator.info, {"x_position": [np.nan, np.mean(places)]})


@pytest.mark.parametrize(
    ("id", "key", "message"),
    [
        (TELLING, "success", 'did you mean "is_success"'),
        (TELLING, "words", "choose from first, is_success, score"),
        ("CartPole-v1", "is_success", "nor any other"),
    ],
)
def test_key_that_an_episode_lacks_is_refused(gym_run, id, key, message):
    with pytest.raises(InputError, match=re.escape(message)):
        GymTask().check(gym_run(id).settings.env, GymEvaluation(info=[key]))


def test_key_that_may_yet_come_is_pointed_out_and_one_of_ours_is_refused(gym_run, monkeypatch):
    monkeypatch.setattr(check, "LONGEST_TRIAL", 3)
    with pytest.warns(Notice, match="is_success"):
        GymTask().check(gym_run(TELLING).settings.env, GymEvaluation(info=["is_success"]))
    with pytest.raises(ValueError, match="already"):
        GymEvaluation(info=["return"])


@pytest.mark.parametrize("way", ["info", "method", "observation"])
def test_one_observation_is_flattened_as_in_training(gym_run, way):
    run = gym_run("cue_tasks:Masked", way=way, action_mask=True)
    batch, flatten = make_batch([run], 1), GymTask().flatten(run.settings)
    env = batch._simulator._episodes[0].env.unwrapped
    cue = np.array([2 * env.up - 1], "f")
    given = ({"action_mask": env.legal, "cue": cue}, None) if way == "observation" else (cue, env.legal)
    assert_equal(flatten(*given), batch.observe()[0, 0])
    with pytest.raises(InputError, match="give it the mask"):
        flatten({"cue": cue} if way == "observation" else cue, None)


def test_mask_for_a_policy_without_one_is_refused(gym_run):
    flatten = GymTask().flatten(gym_run("Blackjack-v1").settings)
    assert flatten((3, 1, 0), None).nonzero()[0].tolist() == [3, 33, 43]
    with pytest.raises(InputError, match="takes no mask"):
        flatten((3, 1, 0), [1, 1])


def test_a_video_shows_the_start_and_every_step(gym_run):
    frames, rate = GymTask().film(perfect, gym_run(TELLING), 0)
    assert ([frame[0, 0, 0] for frame in frames], rate) == (list(range(11)), 30)


@pytest.mark.parametrize("id", ["own_tasks:Corridor", "own_tasks:Careless"])
def test_task_that_cannot_be_drawn_says_what_it_needs(gym_run, id):
    with pytest.raises(InputError, match='render_mode="rgb_array"'):
        next(GymTask().film(perfect, gym_run(id), 0)[0])


@pytest.mark.slow
@pytest.mark.parametrize("id", ["Pendulum-v1", "InvertedPendulum-v5"])
def test_gymnasiums_tasks_are_drawn_in_silence_with_no_display(id, monkeypatch):
    """In a process of its own, since a process keeps the first OpenGL that it loads."""
    if id == "Pendulum-v1" and not find_spec("pygame"):
        pytest.skip("needs the extra `video`")
    monkeypatch.delenv("DISPLAY", raising=False)
    code = f"""
from trustlab.plugin import task_of
from trustlab.spec.load import load
env = {{"id": "{id}", "max_episode_steps": 2}}
run = load({{"name": "a", "env": env, "train": {{"steps": 9}}}}).arms[0].runs[0]
first, _, last = task_of(run.settings).film(lambda seen: seen[:, :1] * 0 + 1, run, 0)[0]
print(first.shape[2], first.std() > 0, (first != last).any())
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if "install libosmesa6" in result.stderr:
        pytest.skip("needs OSMesa or EGL")
    assert (result.stdout, result.stderr) == ("3 True True\n", "")
