"""trustlab's agents as RLlib algorithms. The names here are public; see docs/rllib.md."""

from trustlab.trainers.ppo.algorithm import PackPPO
from trustlab.trainers.ppo.config import PackPPOConfig
from trustlab.trainers.ppo.learner import PPOLearner

__all__ = [
    "PPO",
    "SDPPO",
    "Adaptive",
    "AdaptiveConfig",
    "Heuristic",
    "HeuristicConfig",
    "PPOConfig",
    "PPOLearner",
    "SDPPOConfig",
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


class PPO(PackPPO):
    config_class = PPOConfig


class Heuristic(PPO):
    config_class = HeuristicConfig


class Adaptive(PPO):
    config_class = AdaptiveConfig


class SDPPO(PPO):
    config_class = SDPPOConfig
