"""A study's points, and how they are scored, pruned and ranked. Nothing here trains or stores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from trustlab.spec.search import Pruning, Search
from trustlab.stats.intervals import Estimate, FloatArray, iqm, iqm_interval, mean_interval

Overrides = dict[str, Any]
"""A value for each searched key."""


class Goal(NamedTuple):
    """An objective, with its defaults filled in."""

    name: str
    metric: str
    condition: str | None
    higher_is_better: bool


class Rung(NamedTuple):
    """How much of a point is trained: these seeds, to this fraction of their steps."""

    seeds: tuple[int, ...]
    fraction: float


@dataclass
class Point:
    number: int
    settings: Overrides
    state: Literal["running", "complete", "pruned", "failed", "continued", "replaced"] = "running"
    """The last two are for a population's members in its earlier rounds."""
    parent: "Point | None" = None
    """In a population, the member of the round before that it goes on from."""
    found: list[FloatArray] = field(default_factory=list)
    """`[objectives, tasks, seeds]` for each rung that it has reached; NaN for a failed or diverged seed."""
    values: list[FloatArray] = field(default_factory=list)
    """`[objectives, seeds]` for each of those rungs. Over several tasks, the mean of scaled scores."""
    scores: list[FloatArray] = field(default_factory=list)
    """`[objectives]` for each of those rungs."""

    @property
    def name(self) -> str:
        return f"point-{self.number}"

    @property
    def line(self) -> list["Point"]:
        """Its ancestors from the first round on, and itself."""
        return [*(self.parent.line if self.parent else ()), self]


class Scale(NamedTuple):
    """Puts a task's lowest run at 0 and its highest at 1. Both fields are `[objectives, tasks, 1]`."""

    low: FloatArray
    width: FloatArray

    @classmethod
    def of(cls, points: Sequence[Point]) -> "Scale":
        runs = np.concatenate([found for point in points for found in point.found], axis=-1)
        low, high = (extreme.reduce(runs, -1, keepdims=True) for extreme in (np.fmin, np.fmax))
        return cls(low, np.where(high > low, high - low, 1))

    def pooled(self, found: FloatArray) -> FloatArray:
        """From `[objectives, tasks, seeds]` to `[objectives, seeds]`. One task keeps its own units."""
        return found[:, 0] if found.shape[1] == 1 else ((found - self.low) / self.width).mean(1)


def ladder(pruning: Pruning | None, seeds: tuple[int, ...]) -> list[Rung]:
    """The rungs, of which the last is the whole of every seed."""
    whole = Rung(seeds, 1.0)
    if pruning is None:
        return [whole]
    if pruning.by == "steps":
        return [*(Rung(seeds, share) for share in pruning.rungs), whole]
    counts = {max(1, round(share * len(seeds))) for share in pruning.rungs} - {len(seeds)}
    return [*(Rung(seeds[:count], 1.0) for count in sorted(counts)), whole]


class Leaderboard:
    """All the points so far."""

    def __init__(self, search: Search, goals: Sequence[Goal], seeds: tuple[int, ...]) -> None:
        self.search = search
        self.goals = goals
        self.pruning = search.pruning_for(seeds)
        self.rungs = ladder(self.pruning, seeds)
        self.points: list[Point] = []
        self._signs = np.array([1 if goal.higher_is_better else -1 for goal in goals])

    @property
    def running(self) -> list[Point]:
        return [point for point in self.points if point.state == "running"]

    def enter(self, batch: Sequence[Overrides]) -> None:
        self.points += [Point(number, settings) for number, settings in enumerate(batch, len(self.points))]

    def judge(self, values: Sequence[FloatArray]) -> None:
        """Takes each running point's `[objectives, tasks, seeds]` at its next rung; settles which go on."""
        running = self.running
        rung = len(running[0].values)
        for point, found in zip(running, values, strict=True):
            point.found.append(found)
            if not np.isfinite(found).all():  # An IQM would trim the failure away.
                point.state = "failed"
            elif rung == len(self.rungs) - 1:
                point.state = "complete"
        self.score(Scale.of(self.points if values[0].shape[1] > 1 else running))
        if self.pruning and self.running:
            reached = [point for point in self.points if len(point.values) > rung]
            healthy = [point for point in reached if np.isfinite(point.values[rung]).all()]
            healthy.sort(key=lambda point: -self._signs[0] * point.scores[rung][0])
            for point in healthy[math.ceil(self.pruning.keep * len(reached)) :]:
                if point.state == "running":
                    point.state = "pruned"

    def score(self, scale: Scale) -> None:
        for point in self.points:
            if len(point.values) < len(point.found) or point.found[0].shape[1] > 1:
                point.values = [scale.pooled(found) for found in point.found]
                point.scores = [iqm(v) if self.search.score == "iqm" else v.mean(-1) for v in point.values]

    def best_on(self, task: int) -> Point:
        """The complete point with the best mean on that task alone, in the first objective."""
        complete = [point for point in self.points if point.state == "complete"]
        return max(complete, key=lambda point: self._signs[0] * point.found[-1][0, task].mean())

    def front(self) -> list[Point]:
        """The complete points that no other beats on one objective while matching it on the rest."""
        complete = [point for point in self.points if point.state == "complete"]
        scores = np.array([self._signs * point.scores[-1] for point in complete])
        beaten = [((scores >= own).all(1) & (scores > own).any(1)).any() for own in scores]
        return [point for point, lost in zip(complete, beaten, strict=True) if not lost]

    def ranked(self) -> list[Point]:
        """The complete points, best first: the Pareto front before the rest, by the first objective."""
        front = {point.number for point in self.front()}
        complete = [point for point in self.points if point.state == "complete"]
        complete.sort(key=lambda point: (point.number not in front, -self._signs[0] * point.scores[-1][0]))
        return complete

    def estimates(self, point: Point) -> list[Estimate]:
        """Its latest score on each objective, of the seeds that finished."""
        by_iqm = self.search.score == "iqm" and point.state != "failed"
        return [iqm_interval(values) if by_iqm else mean_interval(values) for values in point.values[-1]]
