import importlib
import random
import sys

import numpy as np
import pytest

from trustlab.streams import stream
from trustlab.tasks.gym.batched import make_batch
from trustlab.tasks.gym.environment.global_rngs import RngUse, find_rng_use
from trustlab.tasks.gym.seeds import episode_seed

TASK = """
import gymnasium
{imports}

class Task(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,), float)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return [0.0], {{}}

    def step(self, action):
        return [{draw}], 0, False, False, {{}}
"""
DICE = {
    "dice_numpy": "from numpy.random import rand as roll",
    "dice_python": "from random import random as roll",
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(**modules):
        for name, source in (DICE | modules).items():
            (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        find_rng_use.cache_clear()

    yield write
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize(
    ("imports", "draw", "expected"),
    [
        ("import math, numpy as np", "self.np_random.random()", RngUse.NONE),
        ("import numpy as np", "np.random.default_rng(self.np_random.integers(2**60)).random()", RngUse.NONE),
        ("import numpy as np", "np.random.random()", RngUse.NUMPY),
        ("import numpy.random as r", "r.random()", RngUse.NUMPY),
        ("from numpy import random as r", "r.random()", RngUse.NUMPY),
        ("from numpy import *", "random.random()", RngUse.NUMPY),
        ("import numpy", "getattr(numpy, 'random').rand()", RngUse.NUMPY),
        ("import dice_numpy", "dice_numpy.roll()", RngUse.NUMPY),
        ("import random", "random.random()", RngUse.BOTH),
        ("from dice_python import roll", "roll()", RngUse.BOTH),
        ("def roll():\n    import dice_python\n    return dice_python.roll()", "roll()", RngUse.BOTH),
        ("", "__import__('ran' + 'dom').random()", RngUse.BOTH),
        ("import statistics", "statistics.NormalDist().samples(1)[0]", RngUse.BOTH),
    ],
)
def test_draws_follow_the_seed_however_they_are_imported(write, gym_run, play, imports, draw, expected):
    write(drawing=TASK.format(imports=imports, draw=draw))
    importlib.import_module("drawing")
    assert find_rng_use(frozenset({"drawing"})) == expected
    runs = [gym_run("drawing:Task", seed) for seed in (0, 1)]
    together, alone = (play(make_batch(some, 1), 3).observations for some in (runs, runs[1:]))
    assert len(np.unique(together)) == 6
    assert together[:, 1].tolist() == alone[:, 0].tolist()


def test_generator_handed_in_by_a_registered_factory_follows_the_seed(write, gym_run, play):
    factory = """
import gymnasium, random, drawing
def build():
    env = drawing.Task()
    env.roll = random.random
    return env
gymnasium.register("Handed-v0", build)
"""
    write(drawing=TASK.format(imports="", draw="self.roll()"), factory=factory)
    first, second = (play(make_batch([gym_run("factory:Handed-v0")], 1), 3).observations for _ in range(2))
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize("dice", DICE)
def test_draws_are_those_that_stored_runs_had(write, gym_run, play, dice):
    """Each reset and step takes one number from the episode's twister, to seed Python's generator with."""
    write(drawing=TASK.format(imports=f"from {dice} import roll", draw="roll()"))
    key = stream(episode_seed(7, "environment", 0, 0), "global generators").bit_generator.random_raw()
    bits, expected = np.random.MT19937(key), []
    bits.random_raw()
    for _ in range(3):
        python = random.Random(bits.random_raw())
        expected.append(python.random() if dice == "dice_python" else np.random.RandomState(bits).rand())
    assert play(make_batch([gym_run("drawing:Task", 7)], 1), 3).observations.ravel().tolist() == expected
