from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from trustlab.plugin.run import Run, RunSettings, Train
from trustlab.plugin.settings import AgentSettings
from trustlab.plugin.task import Step
from trustlab.tasks.gym.batched import GymBatch, make_batch
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping.replayed import ReplayedCopies


@pytest.fixture(autouse=True)
def own_tasks_are_importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


@pytest.fixture
def gym_run():
    def make(id, seed=0, steps=1000, **keys):
        env = GymSettings(id=id, **keys)
        return Run(RunSettings(env=env, agent=AgentSettings(kind="ppo"), train=Train(steps=steps)), seed)

    return make


@pytest.fixture
def play():
    def play(batch, calls, seed=0):
        """A Step of arrays `[calls, runs, copies, ...]`. Every run is given the same random actions."""
        rng, space = np.random.default_rng(seed), batch.action_space
        runs, copies, _ = batch.observe().shape
        steps = []
        for _ in range(calls):
            if isinstance(space, Discrete):
                actions = rng.integers(space.n, size=copies)
            else:
                actions = rng.uniform(-0.99, 1.5, (copies, *space.shape)).astype("f")
            steps.append([np.copy(part) for part in batch.step(np.stack([actions] * runs))])
        return Step(*map(np.array, zip(*steps, strict=True)))

    return play


@pytest.fixture
def both_ways(gym_run):
    def make(id, **keys):
        """Two runs of two copies, as they are trained, and through Gymnasium's own `step`."""
        runs = [gym_run(id, seed, **keys) for seed in (3, 2**62)]
        return make_batch(runs, 2), GymBatch(runs, 2, ReplayedCopies(runs[0].settings.env, 4))

    return make
