"""A run: one arm on one seed."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, InstanceOf, JsonValue, SerializeAsAny, model_serializer

from trustlab.digests import digest
from trustlab.plugin.defaults import APPLIED, Defaults
from trustlab.plugin.settings import AgentSettings, Count, EnvSettings, Evaluation, Settings

if TYPE_CHECKING:
    from trustlab.project.snapshot import Project

_UNLISTED = Defaults()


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
    """Digests of the data files that the settings name. In format 1, of the user's code too."""
    parent: "RunSettings | None" = None
    """The run, on the same seed, from whose last step this one goes on. `train.changes` makes these."""
    defaults: InstanceOf[Defaults] = Field(default_factory=lambda: APPLIED.get() or _UNLISTED, exclude=True)
    """Its sweep's."""

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: Any) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunSettings) and self.model_dump() == other.model_dump()

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the resolved settings, with the contents of data files in place of their paths."""
        train = self.train.model_dump(mode="json")
        if self.train.horizon == self.train.steps:
            del train["horizon"]
        further = {
            "sources": self.defaults.sources.get(self.task_and_agent, self.sources),
            "parent": self.parent and self.parent.fingerprint,
        }
        return digest(self._resolved | {"train": train} | {key: v for key, v in further.items() if v})

    @property
    def task_and_agent(self) -> str:
        """A digest that the runs of an arm have in common however long they are."""
        return digest([self._resolved, self.data])

    @property
    def data(self) -> dict[str, str]:
        return {key: self.sources[key] for key in self.data_files() if key in self.sources}

    def data_files(self) -> dict[str, str]:
        """The path of each, by its dotted key."""
        parts = (("env", self.env), ("agent", self.agent))
        return {f"{section}.{key}": path for section, part in parts for key, path in part.files().items()}

    def imports(self) -> list[str]:
        return [*self.env.imports(), *self.agent.imports()]

    @property
    def loads_code(self) -> bool:
        """Whether code or a model of the user's runs in the worker's own process."""
        return not self.agent.local_files() and bool(self.imports() or self.env.local_files())

    @property
    def brings_code(self) -> bool:
        """The same, or in a program of its own."""
        return self.loads_code or bool(self.agent.local_files())

    @cached_property
    def _resolved(self) -> dict[str, Any]:
        resolved = {
            section: {k: v for k, v in self.defaults.dump(part, listed=True).items() if k not in part.files()}
            for section, part in (("env", self.env), ("agent", self.agent))
        }
        resolved["agent"]["kind"], resolved["env"]["id"] = self.agent.kind, self.env.id
        return resolved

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
    project: "Project | None" = field(default=None, compare=False)
    """Meanwhile, the snapshot of the user's files, if it has code of theirs."""
    evaluation: Evaluation | None = field(default=None, compare=False)
    """Meanwhile, how it will be tested, for curves that go with that."""
    modules: tuple[str, ...] = field(default=(), compare=False)
    """Once it is trained, the names of the user's modules that it loaded."""

    @cached_property
    def id(self) -> str:
        return digest([self.settings.fingerprint, self.seed])

    @property
    def parent(self) -> "Run | None":
        return Run(self.settings.parent, self.seed) if self.settings.parent else None
