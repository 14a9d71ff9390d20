"""A run: one arm on one seed."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import Field, SerializeAsAny

from trustlab.digests import digest
from trustlab.plugin.settings import AgentSettings, Count, EnvSettings, Settings


class Train(Settings):
    """The `train` section."""

    steps: Count
    """Environment steps a run. A trainer may round it up to whole rollouts."""


class RunSettings(Settings):
    """All that decides a run's training, but for its seed."""

    env: SerializeAsAny[EnvSettings]
    agent: SerializeAsAny[AgentSettings]
    train: Train
    sources: dict[str, str] = Field(default={})
    """Digests of the data files and user code that the settings name."""

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the settings that differ from their defaults, with contents in place of paths."""
        chosen = self.model_dump(mode="json", exclude_defaults=True)
        for section, part in (("env", self.env), ("agent", self.agent)):
            for key in part.files():
                del chosen[section][key]
        chosen["agent"]["kind"] = self.agent.kind
        chosen["env"]["id"] = self.env.id
        return digest(chosen)

    def shape(self) -> Hashable:
        """Runs of equal shape may share a pack."""
        return type(self.env), self.env.shape(), type(self.agent), self.agent.shape(), self.train.steps


@dataclass(frozen=True)
class Run:
    """One arm's settings on one seed."""

    settings: RunSettings
    seed: int
    folder: Path | None = field(default=None, compare=False)
    """While a sweep trains or tests it, a lasting folder of its own to write in. It may not exist yet."""
    homes: tuple[Path, ...] = field(default=(), compare=False)
    """Meanwhile, the folders with the user's files. The first has the very code that the run's id names."""

    @cached_property
    def id(self) -> str:
        return digest([self.settings.fingerprint, self.seed])
