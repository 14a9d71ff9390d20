"""Finds out, by trying it, whether and how a task's vector environment can be stepped as a batch."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, cast

import numpy as np
from gymnasium import Space
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.random import Generator, RandomState

from trustlab.errors import InputError
from trustlab.plugin import LONGEST_EPISODE
from trustlab.tasks.gym.classic import TASKS
from trustlab.tasks.gym.making import find_task, make_env, time_limit, vector_maker
from trustlab.tasks.gym.randomness import Lent, PrivateGlobals
from trustlab.tasks.gym.reach import Reach
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.showing import spaces_of, uses_mask
from trustlab.tasks.gym.vector import Path, Plan, Pool
from trustlab.tasks.gym.vector_env import Maker, is_envpool

STEPS, COPIES = 1000, 5

_plans: dict[Any, Plan | str] = {}


def plan_for(settings: GymSettings) -> Plan | str | None:
    """How to step the task as a batch, or why that can't be done; None if it has no vector environment."""
    spec, maker = find_task(settings), vector_maker(settings)
    both = spec.vector_entry_point and not spec.additional_wrappers and spec.id not in TASKS
    if not (maker or (both and settings.vector_entry_point is None)):
        return None
    if settings.wrappers:
        return "env.wrappers go around single copies; put vector wrappers in a factory instead"
    if (key := (maker, settings.shape())) not in _plans:
        with Lent(Reach.BOTH):
            _plans[key] = _plan(settings, maker) if maker else _plan_in_place_of(settings)
    return _plans[key]


def _plan_in_place_of(plain: GymSettings) -> Plan | str:
    """An id's vector entry point may be another task, as where it also resizes and stacks frames."""
    try:
        plan = cast(Plan | str, plan_for(plain.model_copy(update={"vector_entry_point": True})))
    except InputError as error:
        return f"its vector entry point can't be used ({error})"
    with make_env(plain) as env:
        if isinstance(plan, Plan) and repr(plan.spaces) != repr(spaces_of(env, uses_mask(env, plain))):
            return "its vector entry point has other spaces or masks than its plain one"
    return plan


def _plan(settings: GymSettings, maker: Maker) -> Plan | str:
    with make_env(settings) as env:
        spaces, vector = spaces_of(env, uses_mask(env, settings)), cast(Any, env.unwrapped).vector
    bare_pool = is_envpool(vector.env) and vector.env is vector.env.unwrapped
    reach = env.reach if isinstance(env, PrivateGlobals) and not bare_pool else Reach.NONE
    plan = Plan(maker, spaces, max(time_limit(env) or 0, LONGEST_EPISODE), settings.hide_features, reach)
    takes_masks = type(vector.env) in (SyncVectorEnv, AsyncVectorEnv) or bare_pool
    needs_none = vector.mode == AutoresetMode.SAME_STEP and maker.keeps_time
    fault = _try(plan, 1 if takes_masks else STEPS, disturbed=not needs_none)
    if fault and vector.mode == AutoresetMode.NEXT_STEP and maker.keeps_time:
        plan = plan._replace(arrays=_arrays_of_copies(plan))
        if plan.arrays and not _try(plan, STEPS, disturbed=True):
            return plan
    return fault or plan


def _try(plan: Plan, steps: int, disturbed: bool) -> str | None:
    """What goes wrong where two pools play the same episodes, and one also begins others before each step."""
    chosen = (np.arange(COPIES) == 0) & (plan.arrays is None)
    live, rng = np.zeros(COPIES, bool), np.random.default_rng(0)
    with closing(Pool(plan, COPIES)) as first, closing(Pool(plan, COPIES)) as second:
        try:
            for step in range(steps):
                if not live.any():
                    first.reset(step)
                    second.reset(step)
                    live, twins = ~chosen, [*zip(_generators(first), _generators(second), strict=True)]
                if disturbed:
                    second.begin(chosen)
                for ours, theirs in twins:
                    theirs.state = ours.state  # Other episodes may use up noise, which does no harm.
                actions, same = plan.spaces.random(rng, first.rows), second.any_actions()
                same[live] = actions[live]
                outcome = first.step(actions)
                for ours, theirs in zip(outcome, second.step(same), strict=True):
                    if not np.array_equal(ours[live], theirs[live], equal_nan=True):
                        return (
                            "the same seed and actions gave other steps"
                            + ' after reset(options={"reset_mask": mask}), which must spare other copies'
                            * disturbed
                        )
                live &= ~(outcome[2] | outcome[3])
        except InputError:
            raise
        except Exception as error:
            return f"a trial with {COPIES} copies and a reset_mask failed: {type(error).__name__}: {error}"
    return None


def _generators(pool: Pool) -> list[Any]:
    found = (each for _, each in _contents(pool.vector.env) if isinstance(each, Generator | RandomState))
    return [pool.bits, *(each._bit_generator for each in found)]  # type: ignore[union-attr]


def _arrays_of_copies(plan: Plan) -> dict[Path, int] | None:
    """Those whose shape follows the number of copies. None if anything else is seen to follow it."""
    found = []
    for size in (COPIES, COPIES + 1):
        with closing(Pool(plan, size)) as pool:
            pool.reset(0)
            pool.vector.env.step(plan.spaces.own(pool.any_actions()))
            contents = _contents(pool.vector.env)
            found.append({path: x for path, x in contents if not isinstance(x, Generator | RandomState)})
    if found[0].keys() != found[1].keys():
        return None
    arrays = {}
    for path, value in found[0].items():
        fewer, more = (getattr(each[path], "shape", ()) for each in found)
        if axes := [(at, size) for at, size in enumerate(fewer) if size != more[at]]:
            if not isinstance(value, np.ndarray) or [size for _, size in axes] != [COPIES]:
                return None
            arrays[path] = axes[0][0]
    return arrays


def _contents(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """All that an object holds, through attributes, dictionaries and lists."""
    parts = vars(value) if hasattr(value, "__dict__") and not hasattr(value, "shape") else value
    if isinstance(value, Space) or callable(value) or len(path) > 5:
        return
    if isinstance(parts, dict | list | tuple):
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            yield from _contents(part, (*path, key))
    else:
        yield path, value
