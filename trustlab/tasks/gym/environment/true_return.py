"""The rewards and the episodes of a task, as they are inside the wrappers that shape its training."""

from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np


class Monitor(gymnasium.Wrapper):
    """The innermost wrapper, which records the task's own rewards and episode ends."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.summed_reward = 0.0
        self.terminated = self.truncated = False
        self.holds_episode = False
        """While set, a reset leaves the task where it is."""
        self._latest: tuple[Any, dict[str, Any]] = None, {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self.holds_episode and not (self.terminated or self.truncated):
            return deepcopy(self._latest[0]), dict(self._latest[1])
        if not self.holds_episode:
            self.summed_reward, self.terminated, self.truncated = 0.0, False, False
        observation, info = self._latest = self.env.reset(seed=seed, options=options)
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not (self.terminated or self.truncated):
            self.summed_reward += float(np.asarray(reward).item())
            self.terminated, self.truncated = bool(terminated), bool(truncated)
        self._latest = observation, info
        return observation, reward, terminated, truncated, info


class TrueReturn(gymnasium.Wrapper):
    """The outermost wrapper, which returns the rewards and episode ends that the `monitor` recorded.

    Where only a wrapper terminates, as on a lost life, the wrappers are reset and the task goes on. A
    wrapper's time limit stands, since the task may have no other.
    """

    def __init__(self, env: gymnasium.Env, monitor: Monitor) -> None:
        super().__init__(env)
        self._monitor = monitor

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._monitor.holds_episode = False
        first = self.env.reset(seed=seed, options=options)
        self._monitor.holds_episode = True
        return first

    def step(self, action: Any) -> Any:
        monitor = self._monitor
        observation, _, terminated, truncated, info = self.env.step(action)
        if terminated and not (truncated or monitor.terminated or monitor.truncated):
            observation, again = self.env.reset()
            info = {**(info or {}), **(again or {})}
        reward, monitor.summed_reward = monitor.summed_reward, 0.0
        return observation, reward, monitor.terminated, truncated or monitor.truncated, info
