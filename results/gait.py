"""How a stored policy moves on a MuJoCo task that pays for forward speed."""

from typing import NamedTuple

import gymnasium
import numpy as np

from trustlab.plugin import Run, trainer_of
from trustlab.store.sweep import Sweep

EPISODES = 5


class Gait(NamedTuple):
    length: float
    """The mean steps of an episode."""
    speed: float
    """The mean forward velocity over those steps, in metres a second."""


_MEASURED: dict[str, Gait] = {}


def gait(sweep: Sweep, run: Run) -> Gait:
    """Of its final policy, acting greedily."""
    if run.id not in _MEASURED:
        policy, speeds = trainer_of(run.settings).policy(run, sweep.runs.snapshot(run.id)), []
        with gymnasium.make(run.settings.env.id) as env:
            for episode in range(EPISODES):
                observation, over = env.reset(seed=episode)[0], False
                while not over:
                    observation, _, *ends, info = env.step(policy(observation[None])[0])
                    speeds.append(info["x_velocity"])
                    over = any(ends)
        _MEASURED[run.id] = Gait(len(speeds) / EPISODES, float(np.mean(speeds)))
    return _MEASURED[run.id]
