"""The packed algorithms as RLlib's configs and algorithms, with RLlib's names for their settings."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from trustlab.errors import InputError
from trustlab.rllib.algorithm import PackAlgorithm
from trustlab.rllib.config import DEFAULT_ALGORITHMS, PackConfig, Synonym
from trustlab.rllib.learner import PPOLearner

__all__ = [
    "DQN",
    "PPO",
    "SAC",
    "SDPPO",
    "TD3",
    "Adaptive",
    "AdaptiveConfig",
    "DQNConfig",
    "Heuristic",
    "HeuristicConfig",
    "PPOConfig",
    "PPOLearner",
    "SACConfig",
    "SDPPOConfig",
    "TD3Config",
]


_UNCLIPPED = 1e30


def _rollout(batch: int, settings: Mapping[str, Any]) -> int:
    if settings["num_envs"] < 1 or batch % settings["num_envs"]:
        raise ValueError(f"it should be a multiple of the {settings['num_envs']} copies of the environment")
    return batch // settings["num_envs"]


_BATCH = Synonym("rollout", _rollout, lambda agent: agent.batch)


class PPOConfig(PackConfig):
    """The preset `ppo`. It has no environment until you give one, and trains for a million steps.

    Example:
        >>> from trustlab.rllib import PPOConfig
        >>> PPOConfig().environment("CartPole-v1").training(num_epochs=4).epochs
        4
    """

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
        """Gives `PPOLearner`."""
        return PPOLearner


def _capacity(given: Mapping[str, Any], settings: Mapping[str, Any]) -> int:
    if set(given) != {"capacity"}:
        raise ValueError('give only "capacity", and for priorities set prioritized')
    return given["capacity"]


class _OffPolicyConfig(PackConfig):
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


class HeuristicConfig(PPOConfig):
    """Ancone and Chen's Heuristic agent, on their task for their 400,000 steps.

    Example:
        >>> from trustlab.rllib import HeuristicConfig
        >>> HeuristicConfig().training(early_consult_bonus=0.2).env
        'trustlab/Advisor-v0'
    """

    preset, default_env, default_steps = "heuristic", "trustlab/Advisor-v0", 400_000


class AdaptiveConfig(PPOConfig):
    """Ancone and Chen's Adaptive agent, on their task for their 400,000 steps.

    Example:
        >>> from trustlab.rllib import AdaptiveConfig
        >>> AdaptiveConfig().training(steps=16_000).advisor_save_bonus
        0.7
    """

    preset, default_env, default_steps = "adaptive", "trustlab/Advisor-v0", 400_000


class SDPPOConfig(PPOConfig):
    """Zhang, Yao, Li and Yang's PPO with self-diagnosis, on HalfCheetah for a million steps.

    Example:
        >>> from trustlab.rllib import SDPPOConfig
        >>> SDPPOConfig().training(trust={"interval": 500}).trust["monitor"]
        'dynamics'
    """

    preset, default_env = "sd-ppo", "HalfCheetah-v4"


# With a `read`, it is not the name that `lr` is stored by.
_ACTOR_LR = {"actor_lr": Synonym("lr", lambda lr, _: lr)}


class SACConfig(_OffPolicyConfig):
    """The preset `sac`, for a million steps, with 1,000 in an iteration.

    Example:
        >>> from trustlab.rllib import SACConfig
        >>> SACConfig().environment("Pendulum-v1").training(actor_lr=0.001).lr
        0.001
    """

    synonyms: ClassVar = _OffPolicyConfig.synonyms | _ACTOR_LR
    fixed: ClassVar = _OffPolicyConfig.fixed | {"twin_q": True}


class TD3Config(_OffPolicyConfig):
    """The preset `td3`, for a million steps, with 1,000 in an iteration.

    Example:
        >>> from trustlab.rllib import TD3Config
        >>> TD3Config().environment("Pendulum-v1").training(train_batch_size=100).minibatch
        100
    """

    preset = "td3"
    synonyms: ClassVar = SACConfig.synonyms
    fixed: ClassVar = SACConfig.fixed


class DQNConfig(_OffPolicyConfig):
    """The preset `dqn`, for a million steps, with 1,000 in an iteration.

    Example:
        >>> from trustlab.rllib import DQNConfig
        >>> DQNConfig().environment("CartPole-v1").training(td_error_loss_fn="mse").td_loss
        'squared'
    """

    preset = "dqn"
    synonyms: ClassVar = _OffPolicyConfig.synonyms | {
        "target_network_update_freq": Synonym("target_every"),
        "td_error_loss_fn": Synonym(
            "td_loss",
            lambda name, _: "squared" if name == "mse" else name,
            lambda agent: "mse" if agent.td_loss == "squared" else agent.td_loss,
        ),
    }
    fixed: ClassVar = _OffPolicyConfig.fixed | {"dueling": False, "noisy": False, "num_atoms": 1}


class PPO(PackAlgorithm):
    """What `PPOConfig` builds: one run in this process, without Ray.

    Example:
        >>> from trustlab.rllib import PPOConfig
        >>> algo = PPOConfig().environment("CartPole-v1").training(rollout=64).build_algo()
        >>> algo.train()["num_env_steps_sampled_lifetime"]
        64
    """

    config_class = PPOConfig


class Heuristic(PPO):
    """What `HeuristicConfig` builds.

    Example:
        >>> from trustlab.rllib import HeuristicConfig
        >>> algo = HeuristicConfig().build_algo()
        >>> algo.train()["env_runners"]["episode_len_mean"]
        10.0
    """

    config_class = HeuristicConfig


class Adaptive(PPO):
    """What `AdaptiveConfig` builds.

    Example:
        >>> from trustlab.rllib import AdaptiveConfig
        >>> algo = AdaptiveConfig().build_algo()
        >>> 0 <= algo.evaluate()["composite"] <= 1
        True
    """

    config_class = AdaptiveConfig


class SDPPO(PPO):
    """What `SDPPOConfig` builds.

    Example:
        >>> from trustlab.rllib import SDPPOConfig
        >>> algo = SDPPOConfig().environment("CartPole-v1").training(rollout=64).build_algo()
        >>> algo.train()["learners"]["default_policy"]["trust"]
        1.0
    """

    config_class = SDPPOConfig


class SAC(PackAlgorithm):
    """What `SACConfig` builds.

    Example:
        >>> from trustlab.rllib import SACConfig
        >>> algo = SACConfig().environment("Pendulum-v1").training(steps=2000).build_algo()
        >>> algo.get_weights()["default_policy"]["actor.0.weight"].shape
        (256, 3)
    """

    config_class = SACConfig


class TD3(PackAlgorithm):
    """What `TD3Config` builds.

    Example:
        >>> from trustlab.rllib import TD3Config
        >>> algo = TD3Config().environment("Pendulum-v1").training(steps=2000).build_algo()
        >>> algo.get_module().action_space.shape
        (1,)
    """

    config_class = TD3Config


class DQN(PackAlgorithm):
    """What `DQNConfig` builds.

    Example:
        >>> from trustlab.rllib import DQNConfig
        >>> algo = DQNConfig().environment("CartPole-v1").training(steps=30, warmup=20).build_algo()
        >>> algo.train()["done"]
        True
    """

    config_class = DQNConfig


for _algorithm in PPO, Heuristic, Adaptive, SDPPO, SAC, TD3, DQN:
    DEFAULT_ALGORITHMS[_algorithm.config_class] = _algorithm
