"""Small runs for the tests of PPO, and tiny environments whose true values are known."""

from contextlib import nullcontext
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from trustlab.algorithms import PPOSettings
from trustlab.plugin import Engine, installed
from trustlab.plugin.run import Run
from trustlab.spec.resolve import restore
from trustlab.trainers.packed import PPOTrainer

PATHS = ["fused", "graph", "torch"]
ADVISOR = "trustlab/Advisor-v0"


def make_run(env, steps, seed=0, preset="ppo", **agent):
    env = {"id": env} if isinstance(env, str) else env
    stored = {
        "env": env,
        "agent": installed().presets[preset] | agent,
        "train": {"steps": steps},
        "sources": {},
    }
    return Run(restore(stored), seed)


def start(runs, path="fused", snapshots=None):
    """On the path `graph`, even plain PPO does without the fused kernel."""
    engine = {"cuda": Engine("torch", "cuda"), "graph": Engine()}.get(path) or Engine(path)
    with patch.object(PPOSettings, "fuses", lambda *_: False) if path == "graph" else nullcontext():
        return PPOTrainer().start(runs, snapshots, engine)


def train(runs, path="fused", until=None, snapshots=None):
    trainer = start(runs, path, snapshots)
    until = until or runs[0].settings.train.steps
    while trainer.steps < until:
        trainer.advance(until)
    trained = [trainer.snapshot(index) for index in range(len(runs))]
    trainer.close()
    return trained


def vector(snapshot):
    """The built-in networks' weights, as the fused kernel lays them out."""
    policy = snapshot.state["policy"]
    if "parameters" in policy:
        return policy["parameters"]
    return np.concatenate([x.T.ravel() for network in policy["networks"].values() for x in network.values()])


def assert_identical(first, second):
    np.testing.assert_equal(vars(first), vars(second))


class Probe(gym.Env):
    """Shows a sign, and pays as `pays` names until its `length` is up."""

    observation_space = Box(-1, 1, (2,))

    def __init__(self, pays, length=1, ends=True, continuous=False, features=2):
        self.pays, self.length, self.ends = pays, length, ends
        self.observation_space = Box(-1, 1, (features,))
        self.action_space = Box(-2, 2, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.steps = self.np_random.choice([-1.0, 1.0]), 0
        return self.look(), {}

    def look(self):
        return np.resize([self.sign, self.steps / self.length], self.observation_space.shape).astype("f")

    def step(self, action):
        assert np.isfinite(action).all()
        self.steps += 1
        over = self.steps == self.length
        reward = {
            "one": 1.0,
            "sign": self.sign,
            "one at the end": float(over),
            "matching": float((np.sum(action) > 0) == (self.sign > 0)),
            "nearness": -float((np.sum(action) - self.sign / 2) ** 2),
        }[self.pays]
        return self.look(), reward, over and self.ends, over and not self.ends, {}


gym.register("Probe-v0", Probe)
