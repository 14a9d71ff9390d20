"""Refuses, before anything trains, a Gymnasium task that can't be trained on."""

import inspect

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, flatdim

from trustlab.errors import InputError
from trustlab.tasks.gym.corruptions import check_region
from trustlab.tasks.gym.making import layers, make_env
from trustlab.tasks.gym.replayed import Episode
from trustlab.tasks.gym.settings import CorruptionSettings, GymSettings
from trustlab.usercode import find_code

MOST_FEATURES = 100_000
NORMALISERS = (gymnasium.wrappers.NormalizeObservation, gymnasium.wrappers.NormalizeReward)


def check(settings: GymSettings) -> None:
    """Makes the environment and takes one step in it. Raises InputError if that shows a fault."""
    features = _try_task(settings)
    check_region(settings.rare_bonus, features, "env.rare_bonus")
    if corruption := settings.corruption:
        check_region(corruption.region, features, "env.corruption.region")
        if ":" in corruption.name:
            _check_own(corruption)


def _try_task(settings: GymSettings) -> int:
    """Gives the number of features."""
    with make_env(settings) as env:
        _check_spaces(env, settings.id)
        for layer in layers(env):
            if isinstance(layer, NORMALISERS):
                raise InputError(
                    f"the wrapper {type(layer).__name__} would scale evaluation by other statistics than "
                    "training; remove it, since PPO normalises observations and rewards itself"
                )
        features, space = flatdim(env.observation_space), env.action_space
        action = np.clip(0, space.low, space.high).ravel() if isinstance(space, Box) else np.array(0)
        episode = Episode(env)
        try:
            shown = {len(episode.reset(0)), len(episode.step(action)[0])}
        except Exception as error:
            raise InputError(
                f"{settings.id} failed in its first reset or step: {type(error).__name__}: {error}. "
                "reset(seed, options) must return (observation, info), and step(action) "
                "(observation, reward, terminated, truncated, info)"
            ) from error
    if wrong := shown - {features}:
        raise InputError(
            f"{settings.id} showed {wrong.pop()} numbers, but its observation_space has {features}"
        )
    return features


def _check_spaces(env: gymnasium.Env, name: str) -> None:
    shown, taken = getattr(env, "observation_space", None), getattr(env, "action_space", None)
    if not isinstance(shown, Box | Discrete | Dict) or not shown.is_np_flattenable:
        raise InputError(
            f"{name} has the observation space {shown}; use Box, Discrete or a Dict of spaces of fixed size, "
            "if need be through a wrapper such as FlattenObservation"
        )
    if not 0 < flatdim(shown) <= MOST_FEATURES:
        raise InputError(f"{name} has {flatdim(shown):,} features; the limits are 1 and {MOST_FEATURES:,}")
    if not isinstance(taken, Discrete) and not (
        isinstance(taken, Box) and np.issubdtype(taken.dtype, np.floating)
    ):
        raise InputError(f"{name} has the action space {taken}; wrap it to take Discrete or a Box of floats")


def _check_own(corruption: CorruptionSettings) -> None:
    signature = inspect.signature(find_code(corruption.name))
    try:
        signature.bind(*[None] * 5, **corruption.options)
    except TypeError as error:
        raise InputError(
            f"{corruption.name} must take (rewards, observations, actions, successors, rng) and the keys of "
            f"env.corruption.options: {error}"
        ) from error
