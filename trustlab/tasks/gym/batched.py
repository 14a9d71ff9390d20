"""The training environments of a pack."""

import math
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from trustlab.plugin import Run, State, Step
from trustlab.tasks.gym.rewards import Bonuses, Corrupter
from trustlab.tasks.gym.seeds import episode_seed
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping import make_copies
from trustlab.tasks.gym.stepping.classic import ClassicCopies
from trustlab.tasks.gym.stepping.copies import Copies


def settings_of(runs: Sequence[Run]) -> list[GymSettings]:
    return [cast(GymSettings, run.settings.env) for run in runs]


def make_batch(runs: Sequence[Run], copies: int) -> "GymBatch":
    return GymBatch(runs, copies, make_copies(settings_of(runs)[0], len(runs), copies))


class GymBatch:
    """Adds resets, bonuses and corruption to `runs × copies` copies. Each episode has a seed of its own."""

    def __init__(self, runs: Sequence[Run], copies: int, simulator: Copies) -> None:
        self.spaces = spaces = simulator.spaces
        self.observation_space, self.action_space = spaces.observation_space, spaces.action_space
        self.broken = np.zeros(len(runs), bool)
        """The runs whose simulation has been unstable or non-finite. They get zeros and a new episode."""
        self._simulator = simulator
        self._seeds = [run.seed for run in runs]
        self._copies = copies
        tasks = settings_of(runs)
        self._bonuses = Bonuses(tasks)
        corruptions = [task.corruption for task in tasks]
        self._corrupter = Corrupter(corruptions, self._seeds, runs[0].settings.train.span, copies)
        self._shape = len(runs), copies
        self._action_shape = (-1,) if spaces.discrete else (len(runs) * copies, -1)
        self._episodes = [0] * (len(runs) * copies)
        self._observations = np.zeros((*self._shape, spaces.width))
        self._begin_episodes(range(len(self._episodes)))
        plain = isinstance(simulator, ClassicCopies) and not (self._bonuses.any or any(corruptions))
        self._in_place = cast(ClassicCopies, simulator).in_place(len(runs)) if plain else None
        self._clean = np.zeros(self._shape, bool)

    def observe(self) -> np.ndarray:
        return self._observations

    def step(self, actions: np.ndarray) -> Step:
        if self._in_place:  # For a small pack of a cheap task, what is below would cost more than the step.
            advance, given, (successors, raw, terminated, truncated) = self._in_place
            given[...], self._observations = actions, successors
            self._corrupter.calls += 1
            if advance():
                self._observations = successors.copy()
                self._begin_episodes(np.flatnonzero(terminated | truncated).tolist())
            return Step(self._observations, successors, actions, raw, raw, self._clean, terminated, truncated)
        before, shape = self._observations, self._shape
        flat, raw, terminated, truncated = self._simulator.step(actions.reshape(self._action_shape))
        if not math.isfinite(np.vdot(flat, flat) + np.vdot(raw, raw)):  # Far quicker than a test of each.
            bad = self._replace_non_finite(flat, ~np.isfinite(raw))
            raw[bad], terminated[bad] = 0, True
        self._observations = successors = flat.reshape(before.shape)
        true_rewards = self._bonuses.add(raw.reshape(shape), successors)
        rewards, corrupted = self._corrupter(true_rewards, before, actions, successors)
        if ended := (terminated | truncated).nonzero()[0].tolist():
            self._observations = successors.copy()
            self._begin_episodes(ended)
        terminated, truncated = terminated.reshape(shape), truncated.reshape(shape)
        return Step(
            self._observations, successors, actions, rewards, true_rewards, corrupted, terminated, truncated
        )

    def _begin_episodes(self, places: Iterable[int]) -> None:
        """`places` index the copies of all runs, laid end to end."""
        flat = self._observations.reshape(len(self._episodes), -1)
        for at in places:
            run, copy = divmod(at, self._copies)
            seed = episode_seed(self._seeds[run], "environment", copy, self._episodes[at])
            self._episodes[at] += 1
            flat[at] = self._simulator.reset(at, seed)
        if not math.isfinite(np.vdot(flat, flat)):
            self._replace_non_finite(flat)

    def _replace_non_finite(self, flat: np.ndarray, also: np.ndarray | bool = False) -> np.ndarray:
        """Blanks the observations that aren't finite, marks their runs broken, and says which they are."""
        bad = ~np.isfinite(flat).all(axis=1) | also
        flat[bad] = np.arange(self.spaces.width) >= self.spaces.features  # Every option is legal.
        self.broken |= bad.reshape(self._shape).any(axis=1)
        return bad

    def _places(self, run: int) -> range:
        return range(run * self._copies, (run + 1) * self._copies)

    def get_state(self, run: int) -> State:
        return {
            "calls": self._corrupter.calls,
            "broken": bool(self.broken[run]),
            "episodes": np.array([self._episodes[at] for at in self._places(run)]),
            "observations": self._observations[run].copy(),
            "copies": [self._simulator.get_state(at) for at in self._places(run)],
        }

    def set_state(self, run: int, state: State) -> bool:
        self._corrupter.calls = state["calls"]
        self.broken[run] = state["broken"]
        self._observations = self._observations.copy()  # Replaying an episode may write where they were.
        self._observations[run] = state["observations"]
        lost = []
        for at, episodes, saved in zip(self._places(run), state["episodes"], state["copies"], strict=True):
            self._episodes[at] = int(episodes)
            if not self._simulator.set_state(at, saved):
                lost.append(at)
        self._begin_episodes(lost)
        return not lost

    def close(self) -> None:
        self._simulator.close()
