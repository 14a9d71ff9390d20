"""Copies of any environment, resumed by replaying the present episode's actions from its seed."""

from collections.abc import Iterator
from typing import Any
from zlib import crc32

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, flatdim, flatten

from trustlab.plugin import State
from trustlab.tasks.gym import instability
from trustlab.tasks.gym.copies import Outcome
from trustlab.tasks.gym.making import layers, make_env, time_limit
from trustlab.tasks.gym.randomness import is_foreign
from trustlab.tasks.gym.settings import GymSettings

LONGEST_REPLAY = 50_000
"""An episode that is older restarts on resuming."""


class Episode:
    """One environment, and what it takes to bring a new one to the same point."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.env = env
        self._shown, self._taken = env.observation_space, env.action_space
        self.seed = 0
        self.actions: list[Any] = []
        self.checksum = 0
        """Of every observation and reward so far."""

    def reset(self, seed: int) -> np.ndarray:
        self.seed, self.actions, self.checksum = seed, [], 0
        return self._note(self.env.reset(seed=seed)[0])

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        if len(self.actions) <= LONGEST_REPLAY:
            self.actions.append(action.copy())
        space: Any = self._taken
        given = (
            int(action + space.start) if isinstance(space, Discrete) else action.reshape(space.shape).copy()
        )
        instability.reports.clear()
        observation, paid, terminated, truncated, _ = self.env.step(given)
        reward = np.asarray(np.nan if instability.reports else paid, float)
        self.checksum = crc32(reward.tobytes(), self.checksum)
        return self._note(observation), reward.item(), bool(terminated), bool(truncated)

    def _note(self, observation: Any) -> np.ndarray:
        flat = observation if isinstance(self._shown, Box) else flatten(self._shown, observation)
        flat = np.array(flat, float).ravel()
        self.checksum = crc32(flat.data, self.checksum)
        return flat

    def witness(self) -> int:
        """Also covers the attributes of the user's classes, where a memory of earlier episodes would be."""
        attributes = [vars(layer) for layer in layers(self.env) if is_foreign(type(layer))]
        return crc32(b"".join(_plain_values(attributes)), self.checksum)


def _plain_values(value: Any, depth: int = 5) -> Iterator[bytes]:
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield value.tobytes()
    elif isinstance(value, int | float):
        yield repr(value).encode()
    elif depth and isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _plain_values(item, depth - 1)


class ReplayedCopies:
    def __init__(self, settings: GymSettings, size: int) -> None:
        self._episodes = [Episode(make_env(settings)) for _ in range(size)]
        env = self._episodes[0].env
        self.time_limit = time_limit(env)
        self._features = flatdim(env.observation_space)
        self.observation_space: gymnasium.Space = Box(-np.inf, np.inf, (self._features,), np.float64)
        actions: Any = env.action_space
        self.action_space: gymnasium.Space = (
            Discrete(int(actions.n))
            if isinstance(actions, Discrete)
            else Box(actions.low.ravel(), actions.high.ravel(), dtype=actions.dtype)
        )

    def reset(self, copy: int, seed: int) -> np.ndarray:
        return self._episodes[copy].reset(seed)

    def step(self, actions: np.ndarray, only: np.ndarray | None = None) -> Outcome:
        if isinstance(space := self.action_space, Box):
            actions = np.clip(actions, space.low, space.high).astype(space.dtype)
        episodes = self._episodes if only is None else [self._episodes[copy] for copy in only]
        outcomes = [episode.step(action) for episode, action in zip(episodes, actions, strict=True)]
        successors, rewards, terminated, truncated = map(np.array, zip(*outcomes, strict=True))
        return successors, rewards, terminated, truncated

    def get_state(self, copy: int) -> State:
        episode = self._episodes[copy]
        if len(episode.actions) > LONGEST_REPLAY:
            return {}
        return {"seed": str(episode.seed), "actions": np.array(episode.actions), "witness": episode.witness()}

    def set_state(self, copy: int, state: State) -> bool:
        if not state:
            return False
        episode = self._episodes[copy]
        episode.reset(int(state["seed"]))
        for action in state["actions"]:
            _, _, terminated, truncated = episode.step(action)
            if terminated or truncated:
                return False
        return episode.witness() == state["witness"]

    def close(self) -> None:
        for episode in self._episodes:
            episode.env.close()
