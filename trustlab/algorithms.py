"""What an algorithm of your own is written with. The names here are public; see docs/algorithms.md."""

from trustlab.packed.network import Learned
from trustlab.trainers.offpolicy.dqn import DQN
from trustlab.trainers.offpolicy.interface import Batch, Critics, OffPolicy, weighted_mean
from trustlab.trainers.offpolicy.sac import SAC
from trustlab.trainers.offpolicy.settings import DQNSettings, OffPolicySettings, SACSettings, TD3Settings
from trustlab.trainers.offpolicy.td3 import TD3

__all__ = [
    "DQN",
    "SAC",
    "TD3",
    "Batch",
    "Critics",
    "DQNSettings",
    "Learned",
    "OffPolicy",
    "OffPolicySettings",
    "SACSettings",
    "TD3Settings",
    "weighted_mean",
]
