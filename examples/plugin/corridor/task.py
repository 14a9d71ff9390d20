"""Stay in the middle of a windy corridor, by stepping left or right."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from trustlab.plugin import EnvSettings, NonNegative, Step, Task
from trustlab.streams import stream

LENGTH = 20


class BalanceSettings(EnvSettings):
    id: str = "corridor/Balance-v0"
    wind: NonNegative = 0.1
    """The standard deviation of a gust."""

    def shape(self):
        return ()  # Runs may share a pack whatever their wind.


class Corridors:
    """Arrays are `[runs, copies]`. A run's gusts follow from its seed and the episode's number."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def __init__(self, runs, copies):
        self.runs, self.copies, self.time = runs, copies, 0
        self.begin()

    def begin(self):
        shape, episode = (LENGTH + 1, self.copies), self.time // LENGTH
        gusts = [
            stream(run.seed, "gusts", episode).normal(0, run.settings.env.wind, shape) for run in self.runs
        ]
        self.gusts = np.stack(gusts, axis=1)
        self.position = 5 * self.gusts[LENGTH]

    def observe(self):
        return self.position[..., None]

    def step(self, actions):
        self.position = self.position + 0.2 * (actions - 0.5) + self.gusts[self.time % LENGTH]
        successors, rewards = self.observe(), -abs(self.position)
        self.time += 1
        over, no = np.full(actions.shape, self.time % LENGTH == 0), np.zeros(actions.shape, bool)
        if over.any():
            self.begin()
        return Step(self.observe(), successors, actions, rewards, rewards, no, terminated=no, truncated=over)

    def get_state(self, run):
        return {"time": self.time, "position": self.position[run].copy()}

    def set_state(self, run, state):
        if self.time != state["time"]:
            self.time = state["time"]
            self.begin()
        self.position[run] = state["position"]
        return True

    def close(self):
        pass


class Balance(Task):
    settings = BalanceSettings

    def batch(self, runs, copies):
        return Corridors(runs, copies)
