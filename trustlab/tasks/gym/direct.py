"""HalfCheetah, Walker2d and Hopper through `mj_step` alone, equal to Gymnasium's to the bit."""

import inspect
from typing import Any, cast

import mujoco
import numpy as np

from trustlab.plugin import State
from trustlab.tasks.gym import instability
from trustlab.tasks.gym.copies import Outcome
from trustlab.tasks.gym.lean_model import lean_model
from trustlab.tasks.gym.making import make_env, time_limit
from trustlab.tasks.gym.settings import GymSettings

TASKS = {f"{name}-v{version}" for name in ("HalfCheetah", "Walker2d", "Hopper") for version in (4, 5)}
KEYWORDS = {
    "ctrl_cost_weight",
    "exclude_current_positions_from_observation",
    "forward_reward_weight",
    "frame_skip",
    "healthy_angle_range",
    "healthy_reward",
    "healthy_state_range",
    "healthy_z_range",
    "max_episode_steps",
    "reset_noise_scale",
    "terminate_when_unhealthy",
}
FASTEST_OBSERVED = 10
"""Walker2d and Hopper clip the velocities that they show."""


class DirectCopies:
    """All copies take turns in one MjData, which stays in cache. A copy is only its row of `_states`."""

    @staticmethod
    def applies(settings: GymSettings) -> bool:
        return settings.id in TASKS and not settings.wrappers and KEYWORDS.issuperset(settings.keywords)

    def __init__(self, settings: GymSettings, size: int) -> None:
        env = make_env(settings)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.time_limit = time_limit(env)
        self._env = cast(Any, env.unwrapped)
        parameters = inspect.signature(type(self._env)).parameters
        self._task = {name: parameter.default for name, parameter in parameters.items()} | settings.keywords
        self._falls = "healthy_reward" in self._task
        self._pays_for_the_fall = settings.id.endswith("v4") and self._task.get("terminate_when_unhealthy")
        self._first_shown = int(self._task["exclude_current_positions_from_observation"])
        self._low, self._high = self._env.action_space.low, self._env.action_space.high
        self._dt = self._env.dt

        self._model = lean_model(self._env.fullpath)
        self._data = mujoco.MjData(self._model)
        self._live = _fields(self._data)
        self._joints = joints = self._model.nq
        self._states = np.zeros((size, 3 * joints))  # Positions, velocities and the solver's warm start.
        self._controls = np.zeros((size, len(self._low)))
        self._ages = np.zeros(size, int)
        self._rows = [(*np.split(state, 3), self._controls[copy]) for copy, state in enumerate(self._states)]

    def reset(self, copy: int, seed: int) -> np.ndarray:
        observation, _ = self._env.reset(seed=seed)
        for kept, live in zip(self._rows[copy], _fields(self._env.data), strict=True):
            kept[...] = live
        self._ages[copy] = 0
        return observation

    def step(self, actions: np.ndarray, only: np.ndarray | None = None) -> Outcome:
        at = slice(None) if only is None else only
        controls = np.minimum(np.maximum(actions, self._low), self._high).astype(np.float32, copy=False)
        self._controls[at] = controls
        before = self._states[at, 0].copy()
        self._simulate(self._rows if only is None else [self._rows[copy] for copy in only])
        self._ages[at] += 1

        task, state = self._task, self._states[at, : 2 * self._joints]
        successors = state[:, self._first_shown :].copy()
        rewards = task["forward_reward_weight"] * ((state[:, 0] - before) / self._dt)
        terminated = np.zeros(len(state), bool)
        if self._falls:
            velocities = successors[:, -self._joints :]
            np.minimum(np.maximum(velocities, -FASTEST_OBSERVED), FASTEST_OBSERVED, out=velocities)
            healthy = self._healthy(state)
            rewards += task["healthy_reward"] * (1 if self._pays_for_the_fall else healthy)
            if task["terminate_when_unhealthy"]:
                terminated = ~healthy
        rewards -= task["ctrl_cost_weight"] * np.add.reduce(controls * controls, axis=1)
        return successors, rewards, terminated, self._ages[at] >= (self.time_limit or np.inf)

    def _simulate(self, rows: list[tuple[np.ndarray, ...]]) -> None:
        model, data, frames = self._model, self._data, self._env.frame_skip
        qpos, qvel, warm_start, ctrl = self._live
        mj_step, unstable = mujoco.mj_step, instability.reports
        unstable.clear()
        for position, velocity, guess, control in rows:
            qpos[...] = position
            qvel[...] = velocity
            warm_start[...] = guess
            ctrl[...] = control
            mj_step(model, data, frames)
            position[...] = qpos
            velocity[...] = qvel
            guess[...] = warm_start
            if unstable:
                position[...] = np.nan
                unstable.clear()
                mujoco.mj_resetData(model, data)  # MuJoCo reports each kind of trouble once for an MjData.

    def _healthy(self, state: np.ndarray) -> np.ndarray:
        task = self._task
        healthy = _between(state[:, 1], task["healthy_z_range"])
        healthy &= _between(state[:, 2], task["healthy_angle_range"])
        if "healthy_state_range" in task:
            healthy &= _between(state[:, 2:], task["healthy_state_range"]).all(axis=1)
        return healthy

    def get_state(self, copy: int) -> State:
        return {"physics": self._states[copy].copy(), "age": int(self._ages[copy])}

    def set_state(self, copy: int, state: State) -> bool:
        self._states[copy], self._ages[copy] = state["physics"], state["age"]
        return True

    def close(self) -> None:
        self._env.close()


def _fields(data: mujoco.MjData) -> tuple[np.ndarray, ...]:
    """All that the next step depends on."""
    return data.qpos, data.qvel, data.qacc_warmstart, data.ctrl


def _between(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (bounds[0] < values) & (values < bounds[1])
