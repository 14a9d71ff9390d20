"""RLlib's names for the settings of PPO, and of the algorithms with replay."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from trustlab.errors import InputError
from trustlab.rllib.config import PackConfig, Synonym
from trustlab.rllib.learner import PPOLearner

_UNCLIPPED = 1e30


def _rollout(batch: int, settings: Mapping[str, Any]) -> int:
    if settings["num_envs"] < 1 or batch % settings["num_envs"]:
        raise ValueError(f"it should be a multiple of the {settings['num_envs']} copies of the environment")
    return batch // settings["num_envs"]


_BATCH = Synonym("rollout", _rollout, lambda agent: agent.batch)


class PackPPOConfig(PackConfig):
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

    def _check_learner(self) -> None:
        learner = self.learner_class
        if not (isinstance(learner, type) and issubclass(learner, PPOLearner)):
            raise InputError(f'"learner_class" can\'t be {learner}: subclass trustlab.rllib.PPOLearner')
        if learner.configure_optimizers_for_module is not PPOLearner.configure_optimizers_for_module:
            raise InputError(
                '"configure_optimizers_for_module" can\'t be overridden: override apply_gradients instead'
            )
        if learner is not PPOLearner and (self.algorithm or self.loss or self.network or self.recurrent):
            raise InputError(
                '"learner_class" can\'t be given together with "algorithm", "loss", "network" or '
                '"recurrent": keep one'
            )

    def get_default_learner_class(self) -> type[PPOLearner]:
        return PPOLearner


def _capacity(given: Mapping[str, Any], settings: Mapping[str, Any]) -> int:
    if set(given) != {"capacity"}:
        raise ValueError('give only "capacity", and for priorities set prioritized')
    return given["capacity"]


class PackOffPolicyConfig(PackConfig):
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

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class)
        self.min_sample_timesteps_per_iteration = 1000
