"""A pack as RLlib's configuration."""

from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module import RLModuleSpec

from trustlab.packed.native.library import available
from trustlab.plugin import Device, Engine, Run, UpdatePath
from trustlab.trainers.ppo.learner import FusedLearner, PackLearner
from trustlab.trainers.ppo.module import FusedModule, PackModule
from trustlab.trainers.ppo.network import Spaces
from trustlab.trainers.ppo.runner import PackEnvRunner
from trustlab.trainers.ppo.settings import PPOSettings


class _Runs(tuple[Run, ...]):
    """RLlib deep-copies its configuration five times a build, and runs are frozen."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class PackConfig(AlgorithmConfig):
    """PPO's settings are those of the runs; RLlib's own training settings are not read."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class)
        self.runs: Sequence[Run] = ()
        self.update_path: UpdatePath = "torch"
        self.device: Device = "cpu"
        self.env_runner_cls: Any = PackEnvRunner
        self.num_env_runners = 0
        self.log_sys_usage = False
        self.experimental(_validate_config=False)

    def pack(self, runs: Sequence[Run], engine: Engine) -> Self:
        """Sets the runs, which must have one shape. The fused path is taken only where it applies."""
        if len({run.settings.shape() for run in runs}) != 1:
            raise ValueError("a pack needs at least one run, and runs of one shape")
        self.runs, self.device = _Runs(runs), engine.device
        fused = engine == Engine("fused", "cpu") and self.shared.activation == "tanh" and available()
        self.update_path = "fused" if fused else "torch"
        return self

    @property
    def agents(self) -> list[PPOSettings]:
        return [cast(PPOSettings, run.settings.agent) for run in self.runs]

    @property
    def shared(self) -> PPOSettings:
        """For reading the settings that are the same in every run: those of `PPOSettings.shape`."""
        return cast(PPOSettings, self.runs[0].settings.agent)

    @property
    def updates(self) -> int:
        """In the whole of training."""
        return -(-self.runs[0].settings.train.steps // self.shared.batch)

    def each(self, name: str) -> np.ndarray:
        """A numeric setting, `[runs]`."""
        return np.array([getattr(agent, name) for agent in self.agents], np.float64)

    def get_default_learner_class(self) -> type[PackLearner]:
        return FusedLearner if self.update_path == "fused" else PackLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=FusedModule if self.update_path == "fused" else PackModule)

    def module_spec(self, spaces: Spaces) -> RLModuleSpec:
        spec = self.get_default_rl_module_spec()
        spec.observation_space, spec.action_space = spaces.observation_space, spaces.action_space
        spec.model_config = {
            "layout": spaces.layout(self.shared),
            "activation": self.shared.activation,
            "runs": len(self.runs),
            "copies": self.shared.num_envs,
            "device": self.device,
        }
        return spec
