"""A study's points, and how they are scored, pruned and ranked. Nothing here trains or stores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np

from trustlab.spec.search import Search, rungs_for
from trustlab.stats.intervals import Estimate, FloatArray, iqm, iqm_interval, mean_interval

Overrides = dict[str, Any]
"""A value for each searched key."""


class Goal(NamedTuple):
    """An objective, with its defaults filled in."""

    name: str
    metric: str
    condition: str | None
    higher_is_better: bool


@dataclass
class Point:
    number: int
    settings: Overrides
    state: Literal["running", "complete", "pruned", "failed", "continued", "replaced"] = "running"
    """The last two are for a population's members in its earlier rounds."""
    parent: "Point | None" = None
    """In a population, the member of the round before that it goes on from."""
    by_task: list[FloatArray] = field(default_factory=list)
    """`[objectives, tasks, seeds]` for each rung that it has reached; NaN for a failed or diverged seed."""
    values: list[FloatArray] = field(default_factory=list)
    """`[objectives, seeds]` for each of those rungs. Over several tasks, the mean of scaled scores."""
    scores: list[FloatArray] = field(default_factory=list)
    """`[objectives]` for each of those rungs."""

    @property
    def name(self) -> str:
        return f"point-{self.number}"

    @property
    def lineage(self) -> list["Point"]:
        """Its ancestors from the first round on, and itself."""
        return [*(self.parent.lineage if self.parent else ()), self]


class Scale(NamedTuple):
    """Puts a task's lowest run at 0 and its highest at 1. Both fields are `[objectives, tasks, 1]`."""

    low: FloatArray
    width: FloatArray

    @classmethod
    def of(cls, points: Sequence[Point]) -> "Scale":
        runs = np.concatenate([found for point in points for found in point.by_task], axis=-1)
        low, high = (extreme.reduce(runs, -1, keepdims=True) for extreme in (np.fmin, np.fmax))
        return cls(low, np.where(high > low, high - low, 1))

    def pooled(self, found: FloatArray) -> FloatArray:
        """From `[objectives, tasks, seeds]` to `[objectives, seeds]`. One task keeps its own units."""
        return found[:, 0] if found.shape[1] == 1 else ((found - self.low) / self.width).mean(1)


class Leaderboard:
    """All the points so far."""

    def __init__(
        self,
        search: Search,
        goals: Sequence[Goal],
        seeds: tuple[int, ...],
        curve: Callable[[Point, int], float] | None,
    ) -> None:
        """`curve` gives the mean of a point's learning curves at a rung. Without it, ties go by number."""
        self.search = search
        self.curve = curve
        self.goals = goals
        self.pruning = search.pruning_for(seeds)
        self.rungs = rungs_for(self.pruning, seeds)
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
            point.by_task.append(found)
            if not np.isfinite(found).all():  # An IQM would trim the failure away.
                point.state = "failed"
            elif rung == len(self.rungs) - 1:
                point.state = "complete"
        self.score(Scale.of(self.points if values[0].shape[1] > 1 else running))
        if self.pruning and self.running:
            reached = [point for point in self.points if len(point.values) > rung]
            healthy = [point for point in reached if np.isfinite(point.values[rung]).all()]
            tiers = self._tiers(healthy, rung)
            kept = max(math.ceil(self.pruning.keep * len(reached)), len(tiers[0]) if self.curve else 0)
            for point in [point for tier in tiers for point in tier][kept:]:
                if point.state == "running":
                    point.state = "pruned"

    def _tiers(self, points: Sequence[Point], rung: int) -> list[list[Point]]:
        """From the best down. Equal scores, as at a task's ceiling, go by the curve; a tier is still tied."""

        def grouped(some: Sequence[Point], value: Callable[[Point], float]) -> list[list[Point]]:
            ordered = sorted(some, key=value, reverse=self.goals[0].higher_is_better)
            return [list(tier) for _, tier in groupby(ordered, value)]

        tiers = grouped(points, lambda point: point.scores[rung][0])
        if not (curve := self.curve):
            return tiers
        return [
            tier
            for tied in tiers
            for tier in (grouped(tied, lambda point: curve(point, rung)) if tied[1:] else [tied])
        ]

    def tied(self, first: Point, second: Point) -> bool:
        rung = len(first.scores) - 1
        return len(second.scores) - 1 == rung and len(self._tiers([first, second], rung)) == 1

    @property
    def spent(self) -> float:
        """Runs on each task."""
        return sum(self.rungs[len(point.by_task) - 1].runs for point in self.points if point.by_task)

    def room(self, runs: float, rung: int) -> int:
        """How many points may enter a rung, so that `runs` also last for those expected to go on from it."""
        steps = np.diff([0, *(each.runs for each in self.rungs)])[rung:]
        expected = steps @ (self.pruning.keep if self.pruning else 1) ** np.arange(len(steps))
        runs += 1e-9
        return max(int(runs / expected), int(rung > 0 and runs >= steps[0]))

    def keep(self, count: int) -> None:
        """Prunes all but that many of the running points."""
        for point in self.standings(self.running)[count:]:
            point.state = "pruned"

    def standings(self, points: Sequence[Point]) -> list[Point]:
        """Those that got furthest come first, and the best among them, by the first objective."""
        return [
            point
            for rung in reversed(range(len(self.rungs)))
            for tier in self._tiers([point for point in points if len(point.scores) == rung + 1], rung)
            for point in tier
        ]

    def score(self, scale: Scale) -> None:
        for point in self.points:
            if len(point.values) < len(point.by_task) or point.by_task[0].shape[1] > 1:
                point.values = [scale.pooled(found) for found in point.by_task]
                point.scores = [iqm(v) if self.search.score == "iqm" else v.mean(-1) for v in point.values]

    def best_on(self, task: int) -> Point:
        """Of the points that got furthest, the best on that task alone, in the first objective."""
        return max(
            sorted(self.ranked(), key=lambda point: point.number),
            key=lambda point: (len(point.by_task), self._signs[0] * point.by_task[-1][0, task].mean()),
        )

    def front(self) -> list[Point]:
        """The complete points that no other beats on one objective while matching it on the rest."""
        complete = [point for point in self.points if point.state == "complete"]
        scores = np.array([self._signs * point.scores[-1] for point in complete])
        beaten = [((scores >= own).all(1) & (scores > own).any(1)).any() for own in scores]
        return [point for point, lost in zip(complete, beaten, strict=True) if not lost]

    def ranked(self, unfinished: bool = False) -> list[Point]:
        """The candidates, best first: the Pareto front before the rest.

        They are the complete points, and in a search that is `unfinished` or may be cut short, any sound one.
        """
        states = ("complete", "pruned", "running") if unfinished or self.search.bounded else ("complete",)
        front = {point.number for point in self.front()}
        found = self.standings([point for point in self.points if point.state in states])
        return sorted(found, key=lambda point: point.number not in front)

    def estimates(self, point: Point) -> list[Estimate]:
        """Its latest score on each objective, of the seeds that finished."""
        by_iqm = self.search.score == "iqm" and point.state != "failed"
        return [iqm_interval(values) if by_iqm else mean_interval(values) for values in point.values[-1]]
