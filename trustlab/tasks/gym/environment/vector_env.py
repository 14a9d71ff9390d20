"""Making a Gymnasium vector environment of any size, and using one of size 1 as a plain environment."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from trustlab.errors import InputError
from trustlab.tasks.gym.environment.global_rngs import global_bits, temporary_globals

MASK_METHOD = "action_masks"
RACES = "EnvPool's batch_size would make results depend on which copies finish first; remove it"
SEEDS = 2**30
"""EnvPool's seeds have 31 bits, and each copy adds its number to the first."""


def is_envpool(env: Any) -> bool:
    return hasattr(env.unwrapped, "all_env_ids")


@dataclass(frozen=True)
class VectorFactory:
    """A class or factory that gives vector environments."""

    create: Callable[..., VectorEnv]
    seeded: bool
    """Whether it takes its seed on being made, as EnvPool does."""
    time_limit: int | None
    truncates: bool
    """Whether it truncates its own episodes at any `time_limit`."""

    @staticmethod
    def of(
        code: Any, keywords: dict[str, Any], parameters: list[str], limit: int | None
    ) -> "VectorFactory | None":
        """Tries `code`, which takes those `parameters`. Returns None if it makes no vector environment."""
        module = getattr(code, "__module__", "")
        if not issubclass(code, VectorEnv) if inspect.isclass(code) else module.startswith("trustlab."):
            return None
        if module.startswith("envpool.") and "batch_size" in keywords:
            raise InputError(RACES)
        seed = inspect.signature(code).parameters.get("seed")
        seeded = seed is not None and seed.default is seed.empty and "seed" not in keywords
        timed = {"max_episode_steps": limit} if limit else {}
        ours = {"num_envs": 1, **timed} | ({"seed": 0} if seeded else {})
        with temporary_globals(global_bits(0)):
            env = code(**{key: ours[key] for key in ours if key in parameters} | keywords)
        if isinstance(env, VectorEnv | gymnasium.Env):
            env.close()
        if not isinstance(env, VectorEnv):
            return None
        if (envpool := is_envpool(env)) and "seed" in keywords:
            raise InputError("EnvPool is seeded from each run's own seed; remove env.seed")
        truncates = "max_episode_steps" in parameters or module.startswith("envpool.")
        create = partial(code, **keywords | (timed if truncates else {}))
        if envpool and not limit and (own := env.unwrapped.config["max_episode_steps"]) < 2**31 - 1:
            limit = own
        return VectorFactory(create, seeded or envpool, limit, truncates or not timed)

    def __call__(self, size: int, seed: int = 0) -> VectorEnv:
        ours = {"num_envs": size} | ({"seed": seed} if self.seeded else {})
        needed = (
            f"a vector environment's class or factory must take {' and '.join(ours)} and go by what it is "
            "given, since each run, and its evaluation, makes one of its own"
        )
        try:
            inspect.signature(self.create).bind(**ours)
        except TypeError as error:
            raise InputError(f"{needed} ({error})") from error
        with temporary_globals(global_bits(0)), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*precision lowered")
            env = self.create(**ours)
            _ = env.single_observation_space, env.single_action_space  # EnvPool makes them now, and warns.
        config = getattr(env.unwrapped, "config", {}) if is_envpool(env) else {}
        fault = None
        if env.num_envs != size or config.get("seed", seed) != seed or config.get("env_seed"):
            fault = needed
        elif config.get("batch_size", 0) not in (0, size):
            fault = RACES
        elif (mode := env.metadata.get("autoreset_mode")) is None:
            fault = (
                'a vector environment must give metadata["autoreset_mode"]: the observation at an episode\'s '
                "end is its last under NEXT_STEP and DISABLED, and the next one's first under SAME_STEP"
            )
        elif mode == AutoresetMode.NEXT_STEP and not getattr(env.unwrapped, "shared_memory", True):
            fault = "without shared_memory, AsyncVectorEnv resets again after a reset; give it SAME_STEP"
        if fault:
            env.close()
            raise InputError(fault)
        return env


class SeededVector:
    """A vector environment whose episodes follow from the seed of its latest reset."""

    def __init__(self, factory: VectorFactory, size: int) -> None:
        self.factory, self.env = factory, factory(size)
        self.mode = AutoresetMode(self.env.metadata["autoreset_mode"])
        base: Any = self.env.unwrapped
        loops = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self._copies_have_masks = loops and base.call("has_wrapper_attr", MASK_METHOD)[0]

    def reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        if seed is None:
            return self.env.reset()
        if self.factory.seeded:
            self.env.close()
            self.env = self.factory(self.env.num_envs, seed % SEEDS)
        if is_envpool(self.env):
            return self.env.reset()
        with suppress(AttributeError):  # For a `reset` that ignores its seed.
            self.env.unwrapped.np_random = np.random.default_rng(seed)
        return self.env.reset(seed=seed % SEEDS)

    def final(self, info: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
        """After a step that ended episodes: their last observations and info, if it began the next ones."""
        if (self.mode == AutoresetMode.SAME_STEP) != ("final_obs" in info):
            raise InputError(
                f'its autoreset_mode is {self.mode.name}, but a vector environment gives info["final_obs"] '
                "at an episode's end if, and only if, that is SAME_STEP"
            )
        return (info["final_obs"], info.get("final_info", {})) if "final_obs" in info else None

    def masks(self) -> Any:
        """The result of its own or its copies' method `action_masks`, or None if there is no such method."""
        base: Any = self.env.unwrapped
        if owner := next((each for each in (self.env, base) if hasattr(each, MASK_METHOD)), None):
            return getattr(owner, MASK_METHOD)()
        return list(base.call(MASK_METHOD)) if self._copies_have_masks else None

    @property
    def has_masks(self) -> bool:
        return self._copies_have_masks or any(hasattr(x, MASK_METHOD) for x in (self.env, self.env.unwrapped))


class UnbatchedEnv(gymnasium.Env):
    """A vector environment of size 1 as a plain one, for checks, wrappers, videos and `ReplayedCopies`."""

    def __init__(self, factory: VectorFactory) -> None:
        self.vector = SeededVector(factory, 1)
        env = self.vector.env
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.metadata, self.render_mode = env.metadata, env.render_mode
        if self.vector.has_masks:
            setattr(self, MASK_METHOD, lambda: _first(self.vector.masks()))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return _first(self.vector.reset(seed))

    def step(self, action: Any) -> Any:
        actions = concatenate(self.action_space, [action], create_empty_array(self.action_space, 1))
        observation, reward, terminated, truncated, info = self.vector.env.step(actions)
        if (terminated[0] or truncated[0]) and (final := self.vector.final(info)):
            observation, info = final
        return _first((observation, reward, terminated, truncated, info))

    def render(self) -> Any:
        frames: Any = self.vector.env.render()
        return frames[0] if np.ndim(frames) == 4 else frames

    def close(self) -> None:
        self.vector.env.close()


def _first(batch: Any) -> Any:
    """The first copy's part of arrays in dictionaries and tuples."""
    if isinstance(batch, Mapping):
        return {key: _first(part) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map(_first, batch))
    if isinstance(batch, list):
        return batch[0] if batch else None
    return np.asarray(batch).copy()[0] if np.ndim(batch) and len(batch) else batch
