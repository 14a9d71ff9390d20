import pytest

from trustlab.errors import InputError
from trustlab.papers.advisor.settings import AdvisorSettings
from trustlab.places import bundled
from trustlab.spec.load import load


def arm(env=None, preset="adaptive", **sections):
    spec = {"name": "x", "env": {"id": "trustlab/Advisor-v0", **(env or {})}, "agent": {"preset": preset}}
    return load(spec | {"train": {"steps": 160}} | sections).arms[0]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"mask": ["tone", "probe", "tone"]}, {"mask": ["probe", "tone"]}),
        ({"mask": "tone"}, {"mask": ["tone"]}),
        ({"attack": "inverted"}, {"attack": 1}),
        ({"curriculum": "none"}, {"curriculum": [{"start": 0, "reliabilities": [0.8, 0.2, 0.5]}]}),
        ({"curriculum": [[0, 0.8], [0.1, [0.5, 0.8]], [0.2, [0.2, 0.5, 0.8]]], "mask": []}, {}),
    ],
)
def test_two_ways_of_writing_a_setting_give_one_run(one, other):
    assert arm(one).runs[0].id == arm(other).runs[0].id


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"mask": ["tones"]}, "mask"),
        ({"solid_when_right": 1.5}, "solid_when_right"),
        ({"attack": "invert"}, "honest, random, inverted"),
        ({"curriculum": [[0, [0.8]], [0.5, [0.5]], [0.2, [0.2]]]}, "after the one before it"),
        ({"curriculum": [[0.1, [0.8]]]}, "must start at 0"),
        ({"curriculum": [[0, []]]}, "curriculum"),
        ({"test_share": 0.0001}, "the test split has 5 questions"),
        ({"records": "answers.csv"}, "go together"),
        ({"train_on": "simulation"}, "train_on needs records"),
        ({"records": "a.csv", "own_model": "m", "drift": 0.1}, "drift belongs to the simulation"),
        (
            {"records": "a.csv", "own_model": "m", "bank": {"doubt": 1}},
            "bank.doubt belongs to the simulation",
        ),
        ({"advisor": "mine:advise", "confident": 0.9}, "confident belongs to the scripted advisor"),
        ({"advisor": "mine.py:advise"}, "write it as module:name"),
        ({"advisor": "code/mine:advise"}, "write it as module:name"),
    ],
)
def test_a_setting_that_is_out_of_range_or_would_do_nothing_is_refused(env, message):
    with pytest.raises(InputError, match=message):
        arm(env)


@pytest.mark.parametrize(
    ("env", "preset", "message"),
    [
        ({"id": "CartPole-v1"}, "always-own", "Advisor-v0 only"),
        ({}, "compare-confidences", "set env.records"),
        ({"advisor": "mine:advise"}, "bayes-accuracy", "scripted advisor only"),
    ],
)
def test_a_reference_policy_is_refused_where_it_means_nothing(env, preset, message):
    with pytest.raises(InputError, match=message):
        arm(env, preset)


def test_runs_share_a_pack_unless_their_arrays_differ_in_shape():
    usual = AdvisorSettings().shape()
    assert AdvisorSettings(mask="tone", curriculum="none", attack=1).shape() == usual
    assert usual not in (AdvisorSettings(history=True).shape(), AdvisorSettings(episode_steps=20).shape())


@pytest.mark.parametrize("path", sorted(bundled("tuning").glob("advisor-*.yaml")), ids=lambda path: path.stem)
def test_no_bundled_advisor_sweep_has_the_same_arm_twice(path):
    arms = load(path).arms
    assert len({arm.runs[0].id for arm in arms}) == len(arms)
