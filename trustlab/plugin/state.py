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
    """One run at one moment: enough to evaluate it, or to train on as if it had never stopped.

    Attributes:
        steps: The environment steps that it has taken.
        state: Nested dictionaries and lists, whose leaves are NumPy arrays or JSON values.
        curves: For each curve's name, its (step, value) points in order of step.
        diverged: Whether its numbers have stopped being finite.
        notes: What a reader of the results should know, such as that episodes restarted on resuming.
        reported_steps: The steps that a script says it has taken, where `steps` is only its progress
            towards `train.steps`.
        origins: For each metric that code reports, its source, and the rule that scores it by default.
        reads: The user's files that it had read, which the service fills in.

    Example:
        >>> snapshot = Snapshot(200, {"weights": [0.5, -1.0]}, {"return": [(100, 8.0), (200, 21.0)]})
        >>> snapshot.curves["return"][-1]
        (200, 21.0)
    """

    steps: int
    state: State
    curves: Curves = field(default_factory=dict)
    diverged: bool = False
    notes: list[str] = field(default_factory=list)
    reported_steps: int | None = None
    origins: dict[str, list[str]] = field(default_factory=dict)
    reads: dict[str, str] = field(default_factory=dict)
