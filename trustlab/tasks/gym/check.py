"""Refuses, before anything trains, a Gymnasium task that can't be trained on."""

import inspect
import warnings
from collections.abc import Sequence
from contextlib import closing

import gymnasium
import numpy as np
from gymnasium.spaces import Text
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector

from trustlab.errors import InputError, Notice
from trustlab.tasks.gym.environment.factory import layers, make_env
from trustlab.tasks.gym.environment.flattening import flat_spaces, numbers_in, offers_mask
from trustlab.tasks.gym.rewards import check_region
from trustlab.tasks.gym.settings import CorruptionSettings, GymSettings
from trustlab.tasks.gym.stepping.replayed import ReplayedCopies
from trustlab.tasks.gym.stepping.vector import plan_for
from trustlab.usercode import find_code
from trustlab.wording import suggestion

MOST_FEATURES = 100_000
LONGEST_TRIAL = 2000
MOST_OUTPUTS = 1_000_000
USE_FIXED_SPACES = "wrap it to use Box, Discrete, MultiDiscrete or MultiBinary, alone or in any Dict or Tuple"
SIGNATURES = (
    "reset(seed, options) must return (observation, info), and step(action) "
    "(observation, reward, terminated, truncated, info)"
)
NORMALISERS = (vector.NormalizeObservation, vector.NormalizeReward, NormalizeObservation)


def check(settings: GymSettings) -> None:
    """Makes the environment and takes one step in it. Raises InputError if that shows a fault."""
    features = _try_task(settings)
    if isinstance(fault := plan_for(settings), str):
        warnings.warn(f"{settings.id} is stepped copy by copy, not as a batch: {fault}", Notice, stacklevel=1)
    check_region(settings.rare_bonus, features, "env.rare_bonus")
    if corruption := settings.corruption:
        check_region(corruption.region, features, "env.corruption.region")
        if ":" in corruption.name:
            _check_custom_corruption(corruption)


def check_info(settings: GymSettings, keys: Sequence[str]) -> None:
    """Looks for the `keys` of `eval.info` in an episode of random actions."""
    if not keys:
        return
    with closing(ReplayedCopies(settings, 1)) as copies:
        rng, observations = np.random.default_rng(0), copies.reset(0, 0)[None]
        seen, ended = set(numbers_in(copies.info(0))), False
        for _ in range(LONGEST_TRIAL):
            if ended or seen.issuperset(keys):
                break
            observations, _, terminated, truncated = copies.step(copies.spaces.random(rng, observations))
            seen, ended = seen.union(numbers_in(copies.info(0))), terminated[0] or truncated[0]
    for key in (key for key in keys if key not in seen):
        lacks = f'eval.info: {settings.id} gave no number as info["{key}"]'
        hint = suggestion(key, map(str, seen)) or ", nor any other"
        if ended:
            raise InputError(f"{lacks} in a whole episode{hint}")
        warnings.warn(f"{lacks} in {LONGEST_TRIAL:,} steps{hint}", Notice, stacklevel=1)


def _try_task(settings: GymSettings) -> int:
    """Checks its spaces, its wrappers and its first step, and returns the number of features."""
    with make_env(settings) as env:
        _check_spaces(env, settings)
        # The true return is counted inside the wrappers, where NormalizeReward can't change it.
        refused = NORMALISERS if settings.true_return else (*NORMALISERS, NormalizeReward)
        for layer in layers(env):
            if isinstance(layer, refused):
                raise InputError(
                    f"the wrapper {type(layer).__name__} would scale evaluation by other statistics than "
                    "training; remove it, since PPO normalises observations and rewards itself"
                )
        try:
            copies = ReplayedCopies(settings, 1, env)
            spaces = copies.spaces
            _, legal = spaces.split(copies.reset(0, 0)[None])
            copies.step(spaces.greedy(np.zeros((1, sum(spaces.choices) + len(spaces.low))), legal))
        except InputError as error:
            raise InputError(f"{settings.id}: {error}") from error
        except Exception as error:
            raise InputError(
                f"{settings.id} failed in its first reset or step: {type(error).__name__}: {error}. "
                + SIGNATURES
            ) from error
        undecided = settings.action_mask is None and spaces.choices and not spaces.masked
        if undecided and offers_mask(env, copies.info(0)):
            raise InputError(
                f"{settings.id} gives an action mask from step but not from reset; give it from both, or set "
                '"env.action_mask: false"'
            )
    return spaces.features


def _check_spaces(env: gymnasium.Env, settings: GymSettings) -> None:
    name = settings.id
    observed, actions = getattr(env, "observation_space", None), getattr(env, "action_space", None)
    if not isinstance(observed, gymnasium.Space) or not _has_fixed_size(observed):
        raise InputError(f"{name} has the observation space {observed}; {USE_FIXED_SPACES}")
    try:
        spaces = flat_spaces(env, bool(settings.action_mask))
    except ValueError as error:
        raise InputError(f"{name} has the action space {actions}; {USE_FIXED_SPACES}") from error
    if not 0 < spaces.features <= MOST_FEATURES:
        raise InputError(f"{name} has {spaces.features:,} features; the limits are 1 and {MOST_FEATURES:,}")
    if not 0 < (outputs := sum(spaces.choices) + len(spaces.low)) <= MOST_OUTPUTS:
        raise InputError(
            f"{name}'s actions have {outputs:,} options and numbers; the limits are 1 and {MOST_OUTPUTS:,}"
        )
    if spaces.masked and not spaces.choices:
        raise InputError(f"{name} has only continuous actions, which can't be masked; remove env.action_mask")


def _has_fixed_size(space: gymnasium.Space) -> bool:
    try:
        return space.is_np_flattenable and not isinstance(space, Text)
    except NotImplementedError:
        return False


def _check_custom_corruption(corruption: CorruptionSettings) -> None:
    signature = inspect.signature(find_code(corruption.name))
    try:
        signature.bind(*[None] * 5, **corruption.options)
    except TypeError as error:
        raise InputError(
            f"{corruption.name} must take (rewards, observations, actions, successors, rng) and the keys of "
            f"env.corruption.options: {error}"
        ) from error
