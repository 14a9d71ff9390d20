"""Reward corruptions as a Gymnasium wrapper, and the protocol for one of your own."""

from trustlab.tasks.gym.rewards import Corruption, CorruptRewards

__all__ = ["CorruptRewards", "Corruption"]
