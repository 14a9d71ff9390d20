"""Losses, networks and environments as a user writes them."""

import math

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import nn


def clipped(batch, now, params):
    """PPO's own."""
    ratio = (now.log_prob - batch.log_prob).exp()
    limited = ratio.clamp(1 - params["clip"], 1 + params["clip"])
    policy = -(batch.weights * torch.min(ratio * batch.advantages, limited * batch.advantages)).mean()
    value = 0.5 * (batch.value_weights * (now.values - batch.returns).square()).mean()
    return policy + params["value_weight"] * value - params["entropy_weight"] * now.entropy.mean()


def kl_penalty(batch, now, params):
    log_ratio = now.log_prob - batch.log_prob
    kl = (log_ratio.exp() - 1 - log_ratio).mean()
    policy = -(log_ratio.exp() * batch.advantages).mean() + params["beta"] * kl
    return policy + 0.25 * (now.values - batch.returns).square().mean(), {"kl": kl, "beta": params["beta"]}


def branching(batch, now, params):
    loss, named = kl_penalty(batch, now, params)
    return loss * (2 if named["kl"] > 1e-4 else math.exp(named["kl"])), {"noise": torch.randn(()).item()}


def normed(shape, outputs, params):
    width = params.get("width", 12)
    layers = nn.Linear(math.prod(shape), width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, outputs)
    return nn.Sequential(nn.Flatten(), *layers)


class Noisy(nn.Module):
    def __init__(self, shape, outputs, params):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(*shape, 9), nn.BatchNorm1d(9), nn.SiLU(), nn.Dropout(0.2))
        self.head = nn.Linear(9, outputs)

    def forward(self, x):
        return self.head(self.body(x + 0.01 * torch.randn_like(x)))


class Remembering(nn.Module):
    def __init__(self, shape, outputs, params):
        super().__init__()
        self.cell, self.hidden = nn.GRUCell(*shape, outputs), torch.zeros(outputs)

    def forward(self, x):
        outputs = self.cell(x, self.hidden.expand(len(x), -1))
        self.hidden = outputs.detach().mean(0)
        return outputs


class Convolutional(nn.Module):
    def __init__(self, shape, outputs, params):
        super().__init__()
        self.convolution, self.head = nn.Conv2d(shape[2], 4, 2), nn.Linear(4, outputs)

    def forward(self, images):
        return self.head(self.convolution(images.permute(0, 3, 1, 2)).tanh().mean((2, 3)))


def misspelt(batch, now, params):
    return now.logprob.mean()


def unreduced(batch, now, params):
    return -now.log_prob * batch.advantages


def constant(batch, now, params):
    return batch.advantages.mean()


def one_too_many(shape, outputs, params):
    return nn.Linear(*shape, outputs + 1)


def mismatched(shape, outputs, params):
    return nn.Sequential(nn.Linear(*shape, 8), nn.Linear(9, outputs))


ACTIONS = {
    "several": (MultiDiscrete([2, 3], start=[0, 25]), lambda a, up: a[0] == up and a[1] == 27),
    "binary": (MultiBinary(3), lambda a, up: list(a) == [up, 1, 1 - up]),
    "dict": (Dict(way=Discrete(2), bits=MultiBinary(2)), lambda a, up: a["way"] == up and a["bits"].all()),
    "mixed": (Tuple([Box(-1, 1, (1,)), Discrete(2, start=4)]), lambda a, up: a[0] > 0 and a[1] == 4 + up),
    "masked": (Discrete(4), lambda a, up: a // 2 == up),
    "far": (Box(0, 100, (1,)), lambda a, up: 1 - abs(a[0] - (70 if up else 30)) / 100),
    "plain": (Discrete(2), lambda a, up: a == up),
}


class Cue(gym.Env):
    """Ten steps that each show a sign, and pay at most 1 for the action that matches it."""

    def __init__(self, actions="plain", shape=(1,)):
        self.observation_space = Box(-1, 1, tuple(shape))
        (self.action_space, self.pay), self.masked = ACTIONS[actions], actions == "masked"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def show(self):
        self.up, odd = self.np_random.integers(2, size=2).tolist()
        self.legal = np.arange(4) % 2 == odd
        observation = np.full(self.observation_space.shape, 2 * self.up - 1, np.float32)
        return observation, {"action_mask": self.legal} if self.masked else {}

    def step(self, action):
        assert self.action_space.contains(action) and (not self.masked or self.legal[action])
        reward, self.steps = float(np.sum(self.pay(action, self.up))), self.steps + 1
        observation, info = self.show()
        return observation, reward, self.steps == 10, False, info
