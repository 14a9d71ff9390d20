"""The settings of a stock RLlib algorithm."""

from typing import Literal

from trustlab.plugin import Count, EnvSettings, OpenSettings


class RLlibSettings(OpenSettings):
    """A stock RLlib algorithm. Further keys are its own training settings, and `model_config`."""

    kind: Literal["rllib"] = "rllib"

    rllib: str
    """The algorithm's name in RLlib, such as SAC, DQN or PPO."""
    eval_every: Count = 10_000
    """As for PPO: steps between clean, deterministic evaluations."""
    eval_episodes: Count = 1
    """As for PPO: episodes in each of those."""

    def check(self, env: EnvSettings) -> None:
        env.check_has_actions()
