"""The settings of a stock RLlib algorithm."""

from typing import Annotated, Literal

from trustlab.plugin import Count, EnvSettings, Formerly, OpenSettings

CLASSES = {"learner_class": "learners", "callbacks_class": "callbacks"}
"""The keys that name a class as `module:Class`, each with the method of RLlib's config that sets it."""


class RLlibSettings(OpenSettings):
    """A stock RLlib algorithm. Further keys are its own training settings, and `model_config`."""

    kind: Literal["rllib"] = "rllib"

    rllib: str
    """A name in RLlib, such as SAC or PPO; or your own algorithm or config as `module:Class`."""
    eval_every: Annotated[Count | None, Formerly(10_000)] = None
    """As for PPO: steps between clean, deterministic evaluations."""
    eval_episodes: Count = 1
    """As for PPO: episodes in each of those."""
    scale_pixels: Annotated[bool, Formerly(False)] = True
    """Whether observations that are bytes, from 0 to 255, reach the networks as 0 to 1."""

    def imports(self) -> list[str]:
        named = (self.rllib, *(self.keywords.get(key) for key in CLASSES))
        return [name for name in named if isinstance(name, str) and ":" in name]

    def check(self, env: EnvSettings) -> None:
        env.check_has_actions()
