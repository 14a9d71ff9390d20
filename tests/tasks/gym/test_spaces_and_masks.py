import importlib

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from numpy.testing import assert_equal

from trustlab.errors import InputError
from trustlab.plugin import Snapshot
from trustlab.store.run import checkpoint
from trustlab.tasks.gym.batched import make_batch
from trustlab.tasks.gym.check import check
from trustlab.tasks.gym.evaluation import Evaluator
from trustlab.tasks.gym.settings import GymSettings

WAYS = ["info", "method", "observation"]
FIXED = [
    Discrete(3, start=-4),
    Box(-3, 0.1, (2, 3)),
    Box(2, 3, ()),
    Box(-2, 4, (2,), np.int16),
    Box(0, 10**6, (2,), int),
    MultiBinary([2, 2]),
    MultiDiscrete([4]),
    MultiDiscrete([[2, 3], [4, 1]], start=[[0, 25], [-1, 9]]),
    Tuple([Discrete(2)]),
    Dict([("z", Tuple([Box(0, 1, (2,)), Dict(deep=Discrete(3, start=1))])), ("a", Box(5, 6, (1,), float))]),
]


@pytest.fixture
def given(monkeypatch):
    def given(**attributes):
        for name, value in attributes.items():
            monkeypatch.setattr(importlib.import_module("cue_tasks").Given, name, value)
        return "cue_tasks:Given"

    return given


def inner(batch):
    return batch._simulator._episodes[0].env.unwrapped


@pytest.mark.parametrize("space", FIXED, ids=str)
def test_any_fixed_space_is_shown_as_gymnasium_flattens_it_and_acted_in(gym_run, given, space):
    run = gym_run(given(observation_space=space, action_space=space))
    check(run.settings.env)
    batch, rng, taken = make_batch([run], 1), np.random.default_rng(0), set()
    assert batch.observe()[0, 0].tolist() == flatten(space, inner(batch).shown).tolist()
    for _ in range(10):
        batch.step(batch.spaces.random(rng, batch.observe()))
        assert space.contains(inner(batch).taken)
        taken.add(repr(inner(batch).taken))
    assert len(taken) > 1


@pytest.mark.parametrize(
    "task",
    [
        {"id": "Blackjack-v1"},
        {"id": "Taxi-v3", "action_mask": True},
        *({"id": "cue_tasks:Cue", "actions": kind} for kind in ("MultiDiscrete", "Dict")),
        {"id": "cue_tasks:Masked", "way": "method", "action_mask": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("before", [10, 13])
def test_run_resumed_alone_from_a_checkpoint_equals_run_in_a_pack(gym_run, task, before):
    runs, rng = [gym_run(**task, seed=seed) for seed in (0, 1)], np.random.default_rng(0)
    pack, alone = make_batch(runs, 2), make_batch(runs[1:], 2)
    for _ in range(before):
        pack.step(pack.spaces.random(rng, pack.observe()))
    assert alone.set_state(0, checkpoint.decode(checkpoint.encode(Snapshot(0, pack.get_state(1))), "").state)
    for _ in range(12):
        actions = pack.spaces.random(rng, pack.observe())
        assert_equal([part[1:] for part in pack.step(actions)], list(alone.step(actions[1:])))


@pytest.mark.parametrize("way", WAYS)
def test_mask_follows_the_features_in_training_and_evaluation(gym_run, way):
    runs = [gym_run("cue_tasks:Masked", way=way, action_mask=True)]
    batch = make_batch(runs, 1)
    assert batch.spaces.shape == ((1, 1) if way == "observation" else (1,))

    def best(observations):
        cue, legal = batch.spaces.split(observations)
        return batch.spaces.greedy(cue * [-1, 1, -1, 1], legal)

    for _ in range(25):
        assert batch.observe()[0, 0].tolist() == [2 * inner(batch).up - 1, *inner(batch).legal]
        assert batch.step(best(batch.observe())).rewards.item() == 1
    assert Evaluator(runs, 2).returns(best).tolist() == [[10, 10]]


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (MultiDiscrete([2, 3]), np.array([0, 1, 1, 0, 1]), [0, 1, 1, 0, 1]),
        (MultiDiscrete([2, 3]), (np.array([0, 1]), [True, False, True]), [0, 1, 1, 0, 1]),
        (MultiDiscrete([2, 3]), [0, 0, 0, 2, 0], [1, 1, 0, 1, 0]),
        (Dict(a=Discrete(2), b=Box(0, 1), c=Discrete(2)), {"c": [1, 0], "a": [0, 1]}, [0, 1, 1, 0]),
        (Tuple([Box(0, 1), Discrete(2)]), (None, np.array([False, True])), [0, 1]),
    ],
)
def test_mask_may_be_flat_or_nested_and_always_leaves_an_option(gym_run, given, space, mask, expected):
    batch = make_batch([gym_run(given(action_space=space, mask=mask), action_mask=True)], 1)
    assert batch.observe()[0, 0, 1:].tolist() == expected


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({}, "it gave no mask"),
        ({"action_space": MultiBinary(2), "mask": [1, 1]}, "2 entries, but its actions have 4 options"),
        ({"action_space": Box(0, 1), "mask": [1]}, "can't be masked"),
    ],
)
def test_mask_that_cannot_be_used_is_refused(given, attributes, message):
    with pytest.raises(InputError, match=message):
        check(GymSettings(id=given(**attributes), action_mask=True))


@pytest.mark.parametrize("way", WAYS)
def test_offered_mask_is_used_unless_it_is_turned_off(gym_run, way):
    assert make_batch([gym_run("cue_tasks:Masked", way=way)], 1).spaces.masked
    assert not make_batch([gym_run("cue_tasks:Masked", way=way, action_mask=False)], 1).spaces.masked


def test_mask_is_not_used_where_nothing_is_chosen(gym_run, given):
    assert not make_batch([gym_run(given(action_space=Box(0, 1), mask=[1]))], 1).spaces.masked


def test_mask_that_only_steps_give_is_refused(given):
    with pytest.raises(InputError, match="from step but not from reset"):
        check(GymSettings(id=given(mask=[1], shown=0, reset=lambda self, **_: (0, {}))))
