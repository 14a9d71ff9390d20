"""Steps a Gymnasium vector environment as a batch. Each run has one of its own."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple, cast
from zlib import crc32

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Tuple, flatten
from gymnasium.vector.utils import concatenate, create_empty_array

from trustlab.plugin import Spaces, State
from trustlab.tasks.gym import instability
from trustlab.tasks.gym.copies import Outcome
from trustlab.tasks.gym.randomness import Lent, global_bits, take_over
from trustlab.tasks.gym.reach import Reach
from trustlab.tasks.gym.showing import MASK
from trustlab.tasks.gym.vector_env import Maker, Vector

LONGEST_HISTORY = 1_000_000
"""The numbers of a run's actions that are kept, to be replayed on resuming."""

Path = tuple[Any, ...]
"""The attributes, keys and indices that lead from an environment to something in it."""


def follow(path: Path, env: Any) -> Any:
    return reduce(
        lambda at, key: at[key] if isinstance(at, dict | list | tuple) else vars(at)[key], path, env
    )


def history_bytes(spaces: Spaces, steps: int) -> int:
    """At most, with a snapshot's copy and the one that is written."""
    return 3 * 8 * min(LONGEST_HISTORY, steps * (len(spaces.choices) + len(spaces.low)))


class Plan(NamedTuple):
    """How a task is stepped as a batch."""

    maker: Maker
    spaces: Spaces
    time_limit: int
    hidden: tuple[int, ...]
    reach: Reach
    arrays: dict[Path, int] | None = None
    """Those that have a part for each copy, with that axis. None if it takes a `reset_mask`."""


class Pool:
    """One vector environment, in which every step of every copy is a real one, whatever its autoreset mode.

    It takes over the global generators, so it is called within a `Lent`.
    """

    def __init__(self, plan: Plan, size: int) -> None:
        self.vector, self._plan, self._size = Vector(plan.maker, size), plan, size
        self._space, spaces = self.vector.env.single_observation_space, plan.spaces
        self._dtype = np.dtype(spaces.low.dtype if not spaces.choices else float if len(spaces.low) else "i4")

    def reset(self, seed: int) -> None:
        self.bits = global_bits(seed)
        take_over(self.bits, self._plan.reach == Reach.BOTH)
        self.rows = self._flat(*self.vector.reset(seed))
        """What to act on next, `[copies, width]`."""
        self._ages = np.zeros(self._size, int)
        self._seed, self._checksum = seed, crc32(self.rows.data)
        self._history: bytearray | None = bytearray()

    def any_actions(self) -> np.ndarray:
        spaces = self._plan.spaces
        outputs = np.zeros((self._size, sum(spaces.choices) + len(spaces.low)))
        return spaces.greedy(outputs, spaces.split(self.rows)[1])

    def _own(self, actions: np.ndarray) -> Any:
        """The first case is only a quicker way to the second."""
        form = (spaces := self._plan.spaces).form
        if spaces.discrete and form.get("shape") == []:
            return np.add(actions, form["starts"][0], dtype=form["dtype"], casting="unsafe")
        return spaces.own(actions)

    def step(self, actions: np.ndarray) -> Outcome:
        plan, actions = self._plan, actions.astype(self._dtype)
        if plan.reach:
            take_over(self.bits, plan.reach == Reach.BOTH)
        instability.reports.clear()
        observations, paid, *flags, info = self.vector.env.step(self._own(actions))
        rewards, (terminated, truncated) = np.array(paid, float), np.array(flags, bool)
        if instability.reports:
            rewards.fill(np.nan)
        successors = self._flat(observations, info)
        self.rows, ended = successors.copy(), terminated | truncated
        waiting = ended
        if np.count_nonzero(ended) and (final := self.vector.final(info)):
            successors[ended], waiting = self._flat_final(*final, ended), np.zeros_like(ended)
        if not plan.maker.keeps_time:
            self._ages += 1
            late = self._ages >= cast(int, plan.maker.time_limit)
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
        before = [follow(path, env).copy() for path in arrays]
        observations, *_, info = env.step(self._own(self.any_actions()))
        self.rows[chosen], others = self._flat(observations, info)[chosen], ~chosen
        for (path, axis), saved in zip(arrays.items(), before, strict=True):
            np.copyto(follow(path, env).swapaxes(axis, -1), saved.swapaxes(axis, -1), where=others)

    def _flat(self, observations: Any, info: Mapping[str, Any], ask: bool = True) -> np.ndarray:
        """With `ask`, the environment's method may give the masks."""
        spaces, space = self._plan.spaces, self._space
        shown = spaces.masked and isinstance(space, Dict) and MASK in space.spaces
        rows = _flattened(space, observations, MASK if shown else None)
        if self._plan.hidden:
            rows = np.delete(rows, self._plan.hidden, 1)
        if spaces.masked:
            given = observations[MASK] if shown else info.get(MASK)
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
        for actions in state["history"].reshape(-1, *self.any_actions().shape):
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

    def __init__(self, plan: Plan, runs: int, copies: int, testing: bool = False) -> None:
        """If `testing`, no episode is taken up after a copy's first, so each round of resets seeds anew."""
        self.spaces, self._copies, self._testing = plan.spaces, copies, testing
        self.time_limit: int | None = plan.time_limit
        self._pools = [Pool(plan, copies) for _ in range(runs)]
        self._begun = np.zeros((runs, copies), bool)
        """Where the environment has begun an episode that `reset` has yet to hand out."""
        self._lent, self._restored = Lent(plan.reach), False

    def reset(self, copy: int, seed: int) -> np.ndarray:
        run, at = divmod(copy, self._copies)
        if not self._begun[run, at]:
            with self._lent:
                self._pools[run].reset(seed)
            self._begun[run] = True
        self._begun[run, at] = False
        return self._pools[run].rows[at]

    def step(self, actions: np.ndarray, only: np.ndarray | None = None) -> Outcome:
        """Where only some of a run's copies are to move, the others move too, and are left out."""
        pools = self._pools
        if only is not None:
            runs, places = np.unique(only // self._copies, return_inverse=True)
            pools, only = [pools[run] for run in runs], places * self._copies + only % self._copies
            given, actions = actions, np.concatenate([pool.any_actions() for pool in pools])
            actions[only] = given
        with self._lent:
            outcomes = [*map(Pool.step, pools, actions.reshape(len(pools), -1, *actions.shape[1:]))]
        successors, rewards, terminated, truncated = (
            np.concatenate(parts)[... if only is None else only] for parts in zip(*outcomes, strict=True)
        )
        if not self._testing:
            self._begun = (terminated | truncated).reshape(self._begun.shape)
        return successors, rewards, terminated, truncated

    def get_state(self, copy: int) -> State:
        run, at = divmod(copy, self._copies)
        return {} if at else self._pools[run].get_state()

    def set_state(self, copy: int, state: State) -> bool:
        """A run's first copy holds the state of all."""
        run, at = divmod(copy, self._copies)
        if not at:
            with self._lent:
                self._restored = self._pools[run].set_state(state)
        return self._restored

    def close(self) -> None:
        for pool in self._pools:
            pool.close()
