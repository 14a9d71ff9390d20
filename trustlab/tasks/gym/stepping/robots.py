"""The observations and rewards of Gymnasium's MuJoCo tasks, worked out for many copies at once.

The order and the precision of every operation are Gymnasium's, since they decide the last bit. Controls are
float32, and so is their cost.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

FASTEST_OBSERVED = 10
"""Where some tasks clip the velocities and forces that they observe."""

Task = SimpleNamespace
"""The environment's keywords, and its `model`, `dt` and whether it is `v4`."""
Readings = SimpleNamespace
"""Fields of MjData by name, each with a leading axis of copies."""
Result = tuple[list[np.ndarray], np.ndarray, np.ndarray | None]
"""The parts of the successors, the rewards, and which copies terminated if any can."""


class Robot(NamedTuple):
    result: Callable[[Task, Readings, Readings, np.ndarray], Result]
    """From the readings before and after a step, and its controls."""
    fields: tuple[str, ...] = ()
    """What it reads besides positions and velocities."""
    planar: bool = False
    """Whether `lean_model` serves it."""


def _squares(values: np.ndarray) -> np.ndarray:
    flat = values if values.ndim == 2 else values.reshape(len(values), -1)
    return np.add.reduce(flat * flat, axis=1)


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors))


def _clip(values: np.ndarray, low: float = -FASTEST_OBSERVED, high: float = FASTEST_OBSERVED) -> np.ndarray:
    return np.minimum(np.maximum(values, low), high)


def _between(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (bounds[0] < values) & (values < bounds[1])


def _motion(task: Task, now: Readings, place: int) -> list[np.ndarray]:
    """Positions and velocities. The first `place` positions say where the robot is, and may be left out."""
    excluded = getattr(task, "exclude_current_positions_from_observation", True)
    return [now.qpos[:, place * excluded :], now.qvel]


def _progress(task: Task, before: np.ndarray, now: np.ndarray) -> np.ndarray:
    return getattr(task, "forward_reward_weight", 1) * ((now - before) / task.dt)


def _survival(task: Task, healthy: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Its reward, and which copies terminate. Version 4 also pays for the step of the fall."""
    ends = task.terminate_when_unhealthy
    return task.healthy_reward * (1 if task.v4 and ends else healthy), ~healthy if ends else None


def _runner(place: int) -> Callable[..., Result]:
    def result(task: Task, before: Readings, now: Readings, controls: np.ndarray) -> Result:
        progress = _progress(task, before.qpos[:, 0], now.qpos[:, 0])
        return _motion(task, now, place), progress - task.ctrl_cost_weight * _squares(controls), None

    return result


def _walker(task: Task, before: Readings, now: Readings, controls: np.ndarray) -> Result:
    height, angle = now.qpos[:, 1], now.qpos[:, 2]
    healthy = _between(height, task.healthy_z_range) & _between(angle, task.healthy_angle_range)
    if hasattr(task, "healthy_state_range"):
        healthy &= _between(np.concatenate([now.qpos[:, 2:], now.qvel], 1), task.healthy_state_range).all(1)
    alive, terminated = _survival(task, healthy)
    gain = _progress(task, before.qpos[:, 0], now.qpos[:, 0]) + alive
    positions, velocities = _motion(task, now, 1)
    return [positions, _clip(velocities)], gain - task.ctrl_cost_weight * _squares(controls), terminated


def _ant(task: Task, before: Readings, now: Readings, controls: np.ndarray) -> Result:
    (low, high), height = task.healthy_z_range, now.qpos[:, 2]
    alive, terminated = _survival(task, (low <= height) & (height <= high))
    observed, cost = _motion(task, now, 2), task.ctrl_cost_weight * _squares(controls)
    if not task.v4 or task.use_contact_forces:
        forces = _clip(now.cfrc_ext, *task.contact_force_range)
        cost = cost + task.contact_cost_weight * _squares(forces)
        observed += [forces] if task.v4 else [forces[:, 1:]] * bool(task.include_cfrc_ext_in_observation)
    torso = task.model.body("torso").id
    progress = _progress(task, before.xpos[:, torso, 0], now.xpos[:, torso, 0])
    return observed, progress + alive - cost, terminated


_BODY = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}
"""What a humanoid observes besides its motion, with the leading rows that version 5 leaves out."""


def _body(task: Task, now: Readings) -> list[np.ndarray]:
    return _motion(task, now, 2) + [
        getattr(now, name)[:, 0 if task.v4 else skipped :]
        for name, skipped in _BODY.items()
        if task.v4 or getattr(task, f"include_{name}_in_observation") is True
    ]


def _humanoid(task: Task, before: Readings, now: Readings, controls: np.ndarray) -> Result:
    masses = task.model.body_mass
    start, stop = (
        np.array([np.einsum("b,bj->j", masses, places)[0] for places in readings.xipos]) / masses.sum()
        for readings in (before, now)
    )
    alive, terminated = _survival(task, _between(now.qpos[:, 2], task.healthy_z_range))
    cost = task.ctrl_cost_weight * _squares(controls.astype(float))
    if not task.v4:
        cost += _clip(task.contact_cost_weight * _squares(now.cfrc_ext), *task.contact_cost_range)
    return _body(task, now), _progress(task, start, stop) + alive - cost, terminated


def _standing_up(task: Task, before: Readings, now: Readings, controls: np.ndarray) -> Result:
    effort = getattr(task, "ctrl_cost_weight", 0.1) * _squares(controls.astype(float))
    impact = getattr(task, "impact_cost_weight", 5e-7) * _squares(now.cfrc_ext)
    impact = _clip(impact, *getattr(task, "impact_cost_range", (-np.inf, 10)))
    return _body(task, now), now.qpos[:, 2] / task.model.opt.timestep - effort - impact + 1, None


def _reacher(task: Task, before: Readings, now: Readings, controls: np.ndarray) -> Result:
    tip, target = (task.model.body(name).id for name in ("fingertip", "target"))
    gap, angles = now.xpos[:, tip] - now.xpos[:, target], now.qpos[:, :2]
    observed = [np.cos(angles), np.sin(angles), now.qpos[:, 2:], now.qvel[:, :2]]
    if task.v4:
        earlier_gap = before.xpos[:, tip] - before.xpos[:, target]
        return [*observed, gap], -_length(earlier_gap) - _squares(controls), None
    rewards = -_length(gap) * task.reward_dist_weight - _squares(controls) * task.reward_control_weight
    return [*observed, gap[:, :2]], rewards, None


def _pusher(task: Task, before: Readings, now: Readings, controls: np.ndarray) -> Result:
    tip, pushed, goal = (now.xpos[:, task.model.body(name).id] for name in ("tips_arm", "object", "goal"))
    rewards = (
        -_length(pushed - goal) * task.reward_dist_weight - _squares(controls) * task.reward_control_weight
    )
    rewards -= _length(pushed - tip) * task.reward_near_weight
    return [now.qpos[:, :7], now.qvel[:, :7], tip, pushed, goal], rewards, None


def _pendulum(task: Task, before: Readings, now: Readings, controls: np.ndarray) -> Result:
    fell = abs(now.qpos[:, 1]) > 0.2
    return [now.qpos, now.qvel], np.ones(len(fell)) if task.v4 else 1.0 - fell, fell


def _double_pendulum(task: Task, before: Readings, now: Readings, controls: np.ndarray) -> Result:
    angles, (x, _, height) = now.qpos[:, 1:], now.site_xpos[:, 0].T
    forces = now.qfrc_constraint if task.v4 else now.qfrc_constraint[:, :1]
    observed = [now.qpos[:, :1], np.sin(angles), np.cos(angles), _clip(now.qvel), _clip(forces)]
    # A number's `** 2` calls pow, as `float_power` does, which now and then rounds otherwise than a product.
    aside, below, inner, outer = np.float_power([x, height - 2, *now.qvel[:, 1:].T], 2)
    alive = 10 if task.v4 else task.healthy_reward * (height > 1)
    return observed, alive - (0.01 * aside + below) - (0.001 * inner + 0.005 * outer), height <= 1


ROBOTS = {
    "HalfCheetah": Robot(_runner(1), planar=True),
    "Walker2d": Robot(_walker, planar=True),
    "Hopper": Robot(_walker, planar=True),
    "Swimmer": Robot(_runner(2)),
    "Ant": Robot(_ant, ("xpos", "cfrc_ext")),
    "Humanoid": Robot(_humanoid, ("xipos", *_BODY)),
    "HumanoidStandup": Robot(_standing_up, (*_BODY,)),
    "Reacher": Robot(_reacher, ("xpos",)),
    "Pusher": Robot(_pusher, ("xpos",)),
    "InvertedPendulum": Robot(_pendulum),
    "InvertedDoublePendulum": Robot(_double_pendulum, ("site_xpos", "qfrc_constraint")),
}
