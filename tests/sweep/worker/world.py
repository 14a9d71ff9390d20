"""A user's environment that misbehaves on request."""

import os

import gymnasium as gym
import numpy as np


class World(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0, needs=None, crashes=False):
        self.pay, self.needs, self.crashes = pay, needs, crashes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 5 and self.crashes:
            os._exit(1)
        if self.steps == 5 and self.needs:
            os.stat(self.needs)  # noqa: PTH116
        observation = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return observation, self.pay * float(action), False, self.steps == 8, {}


def spoil(rewards, observations, actions, successors, rng, broken=False):
    if broken:
        raise ArithmeticError("this corruption is broken")
    return rewards
