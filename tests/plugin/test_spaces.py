import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_equal

from trustlab.plugin import Snapshot, Spaces
from trustlab.plugin import spaces as module
from trustlab.store.run import checkpoint

IMAGE = Box(0, 1, (4, 5, 2))
ARM = Box(np.array([[0, -np.inf]], "f"), np.array([[100, np.inf]], "f"))
NESTED = Dict(arm=ARM, keys=Tuple([MultiDiscrete([2, 3], start=[0, 25]), MultiBinary(1)]))


def test_batch_with_plain_spaces_needs_to_say_nothing_more():
    spaces = Spaces.of(SimpleNamespace(observation_space=IMAGE, action_space=Discrete(3)))
    assert (spaces.shape, spaces.width, spaces.choices, spaces.discrete) == ((4, 5, 2), 40, (3,), True)
    assert spaces.own(np.array([2, 0])).tolist() == [2, 0]


def test_stored_spaces_lead_back_to_the_environments_own_actions():
    stored = checkpoint.encode(Snapshot(0, Spaces.describe(IMAGE, NESTED).get_state()))
    spaces = Spaces.from_state(checkpoint.decode(stored, "").state)
    assert spaces.action_space == Tuple([MultiDiscrete([2, 3, 2]), Box(ARM.low[0], ARM.high[0])])
    own = spaces.own(np.array([[1, 2, 0, 150.0, -7.5]]))
    assert_equal(own, {"arm": [[[100, -7.5]]], "keys": ([[1, 27]], [[0]])})
    assert NESTED.contains(spaces.own(np.array([1, 2, 0, 150.0, -7.5])))


def test_greedy_takes_each_choices_best_legal_option_and_scales_what_has_bounds():
    spaces = Spaces.describe(Discrete(1), NESTED, masked=True)
    _, legal = spaces.split(np.array([[1, 1, 1, 1, 1, 0, 0, 1]]))
    outputs = np.array([[0, 1, 2, 1, 9, 9, 0, 0.4, 3, 99]])
    assert spaces.greedy(outputs).tolist() == [[1, 2, 0, 0.4, 3]]
    assert spaces.greedy(outputs, legal, scale=True).tolist() == [[1, 0, 1, 70, 3]]
    assert spaces.from_unit(np.array([1, 2, 0, -0.5, 3])).tolist() == [1, 2, 0, 25, 3]
    assert spaces.to_unit(np.array([1, 2, 0, 25, 3])).tolist() == [1, 2, 0, -0.5, 3]


def test_random_actions_are_uniform_over_the_legal_ones():
    spaces = Spaces.describe(Discrete(1), Discrete(3), masked=True)
    actions = spaces.random(np.random.default_rng(0), np.tile([1, 1, 0, 1], (4000, 1)))
    assert np.bincount(actions) == pytest.approx([2000, 0, 2000], rel=0.05)


def test_only_bytes_that_go_up_to_255_are_scaled_as_pixels():
    parts = Box(0, 255, (1,)), Box(0, 255, (2,), np.uint8), Discrete(2), Box(0, 1, (1,), np.uint8)
    spaces = Spaces.from_state(Spaces.describe(Tuple(parts), Discrete(2), masked=True).get_state())
    row = np.array([255.0, 255, 51, 0, 1, 1, 1, 1])
    assert spaces.scaled(row).tolist() == [255, 1, 0.2, 0, 1, 1, 1, 1] and row[1] == 255


def test_module_that_exports_carry_needs_nothing_of_trustlabs():
    code = f"import runpy, sys; sys.modules['trustlab'] = None; runpy.run_path({module.__file__!r})"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
