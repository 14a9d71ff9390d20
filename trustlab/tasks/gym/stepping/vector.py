"""Steps a Gymnasium vector environment as a batch. Each run has one of its own.

Autoreset modes differ, and not every environment can reset some copies alone. So `plan_for` finds out by
trial whether and how a task's vector environment can be stepped.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import reduce
from typing import Any, NamedTuple, cast
from zlib import crc32

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Tuple, flatten
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.random import Generator, RandomState

from trustlab.errors import InputError
from trustlab.plugin import LONGEST_EPISODE, Spaces, State
from trustlab.tasks.gym.environment import instability
from trustlab.tasks.gym.environment.factory import find_task, make_env, time_limit, vector_factory
from trustlab.tasks.gym.environment.flattening import MASK, holds_mask, spaces_of
from trustlab.tasks.gym.environment.global_rngs import (
    BorrowedRngs,
    PrivateRngs,
    RngUse,
    global_bits,
    seed_globals,
)
from trustlab.tasks.gym.environment.vector_env import SeededVector, VectorFactory, is_envpool
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping.classic import TASKS
from trustlab.tasks.gym.stepping.copies import Outcome

LONGEST_HISTORY = 1_000_000
"""How many numbers of a run's actions are kept, to be replayed on resuming."""
STEPS, COPIES = 1000, 5
"""The size of the trial that a plan must pass."""

AttributePath = tuple[Any, ...]
"""The attributes, keys and indices that lead from an environment to something in it."""


class BatchPlan(NamedTuple):
    """How a task is stepped as a batch."""

    factory: VectorFactory
    spaces: Spaces
    time_limit: int
    hidden: tuple[int, ...]
    rng_use: RngUse
    arrays: dict[AttributePath, int] | None = None
    """Its arrays that have an entry for each copy, each with that axis. None if it takes a `reset_mask`."""


class VectorStepper:
    """One vector environment, in which every step of every copy is a real one, whatever its autoreset mode.

    It replaces the global generators, so it must be called within `BorrowedRngs`.
    """

    def __init__(self, plan: BatchPlan, size: int) -> None:
        self.vector, self._plan, self._size = SeededVector(plan.factory, size), plan, size
        self._space, spaces = self.vector.env.single_observation_space, plan.spaces
        self._dtype = np.dtype(spaces.low.dtype if not spaces.choices else float if len(spaces.low) else "i4")

    def reset(self, seed: int) -> None:
        self.bits = global_bits(seed)
        seed_globals(self.bits, self._plan.rng_use == RngUse.BOTH)
        self.rows = self._flat(*self.vector.reset(seed))
        """What to act on next, `[copies, width]`."""
        self._ages = np.zeros(self._size, int)
        self._seed, self._checksum = seed, crc32(self.rows.data)
        self._history: bytearray | None = bytearray()

    def default_actions(self) -> np.ndarray:
        spaces = self._plan.spaces
        outputs = np.zeros((self._size, sum(spaces.choices) + len(spaces.low)))
        return spaces.greedy(outputs, spaces.split(self.rows)[1])

    def _native_actions(self, actions: np.ndarray) -> Any:
        """The actions as the environment takes them. The first case is a shortcut for the second."""
        form = (spaces := self._plan.spaces).form
        if spaces.discrete and form.get("shape") == []:
            return np.add(actions, form["starts"][0], dtype=form["dtype"], casting="unsafe")
        return spaces.own(actions)

    def step(self, actions: np.ndarray) -> Outcome:
        plan, actions = self._plan, actions.astype(self._dtype)
        if plan.rng_use:
            seed_globals(self.bits, plan.rng_use == RngUse.BOTH)
        instability.reports.clear()
        observations, rewards, *flags, info = self.vector.env.step(self._native_actions(actions))
        rewards, (terminated, truncated) = np.array(rewards, float), np.array(flags, bool)
        if instability.reports:
            rewards.fill(np.nan)
        successors = self._flat(observations, info)
        self.rows, ended = successors.copy(), terminated | truncated
        waiting = ended
        if np.count_nonzero(ended) and (final := self.vector.final(info)):
            successors[ended], waiting = self._flat_final(*final, ended), np.zeros_like(ended)
        if not plan.factory.truncates:
            self._ages += 1
            late = self._ages >= cast(int, plan.factory.time_limit)
            truncated, waiting = truncated | late, waiting | (late & ~ended)
            self._ages[ended | late] = 0
        if np.count_nonzero(waiting):
            self.begin(waiting)
        if plan.spaces.masked:
            successors[terminated, plan.spaces.features :] = 1
        if self._history is not None:
            self._history += actions.tobytes()
            self._checksum = crc32(rewards.data, crc32(self.rows.data, self._checksum))
            if len(self._history) > LONGEST_HISTORY * self._dtype.itemsize:
                self._history = None
        return successors, rewards, terminated, truncated

    def begin(self, chosen: np.ndarray) -> None:
        """Starts the next episodes of those copies, and leaves the others where they are."""
        env, arrays = self.vector.env, self._plan.arrays
        if arrays is None:
            rows = self._flat(*env.reset(options={"reset_mask": chosen.copy()}))
            self.rows[chosen] = rows[chosen] if len(rows) == self._size else rows  # EnvPool gives only those.
            return
        # Only a step resets them, and it moves the others too, which is then undone.
        before = [_look_up(path, env).copy() for path in arrays]
        observations, *_, info = env.step(self._native_actions(self.default_actions()))
        self.rows[chosen], others = self._flat(observations, info)[chosen], ~chosen
        for (path, axis), saved in zip(arrays.items(), before, strict=True):
            np.copyto(_look_up(path, env).swapaxes(axis, -1), saved.swapaxes(axis, -1), where=others)

    def _flat(self, observations: Any, info: Mapping[str, Any], ask: bool = True) -> np.ndarray:
        """With `ask`, the environment's method may give the masks."""
        spaces, space = self._plan.spaces, self._space
        in_observation = spaces.masked and holds_mask(space)
        rows = _flattened(space, observations, MASK if in_observation else None)
        if self._plan.hidden:
            rows = np.delete(rows, self._plan.hidden, 1)
        if spaces.masked:
            given = observations[MASK] if in_observation else info.get(MASK)
            given = self.vector.masks() if given is None and ask else given
            legal = np.zeros((len(rows), sum(spaces.choices)), bool)
            if given is not None:
                legal[...] = np.reshape(given, legal.shape)
            for choice in np.split(legal, np.cumsum(spaces.choices[:-1], dtype=int), 1):
                choice[~choice.any(1)] = True
            rows = np.hstack([rows, legal])
        return np.array(rows, float, order="C")

    def _flat_final(self, observations: Any, info: Mapping[str, Any], ended: np.ndarray) -> np.ndarray:
        if isinstance(observations, list) or getattr(observations, "dtype", None) == np.dtype(object):
            some = observations[ended.argmax()]  # The copies that go on have None.
            each = [own if end else some for own, end in zip(observations, ended, strict=True)]
            observations = concatenate(self._space, each, create_empty_array(self._space, self._size))
        return self._flat(observations, info, ask=False)[ended]

    def get_state(self) -> State:
        if self._history is None:
            return {}
        history = np.frombuffer(self._history.copy(), self._dtype)
        return {"first seed": str(self._seed), "history": history, "witness": self._checksum}

    def set_state(self, state: State) -> bool:
        """Plays all its steps again, since its copies may share a generator that nothing else restores."""
        if "history" not in state:
            return False
        self.reset(int(state["first seed"]))
        for actions in state["history"].reshape(-1, *self.default_actions().shape):
            self.step(actions)
        return bool(self._checksum == state["witness"])

    def close(self) -> None:
        self.vector.env.close()


def _flattened(space: Space, batch: Any, without: str | None = None) -> np.ndarray:
    """Gymnasium's `flatten`, for all copies at once."""
    if isinstance(space, Box):
        return np.asarray(batch).reshape(len(batch), -1)
    if isinstance(space, Discrete):
        return np.reshape(batch, (-1, 1)) == int(space.start) + np.arange(int(space.n))
    if isinstance(space, Dict | Tuple):
        parts = space.items() if isinstance(space, Dict) else enumerate(space)
        return np.hstack([_flattened(part, batch[key]) for key, part in parts if key != without])
    return np.array([flatten(space, each) for each in batch])


class VectorCopies:
    """A run's copies are seeded together, by the seed of its first copy's first episode."""

    def __init__(self, plan: BatchPlan, runs: int, copies: int, testing: bool = False) -> None:
        """If `testing`, no episode is taken up after a copy's first, so each round of resets seeds anew."""
        self.spaces, self._copies, self._testing = plan.spaces, copies, testing
        self.time_limit: int | None = plan.time_limit
        self._steppers = [VectorStepper(plan, copies) for _ in range(runs)]
        self._begun = np.zeros((runs, copies), bool)
        """Where the environment has begun an episode that `reset` has yet to hand out."""
        self._borrowed_rngs, self._restored = BorrowedRngs(plan.rng_use), False

    def reset(self, copy: int, seed: int) -> np.ndarray:
        run, at = divmod(copy, self._copies)
        if not self._begun[run, at]:
            with self._borrowed_rngs:
                self._steppers[run].reset(seed)
            self._begun[run] = True
        self._begun[run, at] = False
        return self._steppers[run].rows[at]

    def step(self, actions: np.ndarray, only: np.ndarray | None = None) -> Outcome:
        """Where only some of a run's copies are to move, the others move too, and are left out."""
        steppers = self._steppers
        if only is not None:
            runs, places = np.unique(only // self._copies, return_inverse=True)
            steppers, only = [steppers[run] for run in runs], places * self._copies + only % self._copies
            given, actions = actions, np.concatenate([stepper.default_actions() for stepper in steppers])
            actions[only] = given
        with self._borrowed_rngs:
            by_run = actions.reshape(len(steppers), -1, *actions.shape[1:])
            outcomes = [*map(VectorStepper.step, steppers, by_run)]
        successors, rewards, terminated, truncated = (
            np.concatenate(parts)[... if only is None else only] for parts in zip(*outcomes, strict=True)
        )
        if not self._testing:
            self._begun = (terminated | truncated).reshape(self._begun.shape)
        return successors, rewards, terminated, truncated

    def get_state(self, copy: int) -> State:
        run, at = divmod(copy, self._copies)
        return {} if at else self._steppers[run].get_state()

    def set_state(self, copy: int, state: State) -> bool:
        """A run's first copy holds the state of all."""
        run, at = divmod(copy, self._copies)
        if not at:
            with self._borrowed_rngs:
                self._restored = self._steppers[run].set_state(state)
        return self._restored

    def close(self) -> None:
        for stepper in self._steppers:
            stepper.close()


_plans: dict[Any, BatchPlan | str] = {}


def plan_for(settings: GymSettings) -> BatchPlan | str | None:
    """How to step the task as a batch, or why that can't be done; None if it has no vector environment."""
    spec, factory = find_task(settings), vector_factory(settings)
    both = spec.vector_entry_point and not spec.additional_wrappers and spec.id not in TASKS
    if not (factory or (both and settings.vector_entry_point is None)):
        return None
    if settings.wrappers:
        return "env.wrappers go around single copies; put vector wrappers in a factory instead"
    if (key := (factory, settings.shape())) not in _plans:
        with BorrowedRngs(RngUse.BOTH):
            _plans[key] = _plan(settings, factory) if factory else _plan_vector_entry_point(settings)
    return _plans[key]


def history_bytes(settings: GymSettings, steps: int) -> int:
    """The most memory that a run's kept actions take, with a snapshot's copy and the one that is written."""
    if not isinstance(plan := plan_for(settings), BatchPlan):
        return 0
    return 3 * 8 * min(LONGEST_HISTORY, steps * (len(plan.spaces.choices) + len(plan.spaces.low)))


def _plan_vector_entry_point(plain: GymSettings) -> BatchPlan | str:
    """An id's vector entry point may be another task, as where it also resizes and stacks frames."""
    try:
        plan = cast(BatchPlan | str, plan_for(plain.model_copy(update={"vector_entry_point": True})))
    except InputError as error:
        return f"its vector entry point can't be used ({error})"
    with make_env(plain) as env:
        if isinstance(plan, BatchPlan) and repr(plan.spaces) != repr(spaces_of(env, plain)):
            return "its vector entry point has other spaces or masks than its plain one"
    return plan


def _plan(settings: GymSettings, factory: VectorFactory) -> BatchPlan | str:
    with make_env(settings) as env:
        spaces, vector = spaces_of(env, settings), cast(Any, env.unwrapped).vector
    bare_envpool = is_envpool(vector.env) and vector.env is vector.env.unwrapped
    rng_use = env.rng_use if isinstance(env, PrivateRngs) and not bare_envpool else RngUse.NONE
    limit = max(time_limit(env) or 0, LONGEST_EPISODE)
    plan = BatchPlan(factory, spaces, limit, settings.hide_features, rng_use)
    takes_masks = type(vector.env) in (SyncVectorEnv, AsyncVectorEnv) or bare_envpool
    needs_none = vector.mode == AutoresetMode.SAME_STEP and factory.truncates
    fault = _find_fault(plan, 1 if takes_masks else STEPS, disturbed=not needs_none)
    if fault and vector.mode == AutoresetMode.NEXT_STEP and factory.truncates:
        plan = plan._replace(arrays=_per_copy_arrays(plan))
        if plan.arrays and not _find_fault(plan, STEPS, disturbed=True):
            return plan
    return fault or plan


def _find_fault(plan: BatchPlan, steps: int, disturbed: bool) -> str | None:
    """Has two steppers play the same episodes, and says how they differ or fail.

    If `disturbed`, the second also resets another of its copies before each step.
    """
    chosen = (np.arange(COPIES) == 0) & (plan.arrays is None)
    live, rng = np.zeros(COPIES, bool), np.random.default_rng(0)
    with closing(VectorStepper(plan, COPIES)) as first, closing(VectorStepper(plan, COPIES)) as second:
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
                actions, same = plan.spaces.random(rng, first.rows), second.default_actions()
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


def _generators(stepper: VectorStepper) -> list[Any]:
    found = (each for _, each in _walk(stepper.vector.env) if isinstance(each, Generator | RandomState))
    return [stepper.bits, *(each._bit_generator for each in found)]  # type: ignore[union-attr]


def _per_copy_arrays(plan: BatchPlan) -> dict[AttributePath, int] | None:
    """The arrays whose shape follows the number of copies. None if anything else is seen to follow it."""
    found = []
    for size in (COPIES, COPIES + 1):
        with closing(VectorStepper(plan, size)) as stepper:
            stepper.reset(0)
            stepper.vector.env.step(plan.spaces.own(stepper.default_actions()))
            contents = _walk(stepper.vector.env)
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


def _look_up(path: AttributePath, env: Any) -> Any:
    return reduce(
        lambda at, key: at[key] if isinstance(at, dict | list | tuple) else vars(at)[key], path, env
    )


def _walk(value: Any, path: AttributePath = ()) -> Iterator[tuple[AttributePath, Any]]:
    """All that an object holds, through attributes, dictionaries and lists."""
    parts = vars(value) if hasattr(value, "__dict__") and not hasattr(value, "shape") else value
    if isinstance(value, Space) or callable(value) or len(path) > 5:
        return
    if isinstance(parts, dict | list | tuple):
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            yield from _walk(part, (*path, key))
    else:
        yield path, value
