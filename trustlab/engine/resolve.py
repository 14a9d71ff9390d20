"""Finds a run's algorithm and its typed settings, and checks that they suit the run's task."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from pydantic import BaseModel, ValidationError

from trustlab.algorithms.hooks import HookSettings
from trustlab.algorithms.settings import AlgorithmSettings, OffPolicySettings, OwnSettings
from trustlab.errors import InputError, Notice
from trustlab.plugin import Run, RunSettings, Spaces, installed, task_of
from trustlab.plugin.defaults import Defaults
from trustlab.plugin.trainer import in_format_1
from trustlab.usercode import find_code
from trustlab.wording import shown, suggestion

if TYPE_CHECKING:
    from trustlab.algorithms.base import Algorithm

Model = TypeVar("Model", bound=BaseModel)


def algorithm_of(settings: RunSettings) -> type["Algorithm"]:
    from trustlab.algorithms.base import OffPolicy, OnPolicy

    agent = settings.agent
    if not isinstance(agent, OwnSettings):
        return find_code(f"trustlab.algorithms:{agent.kind.upper()}")
    found = find_code(agent.algorithm)
    if not (isinstance(found, type) and issubclass(found, OnPolicy | OffPolicy)):
        raise InputError(f'"{agent.algorithm}" is no subclass of trustlab.algorithms.OffPolicy or OnPolicy')
    if issubclass(found, OffPolicy) != issubclass(found.Settings, OffPolicySettings):
        needed = "OffPolicySettings" if issubclass(found, OffPolicy) else "OnPolicySettings"
        raise InputError(f'the Settings of "{agent.algorithm}" must be a subclass of {needed}')
    if lacking := sorted(found.__abstractmethods__):
        raise InputError(f'"{agent.algorithm}" needs the method {" and the method ".join(lacking)}')
    return found


def agent_of(settings: RunSettings) -> Any:
    """For a user's algorithm, its keys as its own `Settings` read them. That imports its code."""
    agent = settings.agent
    if not isinstance(agent, OwnSettings):
        return agent
    model, keys = algorithm_of(settings).Settings, agent.keywords
    # No sweep lists the defaults of a user's model, so it has either the former ones or today's.
    with (settings.defaults if in_format_1(settings) else _todays(model)).applied():
        if (preset := keys.pop("preset", None)) is not None:
            keys = _preset_keys(str(preset), model, agent.algorithm) | keys
        typed = validate(model, keys, f'the agent "{agent.algorithm}"').model_copy(
            update={"kind": agent.kind}
        )
    for key, value in keys.items():  # Packs are made before this code is imported, by the keys as written.
        if isinstance(value, float) and not isinstance(getattr(typed, key), float):
            raise InputError(f'"agent.{key}" is a whole number: write {value:.0f}')
    return typed


@cache
def _todays(model: type[AlgorithmSettings]) -> Defaults:
    return Defaults().including([model, *installed().agents.values()], installed().presets)


def with_typed_agent(run: Run) -> Run:
    return replace(run, settings=run.settings.model_copy(update={"agent": agent_of(run.settings)}))


def _preset_keys(name: str, model: type[AlgorithmSettings], algorithm: str) -> dict[str, Any]:
    """What the preset sets of the keys that `model` has. If `model` is built on it, its defaults stand."""
    keys = dict(installed().presets.get(name, {}))
    source = installed().agents.get(kind := keys.pop("kind", ""))
    replays = issubclass(model, OffPolicySettings)
    if (
        source is None
        or not issubclass(source, AlgorithmSettings)
        or issubclass(source, OffPolicySettings) != replays
    ):
        fitting = "sac, td3 or dqn" if replays else "ppo"
        raise InputError(f'"{algorithm}" can\'t take the preset "{name}": give {fitting}, or none')
    keys = {key: keys[key] for key in keys.keys() - installed().agents["algorithm"].model_fields.keys()}
    if kind == model.model_fields["kind"].default:
        return keys
    return source.model_validate(keys).model_dump(mode="json", include={*model.model_fields} - {"kind"})


def hook_settings(settings: RunSettings) -> HookSettings:
    """The settings that give the run its experience hook."""
    agent = cast(HookSettings, settings.agent)
    if isinstance(agent, OwnSettings) and not issubclass(algorithm_of(settings).Settings, OffPolicySettings):
        return agent.for_rollouts()
    return agent


def keeps_buffer(settings: RunSettings) -> bool:
    """Past its end. A run with a horizon may be trained on."""
    return bool(getattr(settings.agent, "keep_buffer", False) or settings.train.horizon)


def action_size(spaces: Spaces) -> int:
    return len(spaces.low) or 1


def check(settings: RunSettings) -> None:
    agent, spaces, env = agent_of(settings), task_of(settings).spaces(settings), settings.env.id
    name = getattr(settings.agent, "algorithm", agent.kind)
    try:
        agent.check(settings.env)
    except ValueError as error:
        raise InputError(str(error)) from None
    agent.convolutions_for(spaces)
    if not {"discrete": spaces.discrete, "continuous": not spaces.choices, "any": True}[agent.actions]:
        takes = "one choice" if agent.actions == "discrete" else "continuous actions"
        other = "dqn or ppo" if spaces.discrete else "ppo" if spaces.choices else "sac, td3 or ppo"
        raise InputError(f"{name} takes {takes}, and {env} has {spaces.action_space}: use {other}")
    if spaces.masked and not agent.reads_masks:
        raise InputError(
            f"{name} would ignore the action mask of {env}: read it, with reads_masks = True in Settings, "
            'or set "env.action_mask: false"'
        )
    replays = isinstance(agent, OffPolicySettings)
    if replays and agent.actions == "any":
        raise InputError(f'{name} learns from replay, so its actions must be "discrete" or "continuous"')
    if (
        replays
        and agent.scale_actions
        and (np.maximum(-spaces.low, spaces.high) >= np.finfo(np.float32).max).any()
    ):
        raise InputError(
            f"{name} acts within bounds, and {env} has {spaces.action_space}: give it bounds, or set "
            "agent.scale_actions to false for actions from -1 to 1"
        )
    if needs := (hooked := hook_settings(settings)).hook_requirements():
        hooked.check_length(settings)
        unfit = {
            "an action mask": spaces.masked and not replays,
            "an action of several parts": spaces.choices and not spaces.discrete,
        }
        for what in filter(unfit.get, unfit if needs.actors else ()):
            advice = ', as "env.action_mask: false" does' * (what == "an action mask")
            raise InputError(
                f"agent.trust can't be used with {what} while its monitor reads earlier actors; "
                f"leave one of them out{advice}"
            )
        if (
            needs.weights
            and isinstance(settings.agent, OwnSettings)
            and not algorithm_of(settings).reads_weights
        ):
            raise InputError(
                f'{name} can\'t honour the weights of "agent.trust": have its update apply them with '
                "trustlab.algorithms.weighted_mean, and set reads_weights = True"
            )
        hooked.make_hook(Run(settings, 0), spaces.observation_space, spaces.action_space, cast(Any, None))
    if replays and agent.warmup >= settings.train.steps:
        message = (
            f"agent.warmup is {agent.warmup:,}, so {name} learns nothing in {settings.train.steps:,} steps"
        )
        warnings.warn(message, Notice, stacklevel=1)


def validate(
    model: type[Model], values: Mapping[str, Any], where: str, spelt: Mapping[str, str] | None = None
) -> Model:
    """Validates settings that a program gives, with errors that say what, where and what to do.

    `where` is what took the `values`, and `spelt` has the names that they were given under.
    """
    try:
        return model.model_validate(_named(dict(values)))
    except ValidationError as invalid:
        error = max(invalid.errors(), key=lambda each: each["type"] == "extra_forbidden")
    first, *rest = map(str, error["loc"] or ("",))
    key = ".".join([(spelt or {}).get(first, first), *rest])
    if error["type"] == "extra_forbidden":
        hint = "" if rest else suggestion(first, model.model_fields)
        raise InputError(f'{where} has no setting "{key}"{hint}')
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not key:
        raise InputError(f"{where}: {problem}")
    raise InputError(f'"{key}" in {where} can\'t be {shown(error["input"])}: {problem}')


def _named(value: Any) -> Any:
    """Settings name code as `module:name`, so code itself gets such a name, which holds in this process."""
    if isinstance(value, dict):
        return {key: _named(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_named(each) for each in value]
    if not callable(value):
        return value
    globals()[name := f"code_{id(value)}"] = value
    return f"{__name__}:{name}"
