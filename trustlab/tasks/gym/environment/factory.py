"""Makes one Gymnasium environment from its settings, or says what is wrong with them."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from trustlab.errors import InputError
from trustlab.plugin import installed
from trustlab.tasks.gym.environment import instability, meta_world
from trustlab.tasks.gym.environment.global_rngs import (
    PrivateRngs,
    find_rng_use,
    global_bits,
    is_foreign,
    temporary_globals,
)
from trustlab.tasks.gym.environment.true_return import Monitor, TrueReturn
from trustlab.tasks.gym.environment.vector_env import UnbatchedEnv, VectorFactory
from trustlab.tasks.gym.settings import GymSettings
from trustlab.usercode import find_code, find_module
from trustlab.wording import suggestion

_factories: dict[Any, VectorFactory | None] = {}


def make_env(settings: GymSettings, testing: bool = False) -> gymnasium.Env:
    """The task with its keywords and wrappers, but without corruption or bonus.

    For `testing`, the wrappers change what a policy sees and does, but not its return.
    """
    instability.listen()
    # A constructor that draws, say, a maze must draw the same one for every copy, in evaluation too.
    with temporary_globals(global_bits(0)), warnings.catch_warnings():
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
        space, visible = without_hidden(env.observation_space, settings)
        env = gymnasium.wrappers.TransformObservation(env, lambda whole: np.ravel(whole)[visible], space)
    env = TrueReturn(env, monitor) if monitor else env
    if not any(is_foreign(type(layer)) for layer in layers(env)):
        return env
    return PrivateRngs(env, find_rng_use(_modules(env, settings)))


def without_hidden(space: gymnasium.Space, settings: GymSettings) -> tuple[Box, np.ndarray]:
    """What `env.hide_features` leaves of a space, and the indices of those features."""
    if not isinstance(space, Box):
        raise InputError(f"env.hide_features needs a Box, not {space}; add the wrapper FlattenObservation")
    if (last := max(settings.hide_features, default=0)) >= (size := space.low.size):
        raise InputError(
            f"env.hide_features: there is no feature {last}; the observation has 0 to {size - 1}"
        )
    visible = np.delete(np.arange(size), settings.hide_features)
    return Box(space.low.ravel()[visible], space.high.ravel()[visible], dtype=space.low.dtype.type), visible


def _modules(env: gymnasium.Env, settings: GymSettings) -> frozenset[str]:
    """The modules that define the entry point, the wrappers and the classes of `env`."""
    entry = (spec := find_task(settings)).entry_point or spec.vector_entry_point
    named = [
        name for name in (entry, settings.id, *(w.name for w in settings.wrappers)) if isinstance(name, str)
    ]
    code = [base for layer in layers(env) for base in type(layer).__mro__[:-1]]
    modules = {name.partition(":")[0] for name in named if ":" in name} | {part.__module__ for part in code}
    if not isinstance(entry, str):
        modules.add(getattr(entry, "__module__", "builtins"))
    return frozenset(modules)


def layers(env: Any) -> Iterator[Any]:
    """`env` and all that it wraps, from the outermost inwards."""
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from layers(env.env)
    elif isinstance(env, UnbatchedEnv | SyncVectorEnv):
        yield from layers(env.vector.env if isinstance(env, UnbatchedEnv) else env.envs[0])


def borrowed_rngs(env: gymnasium.Env) -> AbstractContextManager:
    """A context for the resets and steps of `env`, which restores any global generators that they replace."""
    return env.borrowed_rngs if isinstance(env, PrivateRngs) else nullcontext()


def time_limit(env: gymnasium.Env) -> int | None:
    timed = [layer for layer in layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]
    return min((layer._max_episode_steps for layer in timed), default=None)


def find_task(settings: GymSettings) -> EnvSpec:
    if (name := settings.id) == meta_world.ID:
        return EnvSpec(name, f"{meta_world.__name__}:make_task")
    module, _, key = name.rpartition(":")
    if module == "envpool" and settings.vector_entry_point is not False:
        envpool = find_module(name)
        if key in (tasks := envpool.list_all_envs()):  # A run has one core.
            return EnvSpec("Own-v0", envpool.make_gymnasium, kwargs={"task_id": key, "num_threads": 1})
        if not hasattr(envpool, key):
            raise InputError(f'EnvPool has no task "{key}"{suggestion(key, tasks)}')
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


def vector_factory(settings: GymSettings) -> VectorFactory | None:
    """The task's factory, or None if it is not to be made as a vector environment."""
    spec, wanted = find_task(settings), settings.vector_entry_point
    if wanted is False and not spec.entry_point:
        raise InputError(f'{settings.id} has only a vector entry point; set "env.vector_entry_point: null"')
    entry = (wanted and spec.vector_entry_point) or spec.entry_point or spec.vector_entry_point
    with _explained(settings, entry) as (code, parameters):
        if (key := (code, settings.shape())) not in _factories:
            keywords = deepcopy(spec.kwargs | settings.keywords)
            limit = keywords.pop("max_episode_steps", None) or spec.max_episode_steps
            keywords.pop("disable_env_checker", None)
            _factories[key] = VectorFactory.of(code, keywords, parameters, limit)
    if _factories[key] and "num_envs" in settings.keywords:
        raise InputError("a vector environment gets its num_envs from agent.num_envs; remove env.num_envs")
    if wanted and not _factories[key]:
        raise InputError(f"{settings.id} has no vector entry point; remove env.vector_entry_point")
    return _factories[key]


def _make_task(settings: GymSettings) -> gymnasium.Env:
    spec, factory = find_task(settings), vector_factory(settings)
    with _explained(settings, factory.create if factory else spec.entry_point):
        if factory:
            env = UnbatchedEnv(factory)
            return gymnasium.wrappers.TimeLimit(env, factory.time_limit) if factory.time_limit else env
        if not settings.wrappers:  # We always reset first, and each layer costs a step something.
            spec = replace(spec, order_enforce=False)
        return gymnasium.make(spec, **{"disable_env_checker": True} | deepcopy(settings.keywords))


@contextmanager
def _explained(settings: GymSettings, entry: Any) -> Iterator[tuple[Any, list[str]]]:
    """Yields an entry point's code and its parameters, and turns errors in calling it into InputError."""
    known = ["max_episode_steps", *GymSettings.model_fields]
    try:
        code = load_env_creator(entry) if isinstance(entry, str) else entry
        known += (parameters := _parameters(code))
        for key in settings.keywords:  # A constructor that takes any would swallow a misspelling of ours.
            if key not in known and (close := get_close_matches(key, GymSettings.model_fields, 1, 0.85)):
                raise InputError(f'unknown key "env.{key}"; did you mean "env.{close[0]}"?')
        yield code, parameters
    except Exception as error:
        raise _explain(error, settings.id, settings.keywords, known) from error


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
