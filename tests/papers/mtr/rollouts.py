"""Made-up rollouts and actors for the loop's tests."""

import numpy as np
from gymnasium.spaces import Box

from trustlab.papers.mtr.trust.loop import TrustLoop
from trustlab.papers.mtr.trust.parts import Context, Experience
from trustlab.papers.mtr.trust.settings import PRESETS, TrustSettings

FEATURES, DIMENSIONS = 4, 2
ACTIONS = Box(-1, 1, (DIMENSIONS,))


def linear_actors(actors, observations):
    return observations @ actors.reshape(-1, FEATURES, DIMENSIONS), np.zeros((len(actors), 1, DIMENSIONS))


def context(preset="sd-ppo", actions=ACTIONS, actors=linear_actors, **trust):
    trust = {"critic": {"steps": 2}} | trust if preset == "critic-ppo" else trust
    settings = TrustSettings(**PRESETS[preset]["trust"] | trust)
    return Context(settings, 7, Box(-np.inf, np.inf, (FEATURES,)), actions, actors)


def make_loop(preset="sd-ppo", window_of_corruption=(0, np.inf), **trust):
    return TrustLoop(context(preset, **trust), window_of_corruption)


def rollout(index, n=512):
    """The reward is the successor's first number, less a cost of the clipped action, with a little noise."""
    random = np.random.default_rng(index)
    states, actions = random.normal(size=(n, FEATURES)), random.normal(size=(n, DIMENSIONS))
    successors = states + 0.3 * random.normal(size=states.shape)
    rewards = (
        1 + successors[:, 0] - 0.3 * (actions.clip(-1, 1) ** 2).sum(axis=1) + 0.02 * random.normal(size=n)
    )
    return Experience(index * n, states, states, successors, actions, rewards)


def biased(experience, rate, above=-np.inf):
    random, n = np.random.default_rng([experience.start, 1]), len(experience.rewards)
    corrupted = (random.random(n) < rate) & (experience.raw_observations[:, 0] > above)
    rewards = np.where(corrupted, random.uniform(-10, 0, n), experience.rewards)
    return experience._replace(rewards=rewards), corrupted


def actor(index):
    return 1 + 0.3 * np.random.default_rng([index, 2]).normal(size=FEATURES * DIMENSIONS)


def play(loop, indices, rate=0.3, above=-np.inf, n=512):
    verdicts = []
    for index in indices:
        verdicts.append(loop.review(*biased(rollout(index, n), rate, above)))
        loop.watch(actor(index))
    return verdicts
