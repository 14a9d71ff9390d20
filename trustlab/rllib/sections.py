"""From what an RLlib configuration holds to the typed sections of a run."""

from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any, cast

from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env import EnvContext
from ray.tune.registry import ENV_CREATOR, _global_registry

from trustlab.engine.checking import checked
from trustlab.errors import InputError
from trustlab.plugin import EnvSettings, installed

_ALWAYS_READ = {"fcnet_hiddens": "hidden", "fcnet_activation": "activation"}
_MODEL_CONFIG = _ALWAYS_READ | {
    "vf_share_layers": "shared_trunk",
    "lstm_cell_size": "recurrent_size",
    "max_seq_len": "sequence",
}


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
    if not is_dataclass(model_config) or isinstance(model_config, type):
        given = dict(cast(Any, model_config))
    else:
        usual = asdict(DefaultModelConfig())
        given = {k: v for k, v in asdict(model_config).items() if k in _ALWAYS_READ or v != usual.get(k)}
    if given.pop("use_lstm", False):
        given["recurrent"] = "lstm"
    for key in given.keys() - {*_MODEL_CONFIG, "recurrent"}:
        raise InputError(
            f'"{key}" in model_config is not supported: give only use_lstm, {", ".join(_MODEL_CONFIG)}'
        )
    return {
        _MODEL_CONFIG.get(key, key): value
        for key, value in given.items()
        if (key, value) != ("vf_share_layers", False)
    }
