"""trustlab's agents as RLlib algorithms. The names here are public; see docs/rllib.md."""

from typing import ClassVar

from trustlab.rllib.algorithm import PackAlgorithm
from trustlab.rllib.config import Synonym
from trustlab.rllib.learner import PPOLearner
from trustlab.rllib.synonyms import PackOffPolicyConfig, PackPPOConfig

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


class PPOConfig(PackPPOConfig):
    """The preset `ppo`."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or PPO)


class HeuristicConfig(PPOConfig):
    """Ancone and Chen's Heuristic agent, on their task for their 400,000 steps."""

    preset, default_env, default_steps = "heuristic", "trustlab/Advisor-v0", 400_000

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or Heuristic)


class AdaptiveConfig(PPOConfig):
    """Ancone and Chen's Adaptive agent, on their task for their 400,000 steps."""

    preset, default_env, default_steps = "adaptive", "trustlab/Advisor-v0", 400_000

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or Adaptive)


class SDPPOConfig(PPOConfig):
    """Zhang, Yao, Li and Yang's PPO with self-diagnosis, on HalfCheetah."""

    preset, default_env = "sd-ppo", "HalfCheetah-v4"

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or SDPPO)


# With a `read`, it is not the name that `lr` is stored by.
_ACTOR_LR = {"actor_lr": Synonym("lr", lambda lr, _: lr)}


class SACConfig(PackOffPolicyConfig):
    """The preset `sac`."""

    synonyms: ClassVar = PackOffPolicyConfig.synonyms | _ACTOR_LR
    fixed: ClassVar = PackOffPolicyConfig.fixed | {"twin_q": True}

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or SAC)


class TD3Config(PackOffPolicyConfig):
    """The preset `td3`."""

    preset = "td3"
    synonyms: ClassVar = SACConfig.synonyms
    fixed: ClassVar = SACConfig.fixed

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or TD3)


class DQNConfig(PackOffPolicyConfig):
    """The preset `dqn`."""

    preset = "dqn"
    synonyms: ClassVar = PackOffPolicyConfig.synonyms | {
        "target_network_update_freq": Synonym("target_every"),
        "td_error_loss_fn": Synonym(
            "td_loss",
            lambda name, _: "squared" if name == "mse" else name,
            lambda agent: "mse" if agent.td_loss == "squared" else agent.td_loss,
        ),
    }
    fixed: ClassVar = PackOffPolicyConfig.fixed | {
        "dueling": False,
        "noisy": False,
        "num_atoms": 1,
    }

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or DQN)


class PPO(PackAlgorithm):
    config_class = PPOConfig


class Heuristic(PPO):
    config_class = HeuristicConfig


class Adaptive(PPO):
    config_class = AdaptiveConfig


class SDPPO(PPO):
    config_class = SDPPOConfig


class SAC(PackAlgorithm):
    config_class = SACConfig


class TD3(PackAlgorithm):
    config_class = TD3Config


class DQN(PackAlgorithm):
    config_class = DQNConfig
