"""Gymnasium's MuJoCo tasks through `mj_step` alone, equal to its own to the bit."""

import inspect
from collections.abc import Iterable
from functools import cache
from types import SimpleNamespace
from typing import Any, cast
from xml.etree import ElementTree

import mujoco
import numpy as np

from trustlab.plugin import Spaces, State
from trustlab.tasks.gym.environment import instability
from trustlab.tasks.gym.environment.factory import make_env, time_limit, without_hidden
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping.copies import Outcome, agrees, replay
from trustlab.tasks.gym.stepping.robots import ROBOTS

TASKS = {f"{name}-v{version}": robot for name, robot in ROBOTS.items() for version in (4, 5)}
del TASKS["Pusher-v4"]  # Gymnasium refuses it under MuJoCo 3.
KEYWORDS = {
    "contact_cost_range",
    "contact_cost_weight",
    "contact_force_range",
    "ctrl_cost_weight",
    "exclude_current_positions_from_observation",
    "forward_reward_weight",
    "frame_skip",
    "healthy_angle_range",
    "healthy_reward",
    "healthy_state_range",
    "healthy_z_range",
    "impact_cost_range",
    "impact_cost_weight",
    "include_cfrc_ext_in_observation",
    "include_cinert_in_observation",
    "include_cvel_in_observation",
    "include_qfrc_actuator_in_observation",
    "max_episode_steps",
    "reset_noise_scale",
    "reward_control_weight",
    "reward_dist_weight",
    "reward_near_weight",
    "terminate_when_unhealthy",
    "use_contact_forces",
}
CARRIED = ("qpos", "qvel", "qacc_warmstart")
"""With the controls and the time, all that the next step depends on."""


class DirectCopies:
    """All copies take turns in one MjData, which stays in cache. A copy is only its row of `_states`."""

    @staticmethod
    def applies(settings: GymSettings) -> bool:
        known = settings.id in TASKS and not settings.wrappers and KEYWORDS.issuperset(settings.keywords)
        return known and _equals_gymnasium(settings.id)

    def __init__(self, settings: GymSettings, size: int) -> None:
        env, self._robot = make_env(settings), TASKS[settings.id]
        self.spaces = Spaces.describe(env.observation_space, env.action_space)
        self.time_limit = time_limit(env)
        self._env = cast(Any, env.unwrapped)
        visible = without_hidden(self._env.observation_space, settings)[1]
        self._visible = visible if settings.hide_features else slice(None)
        self._model = lean_model(self._env.fullpath) if self._robot.planar else self._env.model
        self._data = mujoco.MjData(self._model)
        parameters = inspect.signature(type(self._env)).parameters
        keywords = {name: parameter.default for name, parameter in parameters.items()} | settings.keywords
        self._task = SimpleNamespace(
            **keywords, model=self._model, dt=self._env.dt, v4=settings.id[-1] == "4"
        )

        self._fields = {name: getattr(self._data, name) for name in (*CARRIED, *self._robot.fields)}
        self._stops = np.cumsum([field.size for field in self._fields.values()])
        self._states, self._before = np.zeros((2, size, self._stops[-1]))
        self._readings = self._read(self._before), self._read(self._states)
        self._controls = np.zeros((size, len(self.spaces.low)))
        self._given = self._controls.astype(np.float32)
        self._ages = np.zeros(size, int)
        self._times = [0.0] * size
        # Memory views copy a few numbers in half the time that arrays take.
        self._live = [field.reshape(-1).data for field in (self._data.ctrl, *self._fields.values())]
        self._rows = [
            [part.data for part in (control, *np.split(state, self._stops[:-1]))]
            for control, state in zip(self._controls, self._states, strict=True)
        ]

    def _read(self, states: np.ndarray) -> SimpleNamespace:
        parts = zip(self._fields.items(), np.split(states, self._stops[:-1], axis=1), strict=True)
        return SimpleNamespace(**{name: part.reshape(-1, *field.shape) for (name, field), part in parts})

    def reset(self, copy: int, seed: int) -> np.ndarray:
        observation, _ = self._env.reset(seed=seed)
        np.concatenate([getattr(self._env.data, name) for name in self._fields], None, out=self._states[copy])
        self._ages[copy], self._times[copy] = 0, 0.0
        return observation[self._visible]

    def step(self, actions: np.ndarray, only: np.ndarray | None = None) -> Outcome:
        """Where only some copies move, the results of the others are worked out too, and dropped."""
        controls = np.minimum(np.maximum(actions, self.spaces.low), self.spaces.high)
        self._given[... if only is None else only] = controls
        self._controls[...] = self._given
        self._before[...] = self._states
        self._simulate(range(len(self._rows)) if only is None else only.tolist())
        if only is None:
            self._ages += 1
        else:
            self._ages[only] += 1

        size = len(self._ages)
        parts, rewards, fell = self._robot.result(self._task, *self._readings, self._given)
        successors = np.concatenate([part if part.ndim == 2 else part.reshape(size, -1) for part in parts], 1)
        successors = np.ascontiguousarray(successors[:, self._visible])
        terminated = np.zeros(size, bool) if fell is None else fell
        truncated = self._ages >= (self.time_limit or np.inf)
        if only is None:
            return successors, rewards, terminated, truncated
        return successors[only], rewards[only], terminated[only], truncated[only]

    def _simulate(self, copies: Iterable[int]) -> None:
        model, data, frames = self._model, self._data, self._env.frame_skip
        rows, times = self._rows, self._times
        ctrl, qpos, qvel, warm_start, *further = self._live
        mj_step, unstable, forces = mujoco.mj_step, instability.reports, "cfrc_ext" in self._fields
        unstable.clear()
        for copy in copies:
            row, data.time = rows[copy], times[copy]
            ctrl[:], qpos[:], qvel[:], warm_start[:] = row[0], row[1], row[2], row[3]
            mj_step(model, data, frames)
            row[1][:], row[2][:], row[3][:], times[copy] = qpos, qvel, warm_start, data.time
            if further:
                if forces:
                    mujoco.mj_rnePostConstraint(model, data)
                for kept, live in zip(row[4:], further, strict=True):
                    kept[:] = live
            if unstable:
                for kept in row[1:]:
                    np.asarray(kept).fill(np.nan)
                unstable.clear()
                mujoco.mj_resetData(model, data)  # MuJoCo reports each kind of trouble once for an MjData.

    def get_state(self, copy: int) -> State:
        return {"physics": self._states[copy].copy(), "age": int(self._ages[copy])}

    def set_state(self, copy: int, state: State) -> bool:
        if "physics" not in state:  # It was stepped by `ReplayedCopies`.
            return bool(state) and replay(self, copy, state) == state["witness"]
        self._states[copy], self._ages[copy] = state["physics"], state["age"]
        ticks = np.full(state["age"] * self._env.frame_skip, self._model.opt.timestep)
        self._times[copy] = float(np.cumsum([0, *ticks])[-1])  # One by one, to round as MuJoCo's clock does.
        return True

    def close(self) -> None:
        self._env.close()


@cache
def _equals_gymnasium(name: str) -> bool:
    settings = GymSettings(id=name)
    return agrees(DirectCopies(settings, 2), settings)


def lean_model(path: str) -> mujoco.MjModel:
    """The model without the work that has no effect on its motion.

    It serves Gymnasium's planar robots, which have no sensors, equality constraints or joint friction.
    """
    original, root = mujoco.MjModel.from_xml_path(path), ElementTree.parse(path).getroot()
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag not in ("camera", "light", "texture", "material")]
        parent.attrib.pop("material", None)
    if not original.geom_conaffinity[1:].any():
        _list_floor_contacts(root, original)
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"))
    unused = mujoco.mjtDisableBit
    for stage in (unused.mjDSBL_SENSOR, unused.mjDSBL_EQUALITY, unused.mjDSBL_FRICTIONLOSS):
        model.opt.disableflags |= int(stage)
    return model


def _list_floor_contacts(root: ElementTree.Element, model: mujoco.MjModel) -> None:
    """Where limbs touch only the floor, geom 0, a list of those pairs replaces the search for collisions."""
    contacts = ElementTree.SubElement(root, "contact")
    for limb in range(1, model.ngeom):
        both = [0, limb]
        mixed = {  # As MuJoCo mixes the parameters of two geoms that it finds in contact.
            "condim": model.geom_condim[both].max(),
            "friction": model.geom_friction[both].max(axis=0)[[0, 0, 1, 2, 2]],
            "solref": model.geom_solref[both].mean(axis=0),
            "solimp": model.geom_solimp[both].mean(axis=0),
        }
        texts = {name: " ".join(map(repr, np.ravel(values).tolist())) for name, values in mixed.items()}
        ElementTree.SubElement(contacts, "pair", texts, geom1=model.geom(0).name, geom2=model.geom(limb).name)
    for geom in root.iter("geom"):
        geom.attrib.update(contype="0", conaffinity="0")
