"""A run: one arm on one seed."""

import hashlib
import json
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import Field, SerializeAsAny

from trustlab.spec.base import AgentSettings, Count, EnvSettings, Settings


def digest(value: Any) -> str:
    """Sixteen hex digits that stand for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Train(Settings):
    """The `train` section."""

    steps: Count
    """Environment steps a run. PPO rounds it up to whole rollouts."""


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
    settings: RunSettings
    seed: int

    @cached_property
    def id(self) -> str:
        return digest([self.settings.fingerprint, self.seed])
