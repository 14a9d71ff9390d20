"""The classes that an algorithm is written with, and the built-in PPO, SAC, TD3 and DQN."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trustlab.algorithms.base import ActorCritic, Algorithm, Batch, OffPolicy, OnPolicy, Rollout
    from trustlab.algorithms.components import Critics, Learned, discounted_sums, weighted_mean
    from trustlab.algorithms.dqn import DQN
    from trustlab.algorithms.layers import Recurrent, unroll
    from trustlab.algorithms.ppo import PPO
    from trustlab.algorithms.ppo_settings import PPOSettings
    from trustlab.algorithms.sac import SAC
    from trustlab.algorithms.settings import (
        DQNSettings,
        OffPolicySettings,
        OnPolicySettings,
        SACSettings,
        TD3Settings,
    )
    from trustlab.algorithms.td3 import TD3

__all__ = [
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "ActorCritic",
    "Algorithm",
    "Batch",
    "Critics",
    "DQNSettings",
    "Learned",
    "OffPolicy",
    "OffPolicySettings",
    "OnPolicy",
    "OnPolicySettings",
    "PPOSettings",
    "Recurrent",
    "Rollout",
    "SACSettings",
    "TD3Settings",
    "discounted_sums",
    "unroll",
    "weighted_mean",
]


def __getattr__(name: str) -> Any:
    """Checking a spec needs only the settings, and so no torch."""
    modules = "settings", "ppo_settings", "layers", "components", "base", name.lower()
    for module in modules if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
