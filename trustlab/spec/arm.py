"""An arm: one setting of a sweep, with the seeds that it is run on."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from trustlab.errors import InputError
from trustlab.spec.base import Evaluation
from trustlab.spec.run import Run, RunSettings, digest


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
    def test(self) -> str:
        """Names this arm's metrics among all that a run has: what was evaluated, and when."""
        return f"{digest(self.evaluation.model_dump(mode='json', exclude_defaults=True))}@{self.steps}"

    @property
    def task(self) -> str | None:
        """Its environment, where the sweep has several."""
        return self.labels.get("task")

    @property
    def method(self) -> str:
        """Its name without the task: what arms on different tasks have in common."""
        return name_for({axis: label for axis, label in self.labels.items() if axis != "task"}) or "default"


def name_for(labels: dict[str, str]) -> str:
    """Such as `shaped lr=0.0001`. A key drops its section unless that would make two alike."""
    short = {axis: axis.partition(".")[2] or axis for axis in labels}
    if len(set(short.values())) < len(short):
        short = {axis: axis for axis in labels}
    named = ("task", "arm")
    return " ".join(label if axis in named else f"{short[axis]}={label}" for axis, label in labels.items())
