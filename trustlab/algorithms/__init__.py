"""What an algorithm is written with, and the built-in ones. The names here are public; see docs/algorithms.md."""

from importlib import import_module
from typing import Any

_MODULES = {
    "base": ["Algorithm", "Batch", "OffPolicy", "OnPolicy", "Rollout"],
    "parts": ["Critics", "Learned", "discounted_sums", "weighted_mean"],
    "settings": ["DQNSettings", "OffPolicySettings", "OnPolicySettings", "SACSettings", "TD3Settings"],
    "ppo_settings": ["PPOSettings"],
    "ppo": ["PPO"],
    "sac": ["SAC"],
    "td3": ["TD3"],
    "dqn": ["DQN"],
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    """Checking a spec needs only the settings, and so no torch."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
