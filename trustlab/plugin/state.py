"""What training hands to storage: state, curves, and metrics under each condition."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

State = dict[str, Any]
"""Nested dictionaries (with string keys) and lists, whose leaves are NumPy arrays or JSON values."""

Curves = dict[str, list[tuple[int, float]]]
"""For each curve's name, its (step, value) points in order of step."""

Metrics = dict[str, dict[str, float]]
"""For each condition, the value of each metric."""


def is_scored(condition: str) -> bool:
    """Whether it counts in a run's score. A comma in its name marks a variant, such as an attack."""
    return "," not in condition


def scored_conditions(conditions: Collection[str], chosen: str | None = None) -> list[str]:
    """Those that a run's score is the mean over: the `chosen` one, or the scored ones, or else all."""
    return [chosen] if chosen else list(filter(is_scored, conditions)) or list(conditions)


@dataclass(frozen=True)
class Snapshot:
    """One run at one moment: enough to evaluate it, or to train on as if it had never stopped."""

    steps: int
    state: State
    curves: Curves = field(default_factory=dict)
    diverged: bool = False
    notes: list[str] = field(default_factory=list)
    """What a reader of the results should know, such as that episodes restarted on resuming."""
    reported_steps: int | None = None
    """The steps that a script says it has taken, where `steps` is only its progress towards `train.steps`."""
    origins: dict[str, list[str]] = field(default_factory=dict)
    """For each metric that code reports, its source, and the rule that scores it by default."""
    reads: dict[str, str] = field(default_factory=dict)
    """The user's files that it had read, which the service fills in."""
