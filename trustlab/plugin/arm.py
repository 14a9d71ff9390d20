"""An arm: one setting of a sweep, with the seeds that it is run on."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from trustlab.digests import digest
from trustlab.errors import InputError
from trustlab.plugin.defaults import Defaults
from trustlab.plugin.run import Run, RunSettings
from trustlab.plugin.settings import Evaluation


@dataclass(frozen=True)
class Arm:
    name: str
    settings: RunSettings
    evaluation: Evaluation
    seeds: tuple[int, ...]
    labels: dict[str, str] = field(default_factory=dict)
    """Its place on each axis of the sweep: `task`, `arm`, and each dotted key of the grid."""
    fraction: float = 1.0
    """How much of training is asked for. Less than all at a study's early rungs."""

    @cached_property
    def runs(self) -> list[Run]:
        return [Run(self.settings, seed) for seed in self.seeds]

    def pick(self, seed: int | None) -> int:
        """The seed that a user names, or by default the first."""
        if seed is not None and seed not in self.seeds:
            raise InputError(f'"{self.name}" has no seed {seed}; its first is {self.seeds[0]}')
        return self.seeds[0] if seed is None else seed

    @property
    def steps(self) -> int:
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
        """The setting with that dotted `key`, such as `agent.lr`, or None if the arm has none."""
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
    """Groups of arms that differ in the setting `key` alone, named by the labels that they share."""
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
