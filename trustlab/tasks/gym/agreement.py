"""A short trial of direct stepping, since a later MuJoCo, Gymnasium or MetaWorld may step otherwise."""

from contextlib import closing

import numpy as np

from trustlab.tasks.gym.copies import Copies
from trustlab.tasks.gym.making import make_env
from trustlab.tasks.gym.settings import GymSettings

STEPS = 30
"""Enough for the robots that start in the air to land."""


def agrees(copies: Copies, settings: GymSettings, tolerance: float = 0) -> bool:
    """Whether the first of two copies follows the environment's own `step`, and closes them.

    The other copy moves differently in between, and halfway the two swap places through their stored states.
    So anything that a step depends on and a copy's state lacks shows as a difference.
    """
    with closing(copies), make_env(settings) as env:
        env.action_space.seed(0)
        env.reset(seed=0)
        copies.reset(0, 0)
        copies.reset(1, 1)
        copies.step(np.array([env.action_space.sample()]), np.array([1]))
        followed = 0
        for step in range(STEPS):
            if step == STEPS // 2:
                for copy, state in enumerate([copies.get_state(1), copies.get_state(0)]):
                    copies.set_state(copy, state)
                followed = 1
            actions = np.array([env.action_space.sample() for _ in range(2)])
            ours = np.hstack([part[followed] for part in copies.step(actions)])
            theirs = np.hstack(env.step(actions[followed])[:4])
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, tolerance, tolerance):
                return False
    return True
