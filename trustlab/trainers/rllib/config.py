"""From a run's settings to the configuration of a stock RLlib algorithm, which ignores misspelt keys."""

import dataclasses
import inspect
from typing import Any, cast

from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.algorithms.registry import ALGORITHMS
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.learner import Learner
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.utils.from_config import NotProvided

from trustlab.errors import InputError
from trustlab.plugin import RunSettings
from trustlab.trainers.rllib.settings import CLASSES, RLlibSettings
from trustlab.usercode import find_code
from trustlab.wording import shown, suggestion

_BESIDES_TRAINING = {
    "num_envs_per_env_runner": "env_runners",
    "rollout_fragment_length": "env_runners",
    "batch_mode": "env_runners",
    "clip_rewards": "environment",
    "clip_actions": "environment",
    "normalize_actions": "environment",
    "model_config": "rl_module",
}
"""The other keys that decide learning, each with the method that sets it."""
_IGNORED = ("model", "optimizer", "observation_filter", "exploration_config")
"""RLlib accepts these, but reads them only in its old API."""
_UNFIT = dict.fromkeys(("BC", "CQL", "IQL", "MARWIL"), "learns from recorded data, not from a task") | {
    "DreamerV3": "has a policy with memory, which trustlab can't evaluate"
}
_STEPS_A_TRAIN = 100


def configure(settings: RunSettings) -> AlgorithmConfig:
    """Everything but the environment and the seed. It samples and learns in one process."""
    agent = cast(RLlibSettings, settings.agent)
    config = _own_config(agent.rllib) if ":" in agent.rllib else _stock_config(agent.rllib)
    for why in filter(None, (_UNFIT.get(base.__name__) for base in cast(type, config.algo_class).__mro__)):
        raise InputError(f"{agent.rllib} {why}; wrap it in a function of your own, with agent.function")
    methods = dict.fromkeys(_training_keys(config), "training") | _BESIDES_TRAINING | CLASSES
    for key, value in agent.keywords.items():
        _check_key(agent, key, value, methods, config)

    config.env_runners(num_env_runners=0).learners(num_learners=0).debugging(log_sys_usage=False)
    # Iterations measured in seconds would make a run depend on the machine's load.
    config.reporting(
        min_time_s_per_iteration=0,
        min_sample_timesteps_per_iteration=min(_STEPS_A_TRAIN, settings.train.steps),
    )
    try:
        for key, value in agent.keywords.items():
            getattr(config, methods[key])(**{key: _class(key, value) if key in CLASSES else value})
        config.validate()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"RLlib refuses these settings of {agent.rllib}: {error}") from error
    return config


def _stock_config(name: str) -> AlgorithmConfig:
    names = {known.lower(): known for known in ALGORITHMS}
    if name.lower() not in names:
        usable = ", ".join(known for known in ALGORITHMS if known not in _UNFIT)
        raise InputError(f'RLlib has no algorithm "{name}"; choose from {usable}, or write module:Class')
    return ALGORITHMS[names[name.lower()]]()[1]


def _own_config(path: str) -> AlgorithmConfig:
    """From an algorithm's class, a config's class, or a function that makes a config."""
    code = find_code(path)
    is_algorithm = isinstance(code, type) and issubclass(code, Algorithm)
    try:
        config = code.get_default_config() if is_algorithm else code()
    except Exception as error:
        raise InputError(f"{path} gives no config: {type(error).__name__}: {error}") from error
    if isinstance(config, AlgorithmConfig) and is_algorithm:
        config.algo_class = code
    if not isinstance(config, AlgorithmConfig) or config.algo_class is None:
        raise InputError(f"{path} must be an RLlib Algorithm, or an AlgorithmConfig that names one")
    packed = any(base.__module__.startswith("trustlab.") for base in type(config).__mro__)
    if packed or config.env_runner_cls is not None or not config.enable_env_runner_and_connector_v2:
        raise InputError(
            f"{path} has an EnvRunner of its own, and trustlab steps RLlib's: use a preset for trustlab's "
            "own agents, and agent.function for others"
        )
    return config


def _class(key: str, path: Any) -> type:
    base = Learner if key == "learner_class" else RLlibCallback
    found = find_code(path) if isinstance(path, str) and ":" in path else None
    if not isinstance(found, type) or not issubclass(found, base):
        raise InputError(f'"agent.{key}" must name a subclass of RLlib\'s {base.__name__}, as module:Class')
    return found


def _training_keys(config: AlgorithmConfig) -> list[str]:
    return [
        name
        for base in type(config).__mro__
        if "training" in vars(base)
        for name, parameter in inspect.signature(vars(base)["training"]).parameters.items()
        if parameter.default is not parameter.empty and name not in _IGNORED
        if parameter.default is NotProvided or not base.__module__.startswith("ray.")
    ]


def _check_key(
    agent: RLlibSettings, key: str, value: Any, methods: dict[str, str], config: AlgorithmConfig
) -> None:
    if key in _IGNORED:
        hint = '; use "agent.model_config"' if key == "model" else "; remove it"
        raise InputError(f'RLlib would ignore "agent.{key}"{hint}')
    if key not in methods:
        if key in vars(config):
            raise InputError(f'"agent.{key}" is not a learning setting, and trustlab decides it; remove it')
        known = [*methods, "eval_every", "eval_episodes", "scale_pixels"]
        raise InputError(f'{agent.rllib} has no setting "agent.{key}"{suggestion(key, known, "agent.")}')
    if isinstance(getattr(config, key, None), int | float) and isinstance(value, str) and value != "auto":
        raise InputError(f'"agent.{key}" can\'t be {shown(value)}: {agent.rllib} takes no text there')
    if key == "model_config":
        _check_inner(key, value, [field.name for field in dataclasses.fields(DefaultModelConfig)])
        if value.get("use_lstm"):
            raise InputError("trustlab evaluates policies without memory; remove use_lstm")
    elif key == "replay_buffer_config":
        _check_inner(key, value, list(config[key]))


def _check_inner(key: str, value: Any, known: list[str]) -> None:
    if not isinstance(value, dict):
        raise InputError(f'"agent.{key}" should hold keys and values, not {shown(value)}')
    for name in value:
        if name not in known:
            raise InputError(f'unknown key "agent.{key}.{name}"{suggestion(name, known, f"agent.{key}.")}')
