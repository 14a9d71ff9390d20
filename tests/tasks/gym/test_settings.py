import re

import pytest
from pydantic import ValidationError

from trustlab.tasks.gym.settings import CORRUPTIONS, GymSettings


def cheetah(**keys):
    return GymSettings(id="HalfCheetah-v4", **keys)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corruption_by_name_equals_its_defaults_written_out(name):
    short = cheetah(corruption=name)
    assert cheetah(corruption=short.corruption.model_dump(mode="json")) == short


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"corruption": "fased"}, 'did you mean "phased"'),
        ({"corruption": {"name": "phased", "rate": 1.5}}, "less than or equal to 1"),
        ({"corruption": {"name": "phased", "window": [0.7, 0.3]}}, "with the start first"),
        ({"corruption": {"name": "phased", "range": [1, -1]}}, "swap"),
        ({"corruption": {"name": "gaussian", "range": [0, 1]}}, '"range" has no effect'),
        ({"corruption": "uniform", "forward_reward_weight": 9}, "range: [low, high]"),
        ({"corruption": "biased", "wrappers": ["TimeAwareObservation"]}, "needs a region"),
    ],
)
def test_senseless_corruption_is_refused(keys, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        cheetah(**keys)


def test_corruptions_share_a_pack_and_keywords_do_not():
    assert cheetah(corruption="none") == cheetah()
    assert cheetah(corruption="biased").shape() == cheetah().shape() != cheetah(ctrl_cost_weight=0).shape()


def test_metaworld_task_has_its_own_range():
    push = {"id": "Meta-World/MT1", "env_name": "push-v3", "corruption": "uniform"}
    assert GymSettings(**push).corruption.range == (0, 10)
    with pytest.raises(ValidationError, match="no measured one"):
        GymSettings(**push | {"env_name": "reach-v3"})


def test_own_mujoco_model_is_a_data_file():
    assert cheetah(xml_file="./heavy.xml").files() == {"xml_file": "./heavy.xml"}
    assert cheetah(xml_file="half_cheetah.xml").files() == {}


def test_all_user_code_is_listed():
    settings = GymSettings(id="a:Maze", wrappers=["ClipAction", "b:Wrap"], corruption="c:spoil")
    assert settings.imports() == ["a:Maze", "b:Wrap", "c:spoil"]
