"""RLlib's configuration of a packed algorithm. Each of its settings is honoured, or refused by name."""

import inspect
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.connectors.learner import LearnerConnectorPipeline
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env import EnvContext
from ray.rllib.utils.from_config import NotProvided
from ray.tune.registry import ENV_CREATOR, _global_registry
from ray.tune.utils import merge_dicts

from trustlab.engine.native.library import available
from trustlab.engine.resolve import algorithm_of, validate, with_typed_agent
from trustlab.errors import InputError
from trustlab.plugin import (
    AgentSettings,
    Device,
    Engine,
    EnvSettings,
    Evaluation,
    Run,
    RunSettings,
    Train,
    UpdatePath,
    installed,
    task_of,
    trainer_of,
)
from trustlab.plugin.defaults import Defaults
from trustlab.rllib.learner import PackLearner, PPOLearner
from trustlab.wording import shown, suggestion

_ALWAYS_READ = {"fcnet_hiddens": "hidden", "fcnet_activation": "activation"}
_MODEL_CONFIG = _ALWAYS_READ | {
    "vf_share_layers": "shared_trunk",
    "lstm_cell_size": "recurrent_size",
    "max_seq_len": "sequence",
}


DEFAULT_ALGORITHMS: dict[type, type] = {}
"""What each config builds. As attributes they would make a cycle of classes, which Ray follows for ever."""


class Synonym(NamedTuple):
    """RLlib's name for one of our settings."""

    setting: str
    read: Callable[[Any, Mapping[str, Any]], Any] | None = None
    """Where the values differ: from RLlib's, and the other settings, to ours."""
    write: Callable[[Any], Any] | None = None
    """And from the agent's settings to RLlib's value."""


_HONOURED = {
    *("env", "env_config", "seed", "_model_config", "learner_config_dict"),
    *("evaluation_interval", "evaluation_duration", "evaluation_config", "_learner_class"),
    *("min_sample_timesteps_per_iteration", "metrics_num_episodes_for_smoothing", "log_sys_usage"),
    *("num_cpus_for_main_process", "custom_resources_for_main_process", "num_gpus_per_learner", "log_level"),
}
_BOOKKEEPING = {
    "algo_class",
    "class",
    "_is_frozen",
    "_prior_exploration_config",
    "runs",
    "device",
    "given_runs",
    "may_fuse",
}
_ONE_PROCESS = "a run samples, learns and is evaluated in one process"
_ADVICE = {
    "num_env_runners": f"{_ONE_PROCESS}; for more copies of the environment set num_envs_per_env_runner",
    "num_learners": _ONE_PROCESS,
    "evaluation_num_env_runners": _ONE_PROCESS,
    "rollout_fragment_length": "set rollout for PPO, or update_every for an algorithm with replay",
    "min_time_s_per_iteration": "an iteration is a number of steps; set min_sample_timesteps_per_iteration",
    "observation_filter": "set normalize_observations",
    "num_gpus": "set num_gpus_per_learner",
    "model": "set hidden and activation, or give rl_module() a model_config",
}


class _Runs(tuple[Run, ...]):
    """RLlib deep-copies its configuration five times a build, and runs are frozen."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class PackConfig(AlgorithmConfig):
    """Every key of a spec's `agent` section is an argument of `training`, and an attribute.

    Where RLlib has another name for a setting, both work. Only the name that was last set is stored, so that
    Tune finds one value to search or perturb. A sweep calls `pack` instead, and its runs then decide all.
    """

    env: Any
    stats_cls_lookup: Any

    preset: ClassVar[str] = "ppo"
    """The preset whose settings are the defaults."""
    default_env: ClassVar[str | None] = None
    default_steps: ClassVar[int] = 1_000_000
    own_keys: ClassVar[set[str]] = {"steps", "update_path", "algorithm"}
    """The arguments of `training` that are neither RLlib's nor the agent's."""
    synonyms: ClassVar[dict[str, Synonym]] = {
        "num_envs_per_env_runner": Synonym("num_envs"),
        "normalize_actions": Synonym("scale_actions"),
    }
    fixed: ClassVar[dict[str, Any]] = {
        "rollout_fragment_length": "auto",
        "clip_actions": True,
        "disable_env_checking": True,
        "normalize_actions": False,
    }
    """RLlib's settings that may have one value only, where that is not `AlgorithmConfig`'s default."""

    def __init__(self, algo_class: type | None = None) -> None:
        defaults = filter(None, map(DEFAULT_ALGORITHMS.get, type(self).__mro__))
        super().__init__(algo_class=algo_class or next(defaults, None))
        self.runs: Sequence[Run] = ()
        self.update_path: UpdatePath = "fused"
        self.device: Device = "cpu"
        self.algorithm: Any = None
        """A subclass of the preset's algorithm, or its `module:Class`."""
        self.env, self.steps, self.log_sys_usage = self.default_env, self.default_steps, False
        vars(self).update(self.fixed)
        for name, value in self._defaults().items():
            same = [key for key in self._names(name)[1:] if self.synonyms[key].read is None]
            self._store(same[0] if same else name, value)

    def training(self, **settings: Any) -> Self:
        """Sets how the run trains, and gives the configuration back.

        Args:
            **settings: RLlib's arguments, the keys of a spec's `agent`, `steps`, `update_path` and
                `algorithm`. A dictionary, such as `trust`, is merged into the one that is there.
        """
        ours = {*self._model().model_fields, *self.synonyms, *self.fixed, *self.own_keys} - {"kind"}
        stock = inspect.signature(AlgorithmConfig.training).parameters.keys() - {"self"}
        for key in settings:
            if key not in ours | stock:
                raise InputError(f'{type(self).__name__} has no setting "{key}"{_nearest(key, ours | stock)}')
            if twins := [other for other in self._names(key) if other != key and other in settings]:
                raise InputError(f'"{key}" and "{twins[0]}" are one setting: give only one of them')
        super().training(**{key: value for key, value in settings.items() if key not in ours})
        for key, value in settings.items():
            if key in ours and value is not NotProvided:
                setattr(self, key, value)
        return self

    def build_learner_connector(
        self, input_observation_space: Any, input_action_space: Any, device: Any = None
    ) -> LearnerConnectorPipeline:
        """Empty, since a pack's samples are batches already. RLlib's default pieces are slow to make."""
        return LearnerConnectorPipeline(input_observation_space, input_action_space, connectors=[])

    def validate(self) -> None:
        self.check_names()
        if not self.runs:
            self.run_settings()

    def check_names(self) -> None:
        """Refuses each setting that would have no effect."""
        usual, settings = type(self)._usual(), self._model().model_fields
        free = _HONOURED | _BOOKKEEPING | self.own_keys
        for key, value in self.get_state().items():
            if key in free or key.startswith(("callbacks_", "__")) or self._names(key):
                continue
            if key not in usual and key not in vars(type(self)()):
                known = {*usual, *settings, *self.synonyms}
                raise InputError(f'{type(self).__name__} has no setting "{key}"{_nearest(key, known)}')
            if key in usual and _plain(value) != _plain(usual[key]):
                name = key.strip("_").removesuffix("_str")
                advice = _ADVICE.get(key, f"leave it at {shown(usual[key])}")
                raise InputError(f'{type(self).__name__} can\'t honour "{name}" = {shown(value)}: {advice}')
        self._check_learner()

    def _check_learner(self) -> None:
        if self._learner_class is not None or self.learner_config_dict:
            key = "learner_class" if self._learner_class else "learner_config_dict"
            raise InputError(f'{type(self).__name__} can\'t honour "{key}": change the update in `algorithm`')

    def run_settings(self) -> RunSettings:
        """The settings of the run that this describes, as a spec would give them."""
        env, agent = env_section(self, self.env_config), self._agent_section()
        try:
            agent.check(env)
        except ValueError as error:
            raise InputError(str(error).replace("agent.", "")) from None
        leasts = {"evaluation_duration": 1, "metrics_num_episodes_for_smoothing": 1, "seed": 0}
        for key, least in leasts.items():
            value = getattr(self, key)
            fits = isinstance(value, int | np.integer) and value >= least
            if not fits and (key, value) != ("seed", None):
                raise InputError(f'"{key}" can\'t be {shown(value)}: give a whole number from {least}')
        if self.update_path not in ("fused", "torch"):
            raise InputError(f'"update_path" can\'t be {shown(self.update_path)}: give fused or torch')
        self.evaluation_sections()
        train, today = validate(Train, {"steps": self.steps}, "training()"), [type(env), type(agent)]
        return RunSettings(env=env, agent=agent, train=train, defaults=Defaults().including(today, {}))

    def evaluation_sections(self) -> tuple[EnvSettings, Evaluation]:
        """The environment to test in, and the `eval` section, which is the rest of `evaluation_config`."""
        if not isinstance(self.evaluation_config or {}, dict):
            raise InputError('"evaluation_config" takes a dictionary, such as `overrides()` gives')
        given: dict[str, Any] = dict(self.evaluation_config or {})
        if given.pop("explore", False):
            raise InputError('"explore" in evaluation_config can\'t be true: evaluation is deterministic')
        changes = given.pop("env_config", {})
        env = self.runs[0].settings.env if self.runs and not changes else None
        env = env or env_section(self, merge_dicts(self.env_config, changes))
        return env, validate(env.evaluation, given, "evaluation_config")

    def resolved(self, seed: int | None = None) -> Self:
        """A copy that holds its run. `seed` serves if it has none, and else one is drawn."""
        if self.runs:
            return self
        settings = self.run_settings()
        task_of(settings).check(settings.env, evaluation := self.evaluation_sections()[1])
        trainer_of(settings).check(settings)
        seed = next(each for each in (self.seed, seed, secrets.randbelow(2**31)) if each is not None)
        engine = Engine(self.update_path, "cuda" if self.num_gpus_per_learner else "cpu")
        return self.copy(copy_frozen=False).pack([Run(settings, int(seed), evaluation=evaluation)], engine)

    def pack(self, runs: Sequence[Run], engine: Engine, fuse: bool = True) -> Self:
        """Sets the runs, which must have one shape. Without `fuse`, even plain PPO trains by its graphs."""
        if len({run.settings.shape() for run in runs}) != 1:
            raise ValueError("a pack needs at least one run, and runs of one shape")
        self.runs, self.device = _Runs(map(with_typed_agent, runs)), engine.device
        self.given_runs = _Runs(runs)
        """As they came."""
        compiled = (
            engine == Engine("fused", "cpu") and self._learner_class in (None, PPOLearner) and available()
        )
        self.update_path = "fused" if compiled else "torch"
        self.may_fuse = compiled and fuse
        """Whether the fused kernel trains them, if it can."""
        return self

    @property
    def given(self) -> RunSettings:
        """The first run's settings as they came."""
        return self.given_runs[0].settings

    @property
    def algorithm_class(self) -> Any:
        return algorithm_of(self.given)

    def get_default_learner_class(self) -> type[PackLearner]:
        return PackLearner

    @property
    def agents(self) -> list[Any]:
        """Each run's settings, as its algorithm's own `Settings` read them."""
        return [run.settings.agent for run in self.runs]

    @property
    def shared(self) -> Any:
        """For reading the settings that are the same in every run: those of its `shape`."""
        return self.runs[0].settings.agent

    @property
    def batch(self) -> int:
        """Environment steps in an update."""
        return self.shared.batch

    @property
    def updates(self) -> int:
        """In the whole of training."""
        return -(-self.runs[0].settings.train.steps // self.batch)

    def each(self, name: str) -> np.ndarray:
        """A numeric setting, `[runs]`."""
        return np.array([getattr(agent, name) for agent in self.agents], np.float64)

    def _agent_section(self) -> AgentSettings:
        if self.algorithm is None:
            return self._agent()
        keys = self._agent().model_dump(mode="json", exclude_defaults=True)
        keys |= {"algorithm": self.algorithm, "preset": self.preset}
        return validate(installed().agents["algorithm"], keys, "training()")

    def _agent(self) -> AgentSettings:
        stored, defaults = vars(self), self._defaults()
        spelt = {name: next(key for key in self._names(name) if key in stored) for name in defaults}
        values = {name: stored[key] for name, key in spelt.items()}
        for name, value in network_settings(self._model_config).items():
            if name not in values:
                raise InputError(f'{type(self).__name__} has no "{name}", which its model_config sets')
            if _plain(values[name]) not in (_plain(defaults[name]), _plain(value)):
                raise InputError(f'"{name}" and model_config disagree: give only one of them')
            values[name] = value
        for name, key in spelt.items():
            if key != name and (read := self.synonyms[key].read):
                try:
                    values[name] = read(stored[key], values)
                except (TypeError, ValueError) as error:
                    raise InputError(f'"{key.strip("_")}" can\'t be {shown(stored[key])}: {error}') from None
        return validate(self._model(), values, "training()", spelt)

    @classmethod
    def _model(cls) -> type[AgentSettings]:
        return installed().agents[installed().presets[cls.preset]["kind"]]

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return cls._model().model_validate(installed().presets[cls.preset]).model_dump(exclude={"kind"})

    @classmethod
    @cache
    def _usual(cls) -> dict[str, Any]:
        """What RLlib's settings are before a user, or a user's subclass, changes them."""
        config = cls.__new__(cls)
        PackConfig.__init__(config)
        return config.get_state()

    @classmethod
    @cache
    def _names(cls, key: str) -> tuple[str, ...]:
        """All the names of the agent's setting that has the name `key`, ours first; or none."""
        setting = cls.synonyms[key].setting if key in cls.synonyms else key
        if setting == "kind" or setting not in cls._model().model_fields:
            return ()
        return (setting, *(name for name, synonym in cls.synonyms.items() if synonym.setting == setting))

    def _store(self, key: str, value: Any) -> None:
        for name in self._names(key):
            vars(self).pop(name, None)
        vars(self)[key] = value

    def __setattr__(self, key: str, value: Any) -> None:
        if not self._names(key) or vars(self).get("_is_frozen", True):
            super().__setattr__(key, value)
        elif isinstance(value, dict) and isinstance(vars(self).get(key), dict):
            self._store(key, merge_dicts(vars(self)[key], value))
        else:
            self._store(key, value)

    def __setitem__(self, key: str, value: Any) -> None:
        if self._names(key := self._translate_special_keys(key)):
            self._store(key, value)
        else:
            super().__setitem__(key, value)

    def __getattr__(self, key: str) -> Any:
        """A setting under a name that it is not stored by."""
        if not (names := self._names(key)) or "runs" not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no attribute {key!r}")
        agent = self.shared if self.runs else self._agent()
        write = self.synonyms[key].write if key in self.synonyms else None
        return write(agent) if write else getattr(agent, names[0])

    def get_state(self) -> dict[str, Any]:
        """RLlib's leaves out whatever is -1, which is its mark of a deprecated setting."""
        marked = {key: value for key, value in vars(self).items() if np.isscalar(value) and value == -1}
        return super().get_state() | marked

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """A setting that is newer than the state has its former value."""
        config = state["class"]()
        for key, value in Defaults().changed(config._model()).items():
            config._store(key, value)
        for key, value in state.items():
            if key != "class":
                config._store(key, value)
        return config


def _nearest(key: str, known: set[str]) -> str:
    close = get_close_matches(key, {name.lstrip("_") for name in known}, 1, 0.75)
    return suggestion(key, close) or "; leave it out"


def _plain(value: Any) -> Any:
    """Tune and JSON hand tuples back as lists."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def env_section(config: AlgorithmConfig, env_config: Mapping[str, Any]) -> EnvSettings:
    """An environment that RLlib would make itself is called as RLlib calls it, with one dictionary."""
    env = config.env
    if env is None:
        raise InputError('there is no environment; give one, as in .environment("Pendulum-v1")')
    an_id = isinstance(env, str) and (":" in env or "." not in env)
    if an_id and not _global_registry.contains(ENV_CREATOR, env):
        return validate(installed().task(env).settings, {**env_config, "id": env}, "env_config")
    model, (_, create) = installed().task("").settings, Algorithm._get_env_id_and_creator(env, config)
    ours = {key: value for key, value in env_config.items() if key in model.model_fields.keys() - {"id"}}
    theirs = {key: value for key, value in env_config.items() if key not in ours}
    return validate(model, ours | {"id": lambda: create(EnvContext(theirs, worker_index=0))}, "env_config")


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
