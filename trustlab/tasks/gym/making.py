"""From settings to one Gymnasium environment, or to a message that says what is wrong with them."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.spaces import Box

from trustlab.errors import InputError
from trustlab.plugin import installed
from trustlab.tasks.gym import instability, meta_world
from trustlab.tasks.gym.randomness import PrivateGlobals, as_global, global_bits, is_foreign
from trustlab.tasks.gym.reach import reach
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.true_return import Monitor, TrueReturn
from trustlab.usercode import find_code, find_module
from trustlab.wording import suggestion


def make_env(settings: GymSettings, testing: bool = False) -> gymnasium.Env:
    """The task with its keywords and wrappers, but without corruption or bonus.

    For `testing`, the wrappers change what a policy sees and does, but not its return.
    """
    instability.listen()
    # A constructor that draws, say, a maze must draw the same one for every copy, in evaluation too.
    with as_global(global_bits(0)), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*(is out of date|not in the possible render_modes)")
        env = _make_task(settings)
        monitor = Monitor(env) if testing and settings.wrappers and settings.true_return else None
        env = monitor or env
        for wrapper in settings.wrappers:
            wrap = _find_wrapper(wrapper.name)
            try:
                env = wrap(env, **deepcopy(wrapper.keywords))
            except Exception as error:
                raise _explain(error, wrapper.name, wrapper.keywords, _parameters(wrap)) from error
    if settings.hide_features:
        space, shown = without_hidden(env.observation_space, settings)
        env = gymnasium.wrappers.TransformObservation(env, lambda whole: np.ravel(whole)[shown], space)
    env = TrueReturn(env, monitor) if monitor else env
    if not any(is_foreign(type(layer)) for layer in layers(env)):
        return env
    return PrivateGlobals(env, reach(_modules(env, settings)))


def without_hidden(space: gymnasium.Space, settings: GymSettings) -> tuple[Box, np.ndarray]:
    """What `env.hide_features` leaves of a space, and the places of those numbers."""
    if not isinstance(space, Box):
        raise InputError(f"env.hide_features needs a Box, not {space}; add the wrapper FlattenObservation")
    if (last := max(settings.hide_features, default=0)) >= (size := space.low.size):
        raise InputError(
            f"env.hide_features: there is no feature {last}; the observation has 0 to {size - 1}"
        )
    shown = np.delete(np.arange(size), settings.hide_features)
    return Box(space.low.ravel()[shown], space.high.ravel()[shown], dtype=space.low.dtype.type), shown


def _modules(env: gymnasium.Env, settings: GymSettings) -> frozenset[str]:
    """Where the code that made `env`, and that of its classes, is from."""
    entry = _find_task(settings.id).entry_point
    named = [
        name for name in (entry, settings.id, *(w.name for w in settings.wrappers)) if isinstance(name, str)
    ]
    code = [base for layer in layers(env) for base in type(layer).__mro__[:-1]]
    modules = {name.partition(":")[0] for name in named if ":" in name} | {part.__module__ for part in code}
    if not isinstance(entry, str):
        modules.add(getattr(entry, "__module__", "builtins"))
    return frozenset(modules)


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def lent(env: gymnasium.Env) -> AbstractContextManager:
    """Goes around its resets and steps, and gives back the global generators that they took over."""
    return env.lent if isinstance(env, PrivateGlobals) else nullcontext()


def time_limit(env: gymnasium.Env) -> int | None:
    timed = [layer for layer in layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]
    return min((layer._max_episode_steps for layer in timed), default=None)


def _find_task(name: str) -> EnvSpec:
    if name == meta_world.ID:
        return EnvSpec(name, f"{meta_world.__name__}:make_task")
    module, _, key = name.rpartition(":")
    if module and (hasattr(find_module(name), key) or (key.isidentifier() and key not in gymnasium.registry)):
        return EnvSpec("Own-v0", find_code(name))
    if key not in gymnasium.registry:
        ids = {known.lower(): known for known in [*gymnasium.registry, *installed().tasks, meta_world.ID]}
        if close := get_close_matches(key.lower(), ids, n=1):
            raise InputError(f'unknown environment "{key}"; did you mean "{ids[close[0]]}"?')
        raise InputError(f'unknown environment "{key}"; write your own as module:Class, or as module:id')
    return gymnasium.registry[key]


def _find_wrapper(name: str) -> Callable[..., gymnasium.Env]:
    return find_code(name if ":" in name else f"gymnasium.wrappers:{name}")


def _make_task(settings: GymSettings) -> gymnasium.Env:
    spec, keywords = _find_task(settings.id), deepcopy(settings.keywords)
    known = ["max_episode_steps", *GymSettings.model_fields]
    try:
        entry = spec.entry_point
        known += _parameters(load_env_creator(entry) if isinstance(entry, str) else entry)
        for key in keywords:  # A constructor that takes any keyword would swallow a misspelling of ours.
            if key not in known and (close := get_close_matches(key, GymSettings.model_fields, 1, 0.85)):
                raise InputError(f'unknown key "env.{key}"; did you mean "env.{close[0]}"?')
        if not settings.wrappers:  # We always reset first, and each layer costs a step something.
            spec = replace(spec, order_enforce=False)
        return gymnasium.make(spec, **{"disable_env_checker": True} | keywords)
    except Exception as error:
        raise _explain(error, settings.id, keywords, known) from error


def _parameters(code: Any) -> list[str]:
    """The keywords that a function names, or that a class and its bases do."""
    functions = (
        [inspect.getattr_static(base, "__init__") for base in code.__mro__]
        if inspect.isclass(code)
        else [code]
    )
    return [
        name
        for function in functions
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and name != "self"
    ]


def _explain(error: Exception, name: str, keywords: dict[str, Any], known: list[str]) -> InputError:
    if isinstance(error, InputError):
        return InputError(str(error))
    for key in keywords:
        if key not in known and f"unexpected keyword argument '{key}'" in str(error):
            return InputError(f'{name} has no setting "{key}"{suggestion(key, set(known))}')
    return InputError(f"{name} can't be made: {type(error).__name__}: {error}")
