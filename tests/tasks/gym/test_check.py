import re
import subprocess
import sys

import pytest

from trustlab.errors import InputError
from trustlab.tasks.gym.check import check
from trustlab.tasks.gym.settings import GymSettings

FAR = {"feature": 4, "above": 0}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"id": "halfchetah-v4"}, 'did you mean "HalfCheetah-v4"'),
        ({"id": "trustlab/Advisor"}, 'did you mean "trustlab/Advisor-v0"'),
        ({"id": "zzzz"}, "module:Class"),
        ({"id": "no_such_module:Maze"}, "beside the spec"),
        ({"id": "own_tasks:Coridor"}, 'did you mean "Corridor"'),
        ({"id": "own_tasks:Corridor", "lenght": 3}, 'did you mean "length"'),
        ({"id": "HalfCheetah-v4", "ctrl_cost_wieght": 1}, 'did you mean "ctrl_cost_weight"'),
        ({"id": "CartPole-v1", "max_episode_step": 1}, 'did you mean "max_episode_steps"'),
        ({"id": "HalfCheetah-v4", "coruption": "phased"}, 'did you mean "env.corruption"'),
        ({"id": "own_tasks:Careless", "wrapper": []}, 'did you mean "env.wrappers"'),
        ({"id": "CartPole-v1", "wrappers": ["ClipRewrd"]}, 'did you mean "ClipReward"'),
        ({"id": "CartPole-v1", "wrappers": [{"name": "own_tasks:Scaled", "facter": 1}]}, 'mean "factor"'),
        ({"id": "CartPole-v1", "wrappers": ["own_tasks:Scaled"]}, "argument: 'factor'"),
        ({"id": "CartPole-v1", "wrappers": ["NormalizeObservation"]}, "PPO normalises"),
        ({"id": "CartPole-v1", "hide_features": [4]}, "no feature 4; the observation has 0 to 3"),
        ({"id": "CartPole-v1", "hide_features": [0, 1, 2, 3]}, "has 0 features"),
        ({"id": "Taxi-v3", "hide_features": [0]}, "add the wrapper FlattenObservation"),
        ({"id": "own_tasks:Odd", "fault": "list"}, "observation space Tuple("),
        ({"id": "own_tasks:Odd", "fault": "text"}, "observation space Text("),
        ({"id": "own_tasks:Odd", "fault": "words"}, "action space Dict("),
        ({"id": "own_tasks:Odd", "fault": "old step"}, "terminated, truncated, info"),
        ({"id": "own_tasks:Odd", "fault": "size"}, "3 numbers, but its observation_space has 4"),
        ({"id": "CartPole-v1", "corruption": {"name": "biased", "region": FAR}}, "has 0 to 3"),
        ({"id": "CartPole-v1", "rare_bonus": FAR | {"reward": 1}}, "env.rare_bonus: there is no feature 4"),
        ({"id": "CartPole-v1", "corruption": "own_tasks:shiftd"}, 'did you mean "shifted"'),
        ({"id": "CartPole-v1", "corruption": {"name": "own_tasks:shifted", "options": {"b": 1}}}, "'b'"),
    ],
)
def test_faulty_task_is_refused_with_its_cause(task, message):
    with pytest.raises(InputError, match=re.escape(message)):
        check(GymSettings(**task))


def test_sound_tasks_pass_in_silence_without_ray_or_torch():
    code = """
import sys
from trustlab.tasks.gym.check import GymSettings, check
check(GymSettings(id="HalfCheetah-v4", corruption="state"))
check(GymSettings(id="Blackjack-v1", wrappers=["FlattenObservation"]))
check(GymSettings(id="Blackjack-v1"))
check(GymSettings(id="Taxi-v3", action_mask=True))
check(GymSettings(id="gymnasium.envs:Pendulum-v1", g=3))
check(GymSettings(id="gymnasium.envs.classic_control:CartPoleEnv"))
print({"ray", "torch"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("set()\n", "")
