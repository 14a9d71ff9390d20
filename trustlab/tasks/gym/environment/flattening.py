"""Writes an environment's observations and action masks into flat rows, and reads its `info`."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Tuple, flatdim, flatten

from trustlab.errors import InputError
from trustlab.plugin import Spaces
from trustlab.tasks.gym.environment.factory import borrowed_rngs, layers, make_env
from trustlab.tasks.gym.environment.vector_env import MASK_METHOD
from trustlab.tasks.gym.settings import GymSettings

MASK = "action_mask"
WAYS = f'info["{MASK}"] from both reset and step, a method {MASK_METHOD}(), or a Dict observation\'s "{MASK}"'

Writer = Callable[[Any], None]

_mask_in_info: dict[Hashable, bool] = {}


def spaces_of(env: gymnasium.Env, settings: GymSettings) -> Spaces:
    """The flat spaces of `env`, which `settings` made."""
    return flat_spaces(env, _uses_mask(env, settings))


def flat_spaces(env: gymnasium.Env, masked: bool) -> Spaces:
    observed = env.observation_space
    if masked and isinstance(observed, Dict):
        parts = [part for key, part in observed.items() if key != MASK]
        observed = parts[0] if len(parts) == 1 else Tuple(parts)
    return Spaces.describe(observed, env.action_space, masked)


def holds_mask(space: Space) -> bool:
    return isinstance(space, Dict) and MASK in space.spaces


def offers_mask(env: gymnasium.Env, info: Any) -> bool:
    in_info = isinstance(info, Mapping) and info.get(MASK) is not None
    return holds_mask(env.observation_space) or in_info or env.has_wrapper_attr(MASK_METHOD)


def _uses_mask(env: gymnasium.Env, settings: GymSettings) -> bool:
    """As `env.action_mask` says, or else whether the environment offers a mask for discrete actions."""
    if settings.action_mask is not None:
        return settings.action_mask
    if not flat_spaces(env, False).choices:
        return False
    if offers_mask(env, None):
        return True
    key = settings.shape(), *map(type, layers(env))
    if key not in _mask_in_info:
        # The reset is tried on another instance, since `env` may remember its episodes.
        with make_env(settings) as trial, borrowed_rngs(trial):
            _mask_in_info[key] = offers_mask(trial, trial.reset(seed=0)[1])
    return _mask_in_info[key]


def observation_writer(space: Space, row: np.ndarray, masked: bool) -> Writer:
    """Writes the numbers that Gymnasium's `flatten` gives, leaving out a mask that is in use."""
    if isinstance(space, Box):
        return _box_writer(row, None)
    if masked and isinstance(space, Dict):
        space = Dict([(key, part) for key, part in space.items() if key != MASK])
    return _writer(space, row)


def _box_writer(row: np.ndarray, dtype: Any) -> Writer:
    shape = row.shape if dtype is None else None

    def write(observation: Any) -> None:
        if type(observation) is np.ndarray and observation.shape == shape:
            row[...] = observation
            return
        numbers = np.asarray(observation, dtype).ravel()
        if len(numbers) != len(row):
            raise InputError(f"it showed {len(numbers)} numbers, but its observation_space has {len(row)}")
        row[...] = numbers

    return write


def _writer(space: Any, row: np.ndarray) -> Writer:
    if isinstance(space, Box):
        return _box_writer(row, space.dtype)
    if isinstance(space, Discrete):
        start = int(space.start)

        def one_hot(observation: Any) -> None:
            row.fill(0)
            row[observation - start] = 1

        return one_hot
    if not isinstance(space, Dict | Tuple):
        return lambda observation: row.__setitem__(..., flatten(space, observation))
    parts = dict(space.items() if isinstance(space, Dict) else enumerate(space))
    rows = np.split(row, np.cumsum([flatdim(part) for part in parts.values()], dtype=int))
    writers = [(key, _writer(part, own)) for (key, part), own in zip(parts.items(), rows, strict=False)]

    def each(observation: Any) -> None:
        for key, write in writers:
            write(observation[key])

    return each


class MaskWriter:
    """Writes the action mask. After an episode's end, and where no option is legal, it allows them all."""

    def __init__(self, env: gymnasium.Env, spaces: Spaces, row: np.ndarray) -> None:
        self._row, self._space = row, env.action_space
        self._choices = np.split(row, np.cumsum(spaces.choices[:-1], dtype=int))
        self._in_observation = holds_mask(env.observation_space)
        self._method = env.get_wrapper_attr(MASK_METHOD) if env.has_wrapper_attr(MASK_METHOD) else None

    def __call__(
        self, observation: Any, info: Any, terminated: bool = False, truncated: bool = False
    ) -> None:
        mask = None if terminated else observation[MASK] if self._in_observation else (info or {}).get(MASK)
        if mask is None and self._method is not None and not terminated:
            mask = self._method() if callable(self._method) else self._method
        if mask is None:
            if not (terminated or truncated):
                raise InputError(
                    f'it gave no mask for its actions; give {WAYS}, or set "env.action_mask: false"'
                )
            self._row.fill(1)
            return
        legal = mask.ravel() if isinstance(mask, np.ndarray) else np.array([*_entries(mask, self._space)])
        if len(legal) != len(self._row):
            raise InputError(
                f"its action mask has {len(legal)} entries, but its actions have {len(self._row)} options; "
                "give a 1 (legal) or a 0 for each option of each choice"
            )
        self._row[...] = legal != 0
        for choice in self._choices:
            if not np.count_nonzero(choice):
                choice.fill(1)


def _entries(mask: Any, space: Any) -> Iterator[Any]:
    """Flattens a mask that is nested like its action space, where a continuous part is missing or None."""
    if isinstance(mask, Mapping):
        for key in space.keys() if isinstance(space, Dict) else mask:
            yield from _entries(mask.get(key), space[key] if isinstance(space, Dict) else None)
    elif isinstance(mask, list | tuple):
        for at, part in enumerate(mask):
            yield from _entries(
                part, space[at] if isinstance(space, Tuple) and len(space) == len(mask) else None
            )
    elif isinstance(mask, int):
        yield mask
    elif mask is not None:
        yield from np.ravel(mask).tolist()


def flattener(settings: GymSettings) -> Callable[[Any, Any], np.ndarray]:
    """A function from one observation, and its mask or None, to a new flat row."""
    with make_env(settings) as env:
        spaces = spaces_of(env, settings)
        row = np.zeros(spaces.width)
        write = observation_writer(env.observation_space, row[: spaces.features], spaces.masked)
        write_mask = MaskWriter(env, spaces, row[spaces.features :]) if spaces.masked else None

    def flat(observation: Any, mask: Any) -> np.ndarray:
        write(observation)
        if write_mask:
            if mask is None and not (isinstance(observation, Mapping) and MASK in observation):
                raise InputError("this policy was trained with an action mask, so give it the mask too")
            write_mask(observation, {MASK: mask})
        elif mask is not None:
            raise InputError("this policy was trained without an action mask, so it takes no mask")
        return row.copy()

    return flat


def numbers_in(info: Any, keys: Iterable[str] | None = None) -> dict[str, float]:
    """The entries of a step's `info`, or those of `keys`, that are one number or truth value."""
    info = info or {}
    values = {key: info.get(key) for key in (info if keys is None else keys)}
    return {
        key: float(np.asarray(value).item())
        for key, value in values.items()
        if isinstance(value, int | float | np.generic | np.ndarray)
        and np.size(value) == 1
        and np.asarray(value).dtype.kind in "biuf"
    }
