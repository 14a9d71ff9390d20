"""What a batch's flat arrays mean, and the way back to an environment's own actions.

Exported policies carry this module with them, so it imports nothing of trustlab's.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

SHORTEST_SIDE = 5
"""Of an image."""
MOST_OPTIONS = 256
"""A number of an integer Box is a choice if it has no more values than this, and otherwise is rounded."""


@dataclass(frozen=True, eq=False)
class Spaces:
    """What a batch's flat observations and actions mean.

    An observation is `features` numbers, then if `masked` one for each option: 1 if legal, else 0. An action
    is one integer if `discrete`. Otherwise it is a vector: the option taken in each of `choices`, counted
    from 0, then the continuous numbers.

    Attributes:
        shape: That of one observation's features before they were flattened.
        choices: The number of options in each discrete part of an action.
        low: The least of each of an action's continuous numbers.
        high: The greatest of each.
        masked: Whether observations say which options are legal.
        form: The nesting, shapes, types and starts of the environment's own actions.
        pixels: Where the features are bytes from 0 to 255, as pairs of a start and a stop.
        in_bytes: Whether the environment gives all of an observation as bytes or booleans.

    Example:
        >>> import numpy as np
        >>> from gymnasium.spaces import Box, Discrete
        >>> spaces = Spaces.describe(Box(0, 1, (2, 3)), Discrete(3, start=10))
        >>> spaces.features, spaces.choices
        (6, (3,))
        >>> spaces.own(spaces.greedy(np.array([[0.1, 0.7, 0.2]])))
        array([11])
    """

    shape: tuple[int, ...]
    choices: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    masked: bool
    form: dict[str, Any]
    pixels: tuple[tuple[int, int], ...] = ()
    in_bytes: bool = False

    @classmethod
    def of(cls, batch: Any) -> "Spaces":
        """Gives the spaces of a batch: its own `spaces` if it has any.

        Args:
            batch: A `BatchedEnv`.
        """
        return getattr(batch, "spaces", None) or cls.describe(batch.observation_space, batch.action_space)

    @classmethod
    def describe(cls, observation_space: Any, action_space: Any, masked: bool = False) -> Self:
        """Describes one copy of an environment. Raises ValueError if its actions have no fixed size.

        Args:
            observation_space: Its Gymnasium space of observations.
            action_space: That of its actions.
            masked: Whether it says which options are legal.
        """
        from gymnasium.spaces import Box, flatdim

        choices: list[int] = []
        bounds: list[np.ndarray] = []
        form = _form(action_space, choices, bounds)
        low, high = np.hstack(bounds or [np.zeros((2, 0), np.float32)])
        shape = observation_space.shape if isinstance(observation_space, Box) else ()
        shape, pixels = shape or (int(flatdim(observation_space)),), tuple(_pixels(observation_space))
        return cls(shape, tuple(choices), low, high, masked, form, pixels, _in_bytes(observation_space))

    @classmethod
    def plain(cls, features: int, choices: Sequence[int] = (), low: Any = (), high: Any = ()) -> Self:
        """Describes an environment whose own observations and actions are the flat ones.

        Args:
            features: The numbers in an observation.
            choices: The number of options in each discrete part of an action.
            low: The least of each continuous number.
            high: The greatest of each.
        """
        from gymnasium.spaces import Box

        flat = _flat_actions(tuple(choices), np.asarray(low), np.asarray(high))
        return cls.describe(Box(-np.inf, np.inf, (features,)), flat)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Restores stored spaces.

        Args:
            state: What `get_state` gave.
        """
        sizes: dict[str, Any] = {"shape": tuple(state["shape"]), "choices": tuple(state["choices"])}
        sizes["pixels"] = tuple(map(tuple, state.get("pixels", ())))
        return cls(**state | sizes)

    def get_state(self) -> dict[str, Any]:
        """Gives the spaces as arrays and JSON values, for a snapshot."""
        state: dict[str, Any] = vars(self) | {"shape": list(self.shape), "choices": list(self.choices)}
        state["pixels"] = [list(pair) for pair in self.pixels]
        return {key: value for key, value in state.items() if key not in ("pixels", "in_bytes") or value}

    def seen_by(self, agent: Any) -> Self:
        """Gives the spaces without `pixels`, for an agent that doesn't scale those.

        Args:
            agent: Settings that have the key `scale_pixels`.
        """
        return self if agent.scale_pixels else replace(self, pixels=())

    def scaled(self, observations: Any) -> Any:
        """Gives observations with their pixels from 0 to 1.

        Args:
            observations: An array or a tensor `[..., features]`, with or without masks.
        """
        if self.pixels:
            observations = observations * 1.0  # A copy.
            for start, stop in self.pixels:
                observations[..., start:stop] /= 255
        return observations

    @property
    def features(self) -> int:
        """The numbers in an observation, without its mask."""
        return math.prod(self.shape)

    @property
    def image(self) -> tuple[int, int, int, int] | None:
        """If an observation is one: its channels before, its height, its width, and its channels after.

        Its sides are the two longest axes that adjoin. A table of numbers is an image only if it is in bytes.
        """
        if len(self.shape) < (2 if self.in_bytes else 3):
            return None
        sides = [min(pair) for pair in pairwise(self.shape)]
        at, shape = sides.index(max(sides)), self.shape
        axes = math.prod(shape[:at]), shape[at], shape[at + 1], math.prod(shape[at + 2 :])
        return axes if max(sides) >= SHORTEST_SIDE else None

    @property
    def width(self) -> int:
        """The numbers in an observation, with its mask."""
        return self.features + self.masked * sum(self.choices)

    @property
    def discrete(self) -> bool:
        """Whether an action is one choice and nothing else."""
        return len(self.choices) == 1 and not len(self.low)

    @property
    def observation_space(self) -> Any:
        """The Box of flat observations, with their masks."""
        from gymnasium.spaces import Box

        return Box(-np.inf, np.inf, (self.width,), np.float64)

    @property
    def action_space(self) -> Any:
        """Discrete, a flat Box, a flat MultiDiscrete, or for a mixture Tuple(MultiDiscrete, Box)."""
        return _flat_actions(self.choices, self.low, self.high)

    def split(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Gives the features of observations, and whether each option is legal, or None without masks.

        Args:
            observations: `[..., width]`.
        """
        if not self.masked:
            return observations, None
        return observations[..., : self.features], observations[..., self.features :] != 0

    def greedy(self, outputs: np.ndarray, legal: np.ndarray | None = None, scale: bool = False) -> np.ndarray:
        """Gives the likeliest flat actions.

        Args:
            outputs: `[..., outputs]`: a logit for each option, then a mean for each continuous number.
            legal: `[..., options]`, as `split` gives it.
            scale: Whether the means are in the units of `from_unit`.
        """
        options = sum(self.choices)
        logits, means = outputs[..., :options], outputs[..., options : options + len(self.low)]
        if legal is not None:
            logits = np.where(legal, logits, -np.inf)
        if self.discrete:
            return logits.argmax(-1)
        if scale:
            middle, radius = self.middle_and_radius()
            means = middle + radius * means
        means = np.minimum(np.maximum(means, self.low), self.high)
        if not self.choices:
            return means
        taken = np.stack([part.argmax(-1) for part in np.split(logits, np.cumsum(self.choices[:-1]), -1)], -1)
        return np.concatenate([taken, means], -1) if len(self.low) else taken

    def random(self, rng: np.random.Generator, observations: np.ndarray) -> np.ndarray:
        """Draws a uniform legal action for each observation. A number without a bound is from -1 to 1.

        Args:
            rng: The generator to draw from.
            observations: `[..., width]`.
        """
        outputs = rng.uniform(-1, 1, (*observations.shape[:-1], sum(self.choices) + len(self.low)))
        return self.greedy(outputs, self.split(observations)[1], scale=True)

    def from_unit(self, actions: np.ndarray) -> np.ndarray:
        """Stretches -1 to 1 over the bounds. Choices, and numbers that lack a bound, stay as they are.

        Args:
            actions: Flat actions, `[..., dimensions]`.
        """
        if not len(self.low):
            return actions
        middle, radius = self.middle_and_radius(len(self.choices))
        return middle + radius * actions

    def to_unit(self, actions: np.ndarray) -> np.ndarray:
        """Undoes `from_unit`.

        Args:
            actions: Flat actions, `[..., dimensions]`.
        """
        if not len(self.low):
            return actions
        middle, radius = self.middle_and_radius(len(self.choices))
        return (actions - middle) / np.where(radius, radius, 1)

    def middle_and_radius(self, choices: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Gives the middle and half the width of each number's bounds: 0 and 1 for one that lacks a bound.

        Args:
            choices: How many entries of 0 and 1 to put first, for an action's choices.
        """
        low, high = np.full((2, choices + len(self.low)), [[-1], [1]], self.low.dtype)
        largest = np.maximum(abs(self.low), abs(self.high))
        bounded = largest < np.finfo(np.float32).max  # Which many environments write for infinity.
        np.copyto(low[choices:], self.low, where=bounded)
        np.copyto(high[choices:], self.high, where=bounded)
        return high / 2 + low / 2, high / 2 - low / 2

    def own(self, actions: Any) -> Any:
        """Gives actions as the environment takes them: within its bounds, with its starts, shapes and types.

        Args:
            actions: Flat actions, `[...]` if `discrete`, and else `[..., dimensions]`.

        Returns:
            An array `[..., *shape]`, or for a Dict or a Tuple a dictionary or a tuple of such arrays.
        """
        actions = np.asarray(actions)[..., None] if self.discrete else np.asarray(actions)
        taken, numbers = actions[..., : len(self.choices)], actions[..., len(self.choices) :]
        return _nested(self.form, taken, np.minimum(np.maximum(numbers, self.low), self.high))


def _pixels(space: Any, at: int = 0) -> Iterator[tuple[int, int]]:
    from gymnasium.spaces import Box, Dict, Tuple, flatdim

    if isinstance(space, Box) and space.dtype == np.uint8 and space.high.max(initial=0) == 255:
        yield at, at + int(flatdim(space))
    for part in space.values() if isinstance(space, Dict) else space if isinstance(space, Tuple) else ():
        yield from _pixels(part, at)
        at += int(flatdim(part))


def _in_bytes(space: Any) -> bool:
    from gymnasium.spaces import Box, Dict, Tuple

    if isinstance(space, Dict | Tuple):
        return all(map(_in_bytes, space.values() if isinstance(space, Dict) else space))
    return isinstance(space, Box) and space.dtype in (np.uint8, np.bool_)


def _flat_actions(choices: tuple[int, ...], low: np.ndarray, high: np.ndarray) -> Any:
    from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

    if not len(low):
        return Discrete(choices[0]) if len(choices) == 1 else MultiDiscrete(list(choices))
    box = Box(low, high, dtype=np.result_type(low, np.float16).type)
    return Tuple((MultiDiscrete(list(choices)), box)) if choices else box


def _form(space: Any, choices: list[int], bounds: list[np.ndarray]) -> dict[str, Any]:
    """Appends the parts of `space` to `choices` and `bounds`, and says where they went."""
    from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

    if isinstance(space, Dict):
        return {
            "keys": list(space.keys()),
            "parts": [_form(part, choices, bounds) for part in space.values()],
        }
    if isinstance(space, Tuple):
        return {"parts": [_form(part, choices, bounds) for part in space]}
    if not isinstance(space, Box | Discrete | MultiBinary | MultiDiscrete):
        raise ValueError(f"{space} is not a Box, Discrete, MultiDiscrete or MultiBinary")
    leaf = {"shape": [int(size) for size in space.shape or ()], "dtype": np.dtype(space.dtype).name}
    sizes: Any
    starts: Any
    if isinstance(space, Box):
        limits = np.stack([space.low.ravel(), space.high.ravel()])
        whole = limits.dtype.kind != "f"
        if not whole or (np.ptp(limits.astype(float), axis=0) >= MOST_OPTIONS).any():
            at = sum(earlier.shape[1] for earlier in bounds)
            bounds.append(limits.astype(float).clip(-(2.0**53), 2.0**53) if whole else limits)
            return leaf | {"at": at}
        sizes, starts = space.high.astype(int) - space.low + 1, space.low.astype(int)
    elif isinstance(space, MultiBinary):
        sizes, starts = np.full(space.shape, 2), np.zeros(space.shape, int)
    else:
        sizes, starts = space.n if isinstance(space, Discrete) else space.nvec, space.start
    leaf |= {"at": len(choices), "starts": np.ravel(starts).tolist()}  # type: ignore[dict-item]
    choices += map(int, np.ravel(sizes))
    return leaf


def _nested(form: dict[str, Any], taken: np.ndarray, numbers: np.ndarray) -> Any:
    if "parts" in form:
        parts = [_nested(part, taken, numbers) for part in form["parts"]]
        return dict(zip(form["keys"], parts, strict=True)) if "keys" in form else tuple(parts)
    place = slice(form["at"], form["at"] + math.prod(form["shape"]))
    values = taken[..., place].astype(int) + form["starts"] if "starts" in form else numbers[..., place]
    if values.dtype.kind == "f" and not form["dtype"].startswith("float"):
        values = np.rint(values)
    return values.astype(form["dtype"]).reshape((*values.shape[:-1], *form["shape"]))
