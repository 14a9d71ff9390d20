"""The training environments of a pack."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from trustlab.plugin import Run, State, Step
from trustlab.tasks.gym.bonus import Bonuses
from trustlab.tasks.gym.copies import Copies, episode_seed
from trustlab.tasks.gym.corruptions import Corrupter
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.simulators import simulator_for


def tasks_of(runs: Sequence[Run]) -> list[GymSettings]:
    return [cast(GymSettings, run.settings.env) for run in runs]


def make_batch(runs: Sequence[Run], copies: int) -> "GymBatch":
    task = tasks_of(runs)[0]
    return GymBatch(runs, copies, simulator_for(task)(task, len(runs) * copies))


class GymBatch:
    """Adds resets, bonuses and corruption to `runs × copies` copies. Each episode has a seed of its own."""

    def __init__(self, runs: Sequence[Run], copies: int, simulator: Copies) -> None:
        self.observation_space, self.action_space = simulator.observation_space, simulator.action_space
        self.broken = np.zeros(len(runs), bool)
        """The runs whose simulation has been unstable or non-finite. They get zeros and a new episode."""
        self._simulator = simulator
        self._seeds = [run.seed for run in runs]
        self._copies = copies
        tasks = tasks_of(runs)
        self._bonuses = Bonuses(tasks)
        corruptions = [task.corruption for task in tasks]
        self._corrupter = Corrupter(corruptions, self._seeds, runs[0].settings.train.steps, copies)
        self._episodes = np.zeros((len(runs), copies), int)
        self._observations = np.zeros((len(runs), copies, *(self.observation_space.shape or ())))
        for run, copy in np.ndindex(self._episodes.shape):
            self._begin_episode(run, copy)

    def observe(self) -> np.ndarray:
        return self._observations

    def step(self, actions: np.ndarray) -> Step:
        before, shape = self._observations, self._episodes.shape
        flat, paid, terminated, truncated = self._simulator.step(actions.reshape(-1, *actions.shape[2:]))
        if not math.isfinite(flat.sum() + paid.sum()):
            bad = ~(np.isfinite(flat).all(axis=1) & np.isfinite(paid))
            flat[bad], paid[bad], terminated[bad] = 0, 0, True
            self.broken |= bad.reshape(shape).any(axis=1)
        self._observations = successors = flat.reshape(before.shape)
        true_rewards = self._bonuses.add(paid.reshape(shape), successors)
        rewards, corrupted = self._corrupter(true_rewards, before, actions, successors)
        if ended := (terminated | truncated).nonzero()[0].tolist():
            self._observations = successors.copy()
            for index in ended:
                self._begin_episode(*divmod(index, self._copies))
        terminated, truncated = terminated.reshape(shape), truncated.reshape(shape)
        return Step(
            self._observations, successors, actions, rewards, true_rewards, corrupted, terminated, truncated
        )

    def _begin_episode(self, run: int, copy: int) -> None:
        seed = episode_seed(self._seeds[run], "environment", copy, self._episodes[run, copy])
        self._episodes[run, copy] += 1
        observation = self._simulator.reset(run * self._copies + copy, seed)
        finite = np.isfinite(observation).all()
        self._observations[run, copy] = observation if finite else 0
        self.broken[run] |= not finite

    def get_state(self, run: int) -> State:
        return {
            "calls": self._corrupter.calls,
            "broken": bool(self.broken[run]),
            "episodes": self._episodes[run].copy(),
            "observations": self._observations[run].copy(),
            "copies": [self._simulator.get_state(run * self._copies + copy) for copy in range(self._copies)],
        }

    def set_state(self, run: int, state: State) -> bool:
        self._corrupter.calls = state["calls"]
        self.broken[run] = state["broken"]
        self._episodes[run] = state["episodes"]
        self._observations[run] = state["observations"]
        exact = True
        for copy, saved in enumerate(state["copies"]):
            if not self._simulator.set_state(run * self._copies + copy, saved):
                self._begin_episode(run, copy)
                exact = False
        return exact

    def close(self) -> None:
        self._simulator.close()
