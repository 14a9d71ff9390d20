"""PPO's configuration in RLlib's terms."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, cast

from ray.rllib.core.rl_module import RLModuleSpec

from trustlab.errors import InputError
from trustlab.packed.config import PackConfig, Synonym
from trustlab.plugin import Spaces
from trustlab.trainers.ppo.learner import FusedLearner, PPOLearner
from trustlab.trainers.ppo.module import FusedModule, OwnModule, PackModule
from trustlab.trainers.ppo.own_learner import OwnLearner
from trustlab.trainers.ppo.settings import PPOSettings

_UNCLIPPED = 1e30


def _rollout(batch: int, settings: Mapping[str, Any]) -> int:
    if settings["num_envs"] < 1 or batch % settings["num_envs"]:
        raise ValueError(f"it should be a multiple of the {settings['num_envs']} copies of the environment")
    return batch // settings["num_envs"]


_BATCH = Synonym("rollout", _rollout, lambda agent: agent.batch)


class PackPPOConfig(PackConfig[PPOSettings]):
    preset = "ppo"
    synonyms: ClassVar = PackConfig.synonyms | {
        "num_epochs": Synonym("epochs"),
        "minibatch_size": Synonym("minibatch"),
        "lambda_": Synonym("gae_lambda"),
        "clip_param": Synonym("clip"),
        "entropy_coeff": Synonym("entropy_weight"),
        "train_batch_size": _BATCH,
        "_train_batch_size_per_learner": _BATCH,
        # Our value loss is half of the squared error.
        "vf_loss_coeff": Synonym("value_weight", lambda weight, _: 2 * weight, lambda a: a.value_weight / 2),
        "grad_clip": Synonym(
            "max_grad_norm", lambda norm, _: _UNCLIPPED if norm is None else norm, lambda a: a.max_grad_norm
        ),
    }
    fixed: ClassVar = PackConfig.fixed | {
        "shuffle_batch_per_epoch": True,
        "use_critic": True,
        "use_gae": True,
        "use_kl_loss": False,
        "kl_coeff": 0.0,
        "vf_clip_param": math.inf,
    }
    structure = (
        *PackConfig.structure,
        "state_dependent_std",
        "normalize_rewards",
        "network",
        "scale_actions",
        "scale_pixels",
    )

    def can_fuse(self) -> bool:
        return self.shared.fuses and self.learner_class is PPOLearner

    def _check_learner(self) -> None:
        learner = self.learner_class
        if not (isinstance(learner, type) and issubclass(learner, PPOLearner)):
            raise InputError(f'"learner_class" can\'t be {learner}: subclass trustlab.rllib.PPOLearner')
        if learner.configure_optimizers_for_module is not PPOLearner.configure_optimizers_for_module:
            raise InputError(
                '"configure_optimizers_for_module" can\'t be overridden: override apply_gradients instead'
            )

    def learner_of_pack(self) -> type[PPOLearner]:
        if not (self.shared.loss or self.shared.network):
            return FusedLearner if self.update_path == "fused" else cast(Any, self.learner_class)
        if self.learner_class is not PPOLearner:
            raise InputError('"learner_class" can\'t be given together with "loss" or "network": keep one')
        return OwnLearner

    def get_default_learner_class(self) -> type[PPOLearner]:
        return PPOLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        fused = self.update_path == "fused" and self.shared.activation != "elu"
        return RLModuleSpec(
            module_class=OwnModule if self.shared.network else FusedModule if fused else PackModule
        )

    def module_spec(self, spaces: Spaces) -> RLModuleSpec:
        spec = self.get_default_rl_module_spec()
        spec.observation_space, spec.action_space = spaces.observation_space, spaces.action_space
        spec.model_config = {
            "agents": self.agents,
            "seeds": [run.seed for run in self.runs],
            "spaces": spaces,
            "kernels": self.update_path == "fused",
            "device": self.device,
        }
        return spec
