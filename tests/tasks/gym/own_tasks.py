"""Environments, wrappers and corruptions as a user would write them."""

import random

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """Pays 1 a step. Has no time limit, and actions that don't count from 0."""

    def __init__(self, length=5):
        self.length = length
        self.observation_space = spaces.Dict(
            place=spaces.Box(-np.inf, np.inf, (1, 1)), last=spaces.Discrete(2)
        )
        self.action_space = spaces.Discrete(2, start=7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.show(0), {}

    def step(self, action):
        self.place += {7: 0, 8: 1}[action]
        return self.show(action - 7), 1.0, self.place == self.length, False, {}

    def show(self, last):
        return {"place": np.array([[self.place]], "f"), "last": last}


class Careless(gymnasium.Env):
    """Ignores its seed, draws from the global generators, and takes any keyword."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), float)
    action_space = spaces.Box(-1, 1, (2, 2))

    def __init__(self, **keywords):
        self.layout = np.random.rand()

    def reset(self, *, seed=None, options=None):
        return self.show(), {}

    def step(self, action):
        return self.show(), np.nan if action[0, 0] == -1 else action[1, 1], random.random() < 0.1, False, {}

    def show(self):
        return np.array([np.random.randn(), self.np_random.random(), self.layout])


class Reseeding(Careless):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset()


class Counting(Corridor):
    """Remembers earlier episodes without showing it."""

    episodes = 0

    def reset(self, **keywords):
        self.episodes += 1
        return super().reset(**keywords)


class Odd(Corridor):
    def __init__(self, fault):
        super().__init__()
        if fault == "text":
            self.observation_space = spaces.Text(5)
        if fault == "list":
            self.observation_space = spaces.Tuple([spaces.Discrete(2), spaces.Sequence(spaces.Discrete(2))])
        if fault == "words":
            self.action_space = spaces.Dict(say=spaces.Text(5))
        if fault == "old step":
            self.step = lambda action: (self.show(0), 1.0, False, {})
        if fault == "size":
            self.observation_space = spaces.Box(0, 1, (4,))
            self.show = lambda last: np.zeros(3)


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


def shifted(rewards, observations, actions, successors, rng, by=1):
    return rewards + by * rng.integers(2, size=len(rewards))
