"""The configuration of algorithms with replay, in RLlib's terms."""

from collections.abc import Mapping
from typing import Any, ClassVar

from trustlab.packed.checking import checked
from trustlab.packed.config import PackConfig, Synonym
from trustlab.plugin import AgentSettings, Run, installed
from trustlab.trainers.offpolicy.choice import algorithm_of, typed
from trustlab.trainers.offpolicy.interface import OffPolicy
from trustlab.trainers.offpolicy.settings import OffPolicySettings


def _capacity(given: Mapping[str, Any], settings: Mapping[str, Any]) -> int:
    if set(given) != {"capacity"}:
        raise ValueError('replay is uniform, so give only "capacity"')
    return given["capacity"]


class PackOffPolicyConfig(PackConfig[OffPolicySettings]):
    preset = "sac"
    synonyms: ClassVar = PackConfig.synonyms | {
        "train_batch_size": Synonym("minibatch"),
        "_train_batch_size_per_learner": Synonym("minibatch"),
        "minibatch_size": Synonym("minibatch"),
        "rollout_fragment_length": Synonym("update_every"),
        "num_steps_sampled_before_learning_starts": Synonym("warmup"),
        "grad_clip": Synonym("max_grad_norm"),
        "replay_buffer_config": Synonym("buffer", _capacity, lambda agent: {"capacity": agent.buffer}),
    }
    own_keys: ClassVar = {*PackConfig.own_keys, "algorithm"}
    structure = "hidden", "activation", "num_envs", "scale_actions", "scale_pixels", "buffer"

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        self.algorithm: Any = None
        """A subclass of the preset's algorithm, or its `module:Class`."""
        self.min_sample_timesteps_per_iteration = 1000

    def _as_trained(self, run: Run) -> Run:
        """With its algorithm's own settings."""
        return typed(run)

    @property
    def algorithm_class(self) -> type[OffPolicy]:
        return algorithm_of(self.given)

    def _agent_section(self) -> AgentSettings:
        if self.algorithm is None:
            return self._agent()
        keys = self._agent().model_dump(mode="json", exclude_defaults=True)
        keys |= {"algorithm": self.algorithm, "preset": self.preset}
        return checked(installed().agents["algorithm"], keys, "training()")
