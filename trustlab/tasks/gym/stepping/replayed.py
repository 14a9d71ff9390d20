"""Copies of any environment, resumed by replaying the present episode's actions from its seed."""

from collections.abc import Iterable, Iterator
from typing import Any
from zlib import crc32

import gymnasium
import numpy as np

from trustlab.plugin import Spaces, State
from trustlab.tasks.gym.environment import instability
from trustlab.tasks.gym.environment.factory import borrowed_rngs, layers, make_env, time_limit
from trustlab.tasks.gym.environment.flattening import MaskWriter, observation_writer, spaces_of
from trustlab.tasks.gym.environment.global_rngs import is_foreign
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping.copies import Outcome, replay

LONGEST_REPLAY = 50_000
"""An episode that is older restarts on resuming."""


class Episode:
    """One environment, and what it takes to bring a new one to the same point."""

    def __init__(self, env: gymnasium.Env, spaces: Spaces, row: np.ndarray) -> None:
        """`row` is where it writes a step's reward, observation and mask."""
        self.env = env
        self._row, self._reward, self._observation = row.data, row[:1], row[1:]
        features, mask = np.split(self._observation, [spaces.features])
        self._write = observation_writer(env.observation_space, features, spaces.masked)
        self._write_mask = MaskWriter(env, spaces, mask) if spaces.masked else None
        self.seed = self.age = 0
        self.actions = bytearray()
        self.checksum = 0
        """A CRC of the episode's observations and rewards so far."""
        self.info: Any = None

    def reset(self, seed: int) -> np.ndarray:
        observation, self.info = self.env.reset(seed=seed)
        self._write(observation)
        if self._write_mask:
            self._write_mask(observation, self.info)
        self.seed, self.age, self.actions, self.checksum = seed, 0, bytearray(), crc32(self._observation.data)
        return self._observation

    def step(self, action: Any, flat: bytes) -> int:
        """Gives 1 if it terminated, plus 2 if it was truncated."""
        self.age += 1
        if self.age <= LONGEST_REPLAY:
            self.actions += flat
        observation, self._reward[...], terminated, truncated, self.info = self.env.step(action)
        if instability.reports:
            self._reward[...] = np.nan
            instability.reports.clear()
        self._write(observation)
        if self._write_mask:
            self._write_mask(observation, self.info, terminated, truncated)
        self.checksum = crc32(self._row, self.checksum)
        return (1 if terminated else 0) + (2 if truncated else 0)

    def digest(self) -> int:
        """The checksum, extended by the attributes of the user's classes: they may remember episodes."""
        attributes = [vars(layer) for layer in layers(self.env) if is_foreign(type(layer))]
        return crc32(b"".join(_plain_values(attributes)), self.checksum)


def _plain_values(value: Any, depth: int = 5) -> Iterator[bytes]:
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield value.tobytes()
    elif isinstance(value, int | float):
        yield repr(value).encode()
    elif depth and isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _plain_values(item, depth - 1)


_ENDINGS = np.array([[False, True, False, True], [False, False, True, True]])
"""Terminated and truncated, for each number that `Episode.step` gives."""


class ReplayedCopies:
    def __init__(
        self, settings: GymSettings, size: int, first: gymnasium.Env | None = None, testing: bool = False
    ) -> None:
        """`first` is the first copy, if it has been made already. `testing` is as for `make_env`."""
        env = first or make_env(settings, testing)
        self.time_limit = time_limit(env)
        self.spaces = spaces = spaces_of(env, settings)
        self._rows = np.zeros((size, 1 + spaces.width))
        envs = [env, *(make_env(settings, testing) for _ in range(size - 1))]
        self._episodes = [Episode(own, spaces, row) for own, row in zip(envs, self._rows, strict=True)]
        self._borrowed_rngs = borrowed_rngs(env)
        self._dtype = np.dtype(spaces.low.dtype if not spaces.choices else float if len(spaces.low) else int)
        self._is_box = not spaces.choices and spaces.form.get("dtype") == self._dtype.name
        self._start = spaces.form["starts"][0] if spaces.discrete and spaces.form.get("shape") == [] else None

    def reset(self, copy: int, seed: int) -> np.ndarray:
        with self._borrowed_rngs:
            return self._episodes[copy].reset(seed)

    def info(self, copy: int) -> Any:
        """The `info` of the copy's latest reset or step."""
        return self._episodes[copy].info

    def step(self, actions: np.ndarray, only: np.ndarray | None = None) -> Outcome:
        episodes = self._episodes if only is None else [self._episodes[copy] for copy in only.tolist()]
        if len(actions) != len(episodes):
            raise ValueError(f"{len(actions)} actions were given for {len(episodes)} copies")
        if self._is_box:
            actions = np.minimum(np.maximum(actions, self.spaces.low), self.spaces.high)
        actions = actions.astype(self._dtype, copy=False)
        flat = actions.tobytes()
        size = len(flat) // len(episodes)
        records = [flat[at : at + size] for at in range(0, len(flat), size)]
        instability.reports.clear()
        with self._borrowed_rngs:
            endings = _ENDINGS.take([*map(Episode.step, episodes, self._native_actions(actions), records)], 1)
        rows = self._rows if only is None else self._rows[only]
        return rows[:, 1:].copy(), rows[:, 0].copy(), endings[0], endings[1]

    def _native_actions(self, actions: np.ndarray) -> Iterable[Any]:
        """Each copy's action as the environment takes it. The first two cases are shortcuts for the third."""
        if self._start is not None:
            return (actions + self._start if self._start else actions).tolist()
        if self._is_box and self.spaces.form["shape"]:
            return actions.reshape(-1, *self.spaces.form["shape"])
        return _rows(self.spaces.own(actions), len(actions))

    def get_state(self, copy: int) -> State:
        episode, spaces = self._episodes[copy], self.spaces
        if episode.age > LONGEST_REPLAY:
            return {}
        actions = np.frombuffer(episode.actions.copy(), self._dtype)
        if not spaces.discrete:
            actions = actions.reshape(episode.age, len(spaces.choices) + len(spaces.low))
        return {"seed": str(episode.seed), "actions": actions, "witness": episode.digest()}

    def set_state(self, copy: int, state: State) -> bool:
        return replay(self, copy, state) is not None and self._episodes[copy].digest() == state["witness"]

    def close(self) -> None:
        for episode in self._episodes:
            episode.env.close()


def _rows(own: Any, count: int) -> list[Any]:
    """One action for each copy, from arrays `[count, ...]` in dictionaries and tuples. A choice is an int."""
    if isinstance(own, np.ndarray):
        return (
            own.tolist() if own.ndim == 1 and own.dtype.kind != "f" else [own[at, ...] for at in range(count)]
        )
    parts = [_rows(part, count) for part in (own.values() if isinstance(own, dict) else own)]
    actions = [tuple(part[at] for part in parts) for at in range(count)]
    return [dict(zip(own, action, strict=True)) for action in actions] if isinstance(own, dict) else actions
