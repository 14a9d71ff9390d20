"""A run: one arm on one seed."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field, JsonValue, SerializeAsAny, model_serializer

from trustlab.digests import digest
from trustlab.plugin.settings import AgentSettings, Count, EnvSettings, Evaluation, Settings


class Train(Settings):
    """The `train` section."""

    steps: Count
    """Environment steps a run. A trainer may round it up to whole rollouts."""
    horizon: Count | None = None
    """The steps that schedules are spread over, so that `steps` can be raised later. By default `steps`."""
    changes: tuple[dict[str, JsonValue], ...] = ()
    """Numbers that change on the way, as `[{at: 50000, agent.lr: 1e-4}]`. Each begins a run of its own."""

    @property
    def span(self) -> int:
        """The length of training as a schedule sees it. Past that, a schedule stays as it ended."""
        return self.horizon or self.steps

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: Any) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value}


class RunSettings(Settings):
    """All that decides a run's training, but for its seed."""

    env: SerializeAsAny[EnvSettings]
    agent: SerializeAsAny[AgentSettings]
    train: Train
    sources: dict[str, str] = Field(default={})
    """Digests of the data files and user code that the settings name."""
    parent: "RunSettings | None" = None
    """The run, on the same seed, from whose last step this one goes on. `train.changes` makes these."""

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: Any) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the settings that differ from their defaults, with contents in place of paths."""
        chosen = self.model_dump(mode="json", exclude_defaults=True, exclude={"parent"})
        for section, part in (("env", self.env), ("agent", self.agent)):
            for key in part.files():
                del chosen[section][key]
        chosen["agent"]["kind"] = self.agent.kind
        chosen["env"]["id"] = self.env.id
        if self.train.horizon == self.train.steps:
            del chosen["train"]["horizon"]
        return digest(chosen | ({"parent": self.parent.fingerprint} if self.parent else {}))

    def shape(self) -> Hashable:
        """Runs of equal shape may share a pack."""
        parts = type(self.env), self.env.shape(), type(self.agent), self.agent.shape()
        return *parts, self.train.steps, self.train.span

    def replacing(self, **sections: Any) -> "RunSettings":
        """Unlike `model_copy`, this doesn't keep the old fingerprint."""
        return RunSettings(**{name: getattr(self, name) for name in RunSettings.model_fields} | sections)


@dataclass(frozen=True)
class Run:
    """One arm's settings on one seed."""

    settings: RunSettings
    seed: int
    folder: Path | None = field(default=None, compare=False)
    """While a sweep trains or tests it, a lasting folder of its own to write in. It may not exist yet."""
    homes: tuple[Path, ...] = field(default=(), compare=False)
    """Meanwhile, the folders with the user's files. The first has the very code that the run's id names."""
    evaluation: Evaluation | None = field(default=None, compare=False)
    """Meanwhile, how it will be tested, for curves that go with that."""

    @cached_property
    def id(self) -> str:
        return digest([self.settings.fingerprint, self.seed])

    @property
    def parent(self) -> "Run | None":
        return Run(self.settings.parent, self.seed) if self.settings.parent else None
