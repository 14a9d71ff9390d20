"""From what an RLlib configuration holds to the typed sections of a run."""

from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env import EnvContext
from ray.tune.registry import ENV_CREATOR, _global_registry

from trustlab.engine.checking import checked
from trustlab.errors import InputError
from trustlab.plugin import EnvSettings, installed

_MODEL_CONFIG = {"fcnet_hiddens": "hidden", "fcnet_activation": "activation"}


def env_section(config: AlgorithmConfig, env_config: Mapping[str, Any]) -> EnvSettings:
    """An environment that RLlib would make itself is called as RLlib calls it, with one dictionary."""
    env = config.env
    if env is None:
        raise InputError('there is no environment; give one, as in .environment("Pendulum-v1")')
    an_id = isinstance(env, str) and (":" in env or "." not in env)
    if an_id and not _global_registry.contains(ENV_CREATOR, env):
        return checked(installed().task(env).settings, {**env_config, "id": env}, "env_config")
    model, (_, create) = installed().task("").settings, Algorithm._get_env_id_and_creator(env, config)
    ours = {key: value for key, value in env_config.items() if key in model.model_fields.keys() - {"id"}}
    theirs = {key: value for key, value in env_config.items() if key not in ours}
    return checked(model, ours | {"id": lambda: create(EnvContext(theirs, worker_index=0))}, "env_config")


def network_settings(model_config: Any) -> dict[str, Any]:
    """What `rl_module(model_config=...)` sets. Of a `DefaultModelConfig`, other defaults are not read."""
    given = model_config
    if is_dataclass(model_config) and not isinstance(model_config, type):
        usual = asdict(DefaultModelConfig())
        given = {k: v for k, v in asdict(model_config).items() if k in _MODEL_CONFIG or v != usual.get(k)}
    for key, value in given.items():
        if key not in _MODEL_CONFIG and (key, value) != ("vf_share_layers", False):
            raise InputError(
                f'"{key}" in model_config is not supported: give only {" and ".join(_MODEL_CONFIG)}'
            )
    return {setting: given[key] for key, setting in _MODEL_CONFIG.items() if key in given}
