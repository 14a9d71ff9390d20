"""Runs and arms. An arm is one setting of a sweep, and a run is an arm on one seed."""

import json
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, InstanceOf, JsonValue, SerializeAsAny, model_serializer

from trustlab.digests import digest
from trustlab.errors import InputError
from trustlab.plugin.defaults import APPLIED, Defaults
from trustlab.plugin.settings import AgentSettings, Count, EnvSettings, Evaluation, Settings

if TYPE_CHECKING:
    from trustlab.project.snapshot import Project

_UNLISTED = Defaults()


class Train(Settings):
    """The `train` section: how long a run trains.

    Example:
        >>> Train(steps=1000).span, Train(steps=1000, horizon=5000).span
        (1000, 5000)
    """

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
    """All that decides a run's training, but for its seed.

    Example:
        >>> from trustlab.plugin import AgentSettings, EnvSettings, Train
        >>> env, agent = EnvSettings(id="lab/Maze"), AgentSettings(kind="climber")
        >>> short = RunSettings(env=env, agent=agent, train=Train(steps=1000))
        >>> short.replacing(train=Train(steps=2000)).fingerprint == short.fingerprint
        False
    """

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
        """The digest of each data file, by its dotted key."""
        return {key: self.sources[key] for key in self.data_files() if key in self.sources}

    def data_files(self) -> dict[str, str]:
        """Gives the path of each data file, by its dotted key."""
        parts = (("env", self.env), ("agent", self.agent))
        return {f"{section}.{key}": path for section, part in parts for key, path in part.files().items()}

    def imports(self) -> list[str]:
        """Gives the user's code that decides training, each as `module:name`."""
        return [*self.env.imports(), *self.agent.imports()]

    @property
    def loads_code(self) -> bool:
        """Whether code or a model of the user's runs in the worker's own process."""
        return not self.agent.local_files() and bool(self.imports() or self.env.local_files())

    @property
    def brings_code(self) -> bool:
        """Whether code of the user's runs, in the worker's process or in a program of its own."""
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
        """Gives what must be equal between runs that share a pack."""
        parts = type(self.env), self.env.shape(), type(self.agent), self.agent.shape()
        return *parts, self.train.steps, self.train.span

    def replacing(self, **sections: Any) -> "RunSettings":
        """Gives a copy with other sections. Unlike `model_copy`, it doesn't keep the old fingerprint.

        Args:
            **sections: New values for `env`, `agent`, `train` or any other field.
        """
        return RunSettings(**{name: getattr(self, name) for name in RunSettings.model_fields} | sections)


@dataclass(frozen=True)
class Run:
    """One arm's settings on one seed.

    Attributes:
        settings: What it trains, on what, and for how long.
        seed: What all its random streams come from.
        folder: While a sweep trains or tests it, a lasting folder of its own. It may not exist yet.
        project: Meanwhile, the snapshot of the user's files, if it has code of theirs.
        evaluation: Meanwhile, how it will be tested, for curves that go with that.
        modules: Once it is trained, the names of the user's modules that it loaded.

    Example:
        >>> from trustlab.plugin import AgentSettings, EnvSettings, RunSettings, Train
        >>> env, agent = EnvSettings(id="lab/Maze"), AgentSettings(kind="climber")
        >>> settings = RunSettings(env=env, agent=agent, train=Train(steps=1000))
        >>> Run(settings, seed=0).id == Run(settings, seed=1).id
        False
    """

    settings: RunSettings
    seed: int
    folder: Path | None = field(default=None, compare=False)
    project: "Project | None" = field(default=None, compare=False)
    evaluation: Evaluation | None = field(default=None, compare=False)
    modules: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def id(self) -> str:
        """A digest of its settings and seed, under which it is stored."""
        return digest([self.settings.fingerprint, self.seed])

    @property
    def parent(self) -> "Run | None":
        """The run from whose last step this one goes on, if any."""
        return Run(self.settings.parent, self.seed) if self.settings.parent else None


@dataclass(frozen=True)
class Arm:
    """One setting of a sweep, with the seeds that it is run on.

    Attributes:
        name: Its name in tables and figures.
        settings: What its runs have in common.
        evaluation: How they are tested.
        seeds: One for each run.
        labels: Its place on each axis of the sweep: `task`, `arm`, and each dotted key of the grid.
        fraction: How much of training is asked for. Less than all at a study's early rungs.

    Example:
        >>> from trustlab.plugin import AgentSettings, EnvSettings, Evaluation, RunSettings, Train
        >>> env, agent = EnvSettings(id="lab/Maze"), AgentSettings(kind="climber")
        >>> settings = RunSettings(env=env, agent=agent, train=Train(steps=1000))
        >>> arm = Arm("plain", settings, Evaluation(), seeds=(0, 1, 2))
        >>> len(arm.runs), arm.setting("train.steps"), arm.setting("agent.lr")
        (3, 1000, None)
    """

    name: str
    settings: RunSettings
    evaluation: Evaluation
    seeds: tuple[int, ...]
    labels: dict[str, str] = field(default_factory=dict)
    fraction: float = 1.0

    @cached_property
    def runs(self) -> list[Run]:
        """Its run on each seed."""
        return [Run(self.settings, seed) for seed in self.seeds]

    def pick(self, seed: int | None) -> int:
        """Gives one of its seeds. Raises InputError for a seed that it lacks.

        Args:
            seed: The seed that a user names, or None for the first.
        """
        if seed is not None and seed not in self.seeds:
            raise InputError(f'"{self.name}" has no seed {seed}; its first is {self.seeds[0]}')
        return self.seeds[0] if seed is None else seed

    @property
    def steps(self) -> int:
        """The environment steps that are asked of each run."""
        return math.ceil(self.fraction * self.settings.train.steps)

    @cached_property
    def result_key(self) -> str:
        return result_key(self.evaluation, self.steps)

    @property
    def task(self) -> str | None:
        """Its environment, where the sweep has several."""
        return self.labels.get("task")

    @property
    def method(self) -> str:
        """Its name without the task: what arms on different tasks have in common."""
        if self.task and self.name.startswith(f"{self.task} "):
            return self.name.removeprefix(f"{self.task} ")
        return name_for({axis: label for axis, label in self.labels.items() if axis != "task"}) or "default"

    def setting(self, key: str) -> Any:
        """Gives the value of a setting, or None if the arm has no such setting.

        Args:
            key: A dotted key, such as `agent.lr`.
        """
        value: Any = self.settings
        for part in key.split("."):
            value = getattr(value, part, None)
        return value


def result_key(evaluation: Evaluation, steps: int) -> str:
    """Names an arm's metrics among all that a run has: what was evaluated, and when."""
    return f"{digest(Defaults().dump(evaluation, listed=False))}@{steps}"


def name_for(labels: dict[str, str]) -> str:
    """Such as `shaped lr=0.0001`. A key drops its section unless that would make two alike."""
    short = {axis: axis.partition(".")[2] or axis for axis in labels}
    if len(set(short.values())) < len(short):
        short = {axis: axis for axis in labels}
    named = ("task", "arm")
    return " ".join(label if axis in named else f"{short[axis]}={label}" for axis, label in labels.items())


def along(arms: Sequence[Arm], key: str) -> dict[str, list[Arm]]:
    """Groups the arms that differ in one setting alone, as the lines of a chart against that setting.

    Args:
        arms: The arms to group.
        key: The setting's dotted key.

    Returns:
        Each group, under a name made of the labels that its arms share.

    Example:
        >>> from trustlab.plugin import EnvSettings, Evaluation, OpenSettings, RunSettings, Train
        >>> from trustlab.plugin.figures import Arm
        >>> def arm(kind, lr):
        ...     agent = OpenSettings(kind=kind, lr=lr)
        ...     settings = RunSettings(env=EnvSettings(id="lab/Maze"), agent=agent, train=Train(steps=9))
        ...     return Arm(f"{kind} lr={lr}", settings, Evaluation(), (0,), {"arm": kind})
        >>> groups = along([arm("a", 0.1), arm("a", 0.2), arm("b", 0.1)], "agent.lr")
        >>> {name: len(arms) for name, arms in groups.items()}
        {'a': 2, 'b': 1}
    """
    *parents, last = key.split(".")
    groups: dict[str, list[Arm]] = {}
    for arm in arms:
        section = dumped = arm.settings.model_dump(mode="json", exclude={"sources"})
        for part in parents:
            section = section.get(part) or {}
        section.pop(last, None)
        groups.setdefault(json.dumps(dumped, sort_keys=True), []).append(arm)
    names = [_shared_name(group, key) for group in groups.values()]
    if len(set(names)) < len(names):
        names = [group[0].name for group in groups.values()]
    return dict(zip(names, groups.values(), strict=True))


def _shared_name(group: list[Arm], key: str) -> str:
    labels = group[0].labels.items()
    return name_for({a: v for a, v in labels if a != key and all(arm.labels.get(a) == v for arm in group)})
