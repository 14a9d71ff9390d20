"""Gymnasium's five classic-control tasks in C, equal to its own to the bit."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast
from zlib import crc32

import numpy as np

from trustlab.plugin import Spaces, State
from trustlab.tasks.gym.compiled import library
from trustlab.tasks.gym.environment.factory import make_env, time_limit, without_hidden
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping.copies import Outcome, replay
from trustlab.tasks.gym.stepping.replayed import LONGEST_REPLAY

CART_POLE, PENDULUM, MOUNTAIN_CAR, CONTINUOUS_CAR, ACROBOT = range(5)
TASKS: dict[str, tuple[int, dict[str, float]]] = {
    "CartPole-v0": (CART_POLE, {"sutton_barto_reward": False}),
    "CartPole-v1": (CART_POLE, {"sutton_barto_reward": False}),
    "Pendulum-v1": (PENDULUM, {"g": 10.0}),
    "MountainCar-v0": (MOUNTAIN_CAR, {"goal_velocity": 0}),
    "MountainCarContinuous-v0": (CONTINUOUS_CAR, {"goal_velocity": 0}),
    "Acrobot-v1": (ACROBOT, {}),
}
"""For each task, its number in classic.c, and its one keyword argument with the default."""
_ARRAYS = "physics ages history checksums order actions observations rewards terminated truncated first"


class _Copies(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("task", "features", "time_limit", "hidden")),
        ("keyword", ctypes.c_double),
        *((name, ctypes.c_void_p) for name in _ARRAYS.split()),
    )


class ClassicCopies:
    """Its state is that of `ReplayedCopies`, so a run may move to a machine without a compiler and back."""

    @staticmethod
    def applies(settings: GymSettings) -> bool:
        keywords = settings.keywords
        limit = keywords.pop("max_episode_steps", 1)
        return (
            settings.id in TASKS
            and not settings.wrappers
            and isinstance(limit, int)
            and 0 < limit <= LONGEST_REPLAY
            and all(
                key in TASKS[settings.id][1] and isinstance(keywords[key], int | float) for key in keywords
            )
            and library() is not None
            and _equals_gymnasium(settings.id)
        )

    def __init__(self, settings: GymSettings, size: int) -> None:
        with make_env(settings) as env:
            self.spaces = Spaces.describe(env.observation_space, env.action_space)
            self.time_limit = time_limit(env)
            self._visible = without_hidden(env.unwrapped.observation_space, settings)[1]
        self._task, defaults = TASKS[settings.id]
        features, limit = self.spaces.features, cast(int, self.time_limit)
        self._seeds = [0] * size
        self.physics = np.zeros((size, 4))
        self._ages, self._order = np.zeros((2, size), np.int64)
        self._history = np.zeros((size, limit), np.float32)
        self._checksums = np.zeros(size, np.uint32)
        self._actions = np.zeros(size if self.spaces.discrete else (size, 1), np.float32)
        self._outcome = np.zeros((size, features)), np.zeros(size), *np.zeros((2, size), bool)
        self._first = np.zeros(features)

        kept = self.physics, self._ages, self._history, self._checksums
        arrays = *kept, self._order, self._actions, *self._outcome, self._first
        keyword = sum(settings.keywords.get(key, default) for key, default in defaults.items())
        hidden = sum(1 << at for at in set(settings.hide_features))
        self._shared = ctypes.byref(
            _Copies(self._task, features, limit, hidden, keyword, *(array.ctypes.data for array in arrays))
        )
        self._compiled: Any = library()

    def reset(self, copy: int, seed: int) -> np.ndarray:
        self._seeds[copy] = seed
        self._compiled.reset(self._shared, copy, seed)
        if self._task == ACROBOT:  # It starts in float32, where NumPy has a sine and a cosine of its own.
            angles, whole = self.physics[copy, :2].astype(np.float32), np.empty(6)
            whole[0:4:2], whole[1:4:2], whole[4:] = np.cos(angles), np.sin(angles), self.physics[copy, 2:]
            self._first[...] = whole[self._visible]
            self._checksums[copy] = crc32(self._first.data)
        return self._first

    def step(self, actions: np.ndarray, only: np.ndarray | None = None) -> Outcome:
        successors, rewards, terminated, truncated = self._outcome
        if only is None:
            self._actions[...] = actions
            self._compiled.step(self._shared, len(rewards), 0)
            return successors.copy(), rewards, terminated, truncated
        n = len(only)
        self._actions[:n], self._order[:n] = actions, only
        self._compiled.step(self._shared, n, 1)
        return successors[:n].copy(), rewards[:n], terminated[:n], truncated[:n]

    def in_place(self, runs: int) -> tuple[Callable[[], int], np.ndarray, list[np.ndarray]]:
        """A function that steps all copies and says whether an episode ended; its actions; and its outcome.

        The arrays are `[runs, copies, ...]`, and are the same at every step.
        """
        actions, *outcome = (x.reshape(runs, -1, *x.shape[1:]) for x in (self._actions, *self._outcome))
        return partial(self._compiled.step, self._shared, len(self._actions), 0), actions, outcome

    def get_state(self, copy: int) -> State:
        taken, spaces = self._history[copy, : self._ages[copy]], self.spaces
        actions = taken.astype(int) if spaces.discrete else taken[:, None].clip(spaces.low, spaces.high)
        return {"seed": str(self._seeds[copy]), "actions": actions, "witness": int(self._checksums[copy])}

    def set_state(self, copy: int, state: State) -> bool:
        return bool(state) and replay(self, copy, state) == state["witness"]

    def close(self) -> None:
        pass


@cache
def _equals_gymnasium(name: str) -> bool:
    """A short trial, since another processor's NumPy or a later Gymnasium may round otherwise."""
    settings = GymSettings(id=name)
    ours = ClassicCopies(settings, 1)
    with make_env(settings) as env:
        env.action_space.seed(0)
        for seed in range(8):
            ours.reset(0, seed)
            env.reset(seed=seed)
            for _ in range(5):
                action = env.action_space.sample()
                same_reward = ours.step(np.array([action]))[1][0] == env.step(action)[1]
                state = cast(Any, env.unwrapped).state
                if not same_reward or not np.array_equal(ours.physics[0, : len(state)], state):
                    return False
    return True
