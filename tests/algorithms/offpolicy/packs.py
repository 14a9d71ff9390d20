"""Small runs for the tests of the algorithms with replay, and environments whose true values are known."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from trustlab.plugin import Engine, Run, trainer_of
from trustlab.spec.resolve import restore

PATHS = ["fused", "torch"]
SMALL = {"hidden": [12, 9], "minibatch": 8, "warmup": 20, "eval_every": 50}
PENDULUM = {"id": "Pendulum-v1", "max_episode_steps": 11}
CARTPOLE = {"id": "CartPole-v1", "max_episode_steps": 15}


def make_run(kind, env, steps, seed=0, folder=None, **agent):
    """`kind` is a preset, or a class."""
    if isinstance(kind, type):
        kind, agent = "algorithm", agent | {"algorithm": f"{kind.__module__}:{kind.__name__}"}
    stored = {"env": env, "agent": {"kind": kind} | SMALL | agent, "train": {"steps": steps}, "sources": {}}
    return Run(restore(stored), seed, folder)


def in_folders(runs, root):
    return [replace(run, folder=root / run.id) for run in runs]


def start(runs, path="fused", snapshots=None):
    return trainer_of(runs[0].settings).start(runs, snapshots, Engine(path))


def advance(training, until):
    while training.steps < until:
        training.advance(until)
    return [training.snapshot(index) for index in range(len(training.algorithm.pack.runs))]


def train(runs, path="fused", until=None, snapshots=None):
    return advance(start(runs, path, snapshots), until or runs[0].settings.train.steps)


def policy_of(run, snapshot):
    return trainer_of(run.settings).policy(run, snapshot)


class Steps(gym.Env):
    """Pays 1 a step for `length` steps. It shows the step's number only if its episodes truly end."""

    observation_space = Box(0, 1, (4,))

    def __init__(self, length, ends, continuous):
        self.length, self.ends = length, ends
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.eye(4, dtype="f")[0], {}

    def step(self, action):
        self.steps += 1
        over = self.steps == self.length
        shown = np.eye(4, dtype="f")[self.ends * self.steps]
        return shown, 1.0, over and self.ends, over and not self.ends, {}


class Aim(gym.Env):
    """One step, whose best action is `BEST`, in a box that is far from symmetric."""

    BEST = np.array([4.0, -0.25])
    observation_space = Box(0, 1, (1,))
    action_space = Box(np.array([1, -1], "f"), np.array([5, 0], "f"))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f"), {}

    def step(self, action):
        assert self.action_space.contains(action.astype("f"))
        return np.zeros(1, "f"), -float((((action - self.BEST) / [2, 0.5]) ** 2).sum()), True, False, {}


class Forbidden(gym.Env):
    """Action i pays i, and the last is never allowed."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f"), {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        assert action != 2
        return np.zeros(1, "f"), float(action), False, False, self.reset()[1]


for each in (Steps, Aim, Forbidden):
    gym.register(f"{each.__name__}-v0", each)
