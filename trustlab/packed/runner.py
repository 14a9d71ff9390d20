"""The training environments of a pack, as RLlib's runner."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.env_runner import EnvRunner

from trustlab.packed.config import PackConfig
from trustlab.packed.normalizers import ObservationNormalizer
from trustlab.plugin import BatchedEnv, Spaces, task_of


class PackEnvRunner(EnvRunner):
    """Holds every copy of every run. An algorithm's subclass steps them in `sample`, through `env`."""

    env: BatchedEnv  # type: ignore[assignment]

    def __init__(self, *, config: PackConfig, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.env = task_of(config.runs[0].settings).batch(config.runs, config.shared.num_envs)
        self.spaces = Spaces.of(self.env).seen_by(config.shared)
        self.normalizer = None
        if config.shared.normalize_observations:
            self.spaces = replace(self.spaces, pixels=())  # Standardising scales them too.
            self.normalizer = ObservationNormalizer(len(config.runs), self.spaces.features)
            self.normalizer.update(self.spaces.split(self.env.observe())[0])

    def normalize(self, observations: np.ndarray) -> np.ndarray:
        """Raw observations `[runs, n, features]`, without any masks, as the networks take them."""
        return np.ascontiguousarray((self.normalizer or self.spaces.scaled)(observations), "f")

    def get_spaces(self) -> dict[str, tuple[Space, Space]]:
        return {DEFAULT_MODULE_ID: (self.env.observation_space, self.env.action_space)}

    def assert_healthy(self) -> None:
        assert self.env is not None

    def stop(self) -> None:
        self.env.close()
