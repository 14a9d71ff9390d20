"""MetaWorld's push-v3 through MuJoCo alone. Its own `step` spends most of its time in Python.

The motion equals MetaWorld's to the bit. Observations and rewards (version 2) are worked out for all copies
at once, and differ from its own by rounding.
"""

from functools import cache
from typing import Any, cast

import mujoco
import numpy as np

from trustlab.plugin import Spaces, State
from trustlab.tasks.gym.environment import instability, meta_world
from trustlab.tasks.gym.environment.factory import make_env, time_limit
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping.copies import Outcome, agrees

BODIES = ("hand", "obj", "rightclaw", "leftclaw", "rightpad", "leftpad")
FINGERTIPS = ("rightEndEffector", "leftEndEffector")
FRAME = 18
"""Numbers that describe one moment. An observation is this moment, the one before, and the goal."""
_PUSH = {"env_name": "push-v3"}
_PHYSICS = mujoco.mjtState.mjSTATE_INTEGRATION


class PushCopies:
    """All copies take turns in the MjData of one environment, which also does their resets."""

    @staticmethod
    def applies(settings: GymSettings) -> bool:
        keywords = {key: value for key, value in settings.keywords.items() if key != "seed"}
        known = settings.id == meta_world.ID and keywords == _PUSH and not settings.wrappers
        return known and not settings.hide_features and _equals_metaworld()

    def __init__(self, settings: GymSettings, size: int) -> None:
        self._env = make_env(settings)
        self._task = task = cast(Any, self._env.unwrapped)
        self.spaces = Spaces.describe(self._env.observation_space, self._env.action_space)
        self.time_limit = time_limit(self._env)
        self._bodies = [task.model.body(name).id for name in BODIES]
        self._fingertips = [task.model.site(name).id for name in FINGERTIPS]
        self._kept = {
            "physics": np.zeros((size, mujoco.mj_stateSize(task.model, _PHYSICS))),
            "frame": np.zeros((size, FRAME)),
            "age": np.zeros(size, int),
            **{name: np.zeros((size, 3)) for name in ("aim", "goal", "first_puck", "first_grip")},
        }

    def reset(self, copy: int, seed: int) -> np.ndarray:
        observation, _ = self._env.reset(seed=seed)
        task, kept = self._task, self._kept
        mujoco.mj_getState(task.model, task.data, kept["physics"][copy], _PHYSICS)
        kept["frame"][copy], kept["goal"][copy], kept["age"][copy] = observation[:FRAME], observation[-3:], 0
        kept["aim"][copy] = task.data.mocap_pos[0]
        kept["first_puck"][copy], kept["first_grip"][copy] = task.obj_init_pos, task.init_tcp
        return observation

    def step(self, actions: np.ndarray, only: np.ndarray | None = None) -> Outcome:
        task, kept = self._task, self._kept
        at = np.arange(len(actions)) if only is None else only
        actions = actions.clip(-1, 1).astype(np.float32)
        moved = kept["aim"][at] + actions[:, :3] * task.action_scale
        kept["aim"][at] = moved.clip(task.mocap_low, task.mocap_high)
        kept["age"][at] += 1
        bodies, fingertips, turn = self._simulate(at, actions[:, 3])

        hand, puck, right_claw, left_claw = bodies[:, :4].swapaxes(0, 1)
        frame = np.zeros((len(at), FRAME))
        frame[:, :3], frame[:, 4:7] = hand, puck
        frame[:, 3] = np.minimum(_length(right_claw - left_claw) / 0.1, 1)
        turn = np.roll(turn, -1, axis=1)  # As SciPy writes one: the scalar last, the largest part positive.
        frame[:, 7:11] = turn * np.sign(turn[np.arange(len(at)), np.abs(turn).argmax(1), None])
        bounds = task.sawyer_observation_space
        successors = np.hstack([frame, kept["frame"][at], kept["goal"][at]]).clip(bounds.low, bounds.high)
        kept["frame"][at] = frame

        rewards = self._rewards(at, frame, fingertips.mean(1), bodies[:, 4:, 1], actions[:, 3])
        return successors, rewards, np.zeros(len(at), bool), kept["age"][at] >= self.time_limit

    def _simulate(self, at: np.ndarray, efforts: np.ndarray) -> tuple[np.ndarray, ...]:
        """Gives the places of the bodies and of the fingertips, and the puck's quaternion."""
        model, data, n = self._task.model, self._task.data, len(at)
        bodies, fingertips, turn = np.zeros((n, len(BODIES), 3)), np.zeros((n, 2, 3)), np.zeros((n, 4))
        rotation = data.geom("objGeom").xmat
        for row, (copy, effort) in enumerate(zip(at.tolist(), efforts.tolist(), strict=True)):
            physics = self._kept["physics"][copy]
            mujoco.mj_setState(model, data, physics, _PHYSICS)
            data.mocap_pos, data.ctrl = self._kept["aim"][copy], (effort, -effort)
            instability.reports.clear()
            mujoco.mj_step(model, data, self._task.frame_skip)
            mujoco.mj_forward(model, data)
            mujoco.mj_getState(model, data, physics, _PHYSICS)
            bodies[row], fingertips[row] = data.xpos[self._bodies], data.site_xpos[self._fingertips]
            mujoco.mju_mat2Quat(turn[row], rotation)
            if instability.reports:
                bodies[row] = np.nan
                mujoco.mj_resetData(model, data)  # MuJoCo reports each kind of trouble once for an MjData.
        return bodies, fingertips, turn

    def _rewards(
        self, at: np.ndarray, frame: np.ndarray, grip: np.ndarray, pads: np.ndarray, efforts: np.ndarray
    ) -> np.ndarray:
        """For caging the puck, then gripping it, then bringing it near the goal. `pads` are their y."""
        goal, first_puck, first_grip = (self._kept[name][at] for name in ("goal", "first_puck", "first_grip"))
        puck, radius = frame[:, 4:7], self._task.TARGET_RADIUS
        margins = np.abs(np.abs(pads - first_puck[:, 1:2]) - 0.05)
        sides = _near(np.abs(pads - puck[:, 1:2]), 0.015, 0.05, margins)
        margin = _length((first_puck - first_grip)[:, ::2]) - 0.005
        caged = _both(_both(*sides.T), _near(_length((grip - puck)[:, ::2]), 0, 0.005, margin))
        held = caged + _both(caged, np.where(caged > 0.97, np.maximum(efforts, 0), 0))
        left = _length(puck - goal)
        pushed = 2 * held + 1 + 5 * _near(left, 0, radius, _length(first_puck - goal))
        touching = (_length(puck - grip) < 0.02) & (frame[:, 3] > 0)
        return np.where(left < radius, 10.0, np.where(touching, pushed, held))

    def get_state(self, copy: int) -> State:
        return {name: np.array(rows[copy]) for name, rows in self._kept.items()}

    def set_state(self, copy: int, state: State) -> bool:
        if "physics" not in state:  # It was stepped by `ReplayedCopies`, whose rounding differs.
            return False
        for name, rows in self._kept.items():
            rows[copy] = state[name]
        return True

    def close(self) -> None:
        self._env.close()


@cache
def _equals_metaworld() -> bool:
    settings = GymSettings.model_validate({"id": meta_world.ID} | _PUSH)
    return agrees(PushCopies(settings, 2), settings, tolerance=1e-5)


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt((vectors * vectors).sum(1))


def _near(x: np.ndarray, low: float, high: float, margin: np.ndarray) -> np.ndarray:
    """1 from `low` to `high`, with a long tail that is 0.1 at `margin` beyond them."""
    beyond = np.maximum(np.maximum(low - x, x - high), 0) / np.maximum(margin, 1e-30)
    return 1 / (1 + 9 * beyond * beyond)


def _both(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Hamacher's product: a soft `and` of numbers from 0 to 1."""
    return a * b / np.maximum(a + b - a * b, 1e-300)
