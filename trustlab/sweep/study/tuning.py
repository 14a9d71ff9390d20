"""The search for one arm's best settings: batches of points train, a rung at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from trustlab.digests import digest
from trustlab.errors import InputError
from trustlab.plugin.run import Arm
from trustlab.plugin.score import matches
from trustlab.report.compare.scores import check_metric
from trustlab.spec.search import MAX_POINTS, ArmSearch, Rung
from trustlab.spec.sweep import Spec, label_for
from trustlab.stats.intervals import FloatArray
from trustlab.store.run.records import Record
from trustlab.store.sweep import Sweep
from trustlab.sweep.study.database import Database, DatabaseError
from trustlab.sweep.study.initial_points import initial_points
from trustlab.sweep.study.points import Goal, Leaderboard, Overrides, Point

if TYPE_CHECKING:
    from trustlab.sweep.study.sampling import Proposer

PROPOSALS = "proposals.json"
FIRST_RUNS = 4
"""Under `time`, the size of the batch that shows how long a run takes."""

RunsAllowed = Callable[[], float | None]
"""`Clock.runs`."""


class Tuning:
    """It is replayed from its stored proposals on every `run`, which is how it resumes."""

    def __init__(
        self, spec: Spec, sweep: Sweep, searched: ArmSearch, goals: Sequence[Goal], stored: dict[str, Any]
    ) -> None:
        """`stored` is the document of all proposals, which the study's arms share."""
        self.spec, self.sweep, self.name, self.search = spec, sweep, searched.arm, searched.search
        self._searched = searched
        self.tasks = [task for task in spec.tasks if task not in self.search.test_tasks]
        self.board = Leaderboard(self.search, goals, spec.outline.seeds, self._curve)
        self.warnings: dict[str, str] = {}
        self._database = Database(sweep, self.board, self.name)
        self._arms: dict[int, list[Arm]] = {}
        self._curves: dict[tuple[int, int], float] = {}
        self.stored = stored
        ways = product(self.search.samplers(spec.outline.seeds), self._fingerprints())
        searches = [(self._identity(sampler, defaults), sampler) for sampler, defaults in ways]
        self.identity, self.sampler = next((s for s in searches if stored["searches"].get(s[0])), searches[0])
        self._batches: list[list[Any]] = stored["searches"].setdefault(self.identity, [])
        self._notes: dict[str, Any] = stored.setdefault("notes", {}).setdefault(self.identity, {})
        """What a replay couldn't work out again: the clock's answers, and curves that have since grown."""
        self.begins_with_defaults: bool = self._notes.setdefault("defaults", not self._batches)
        """Not a search of format 1. That also broke ties by number, and still does, to keep its runs."""
        if not self.begins_with_defaults:
            self.board.curve = None

    @property
    def arms(self) -> list[Arm]:
        """Each point so far on each task. A pruned one stays the arm that it was when it stopped."""
        return [arm for arms in self._arms.values() for arm in arms]

    @property
    def most_points(self) -> int:
        """A search that covers its ranges tries besides whatever it starts from outside them."""
        if self.search.points < self.search.size or self.search.sampler == "pbt":
            return self.search.points
        first = self._batches[0] if self._batches else self.starts
        return self.search.points + sum(not self.search.holds(settings) for settings in first)

    def search_steps(self, runs_in_time: RunsAllowed) -> Iterator[None]:
        """Pauses whenever some of its `arms` have runs to train."""
        for index, batch in enumerate(self._proposals(runs_in_time)):
            self.board.enter(batch)
            for number, rung in enumerate(self.board.rungs):
                if number and self.board.running:
                    self._prune_to_budget(f"batch {index}, rung {number}", number, runs_in_time)
                if self.board.running:
                    yield from self._train_and_score(rung)
            # Over several tasks, later points move the scale and with it every score.
            settled = len(self.tasks) == 1 and index + 1 >= len(self._batches)
            if settled and len(self.board.points) < self.most_points:
                self.mirror()

    def records(self, point: Point) -> list[Record]:
        return [
            each for arm in self._arms[point.number] for run in arm.runs if (each := self.sweep.record(run))
        ]

    def save(self) -> None:
        self.sweep.write(PROPOSALS, self.stored)

    def overrides(self, point: Point) -> Overrides:
        """What makes the arm's defaults into that point."""
        return point.settings

    def arm(self, name: str, point: Point | None, task: str | None, rung: Rung, tuning: bool) -> Arm:
        """Where a task holds data out, tuning must not see the test data either."""
        arm = self.spec.point(self.name, task, self.overrides(point) if point else {}, name)
        searched = point.settings if point else {}
        labels = arm.labels | {key: label_for(value) for key, value in searched.items()}
        evaluation = arm.evaluation.model_copy(update=arm.evaluation.study_keys(tuning))
        return replace(arm, evaluation=evaluation, seeds=rung.seeds, labels=labels, fraction=rung.fraction)

    def mirror(self) -> None:
        """Training goes on without the database, which catches up when it is next reached."""
        try:
            self._database.catch_up(self.records)
            self.warnings.pop("database", None)
        except DatabaseError as error:
            self.warnings["database"] = (
                f"Optuna's copy of the study is behind: {error}. Run again to update it."
            )

    def _fingerprints(self) -> Iterator[tuple[str, ...]]:
        """Of the defaults on each task. In format 1 those covered code, known only from what has trained."""
        kept = self.spec.defaults
        codes = {digest(code): code for code in reversed(kept.sources.values()) if not kept.settings}.values()
        owns = [self.spec.point(self.name, task, {}).settings for task in self.tasks]
        yield tuple(own.fingerprint for own in owns)
        for code in codes:
            trained = replace(kept, sources={own.task_and_agent: code for own in owns} | kept.sources)
            yield tuple(own.replacing(defaults=trained).fingerprint for own in owns)

    def _identity(self, sampler: str, defaults: Sequence[str]) -> str:
        """Points, once proposed, are kept for as long as this stays the same."""
        free = {"budget", "sampler", "runs", "time", "finalists", "test_seeds", "test_tasks", "objectives"}
        search = self.search.model_dump(mode="json", exclude=free, exclude_defaults=True)
        search |= {"sampler": sampler} if sampler != "tpe" else {}
        return digest(
            [search, self.board.goals, *defaults, *filter(None, [self.name, self.sweep.manifest.revision])]
        )

    def _room(self, runs: float | None, rung: int) -> int:
        """How many points may enter a rung if the search may have that many runs in all."""
        if runs is None:
            return MAX_POINTS
        fewest = 0 if self.board.points else self.search.fewest_points
        return max(fewest, self.board.room(runs / len(self.tasks) - self.board.spent, rung))

    def _prune_to_budget(self, place: str, rung: int, runs_in_time: RunsAllowed) -> None:
        """Prunes the points that there is no room for."""
        if self.search.time and place not in self._notes:
            room = self._room(runs_in_time(), rung)
            self._notes[place] = room if room < len(self.board.running) else MAX_POINTS
            self.save()
        self.board.keep(min(self._room(self.search.runs, rung), self._notes.get(place, MAX_POINTS)))

    def _proposals(self, runs_in_time: RunsAllowed) -> Iterator[list[Overrides]]:
        """Those proposed before, which neither a retried run nor a newer Optuna may move; then new ones."""
        search, points = self.search, self.board.points

        def left() -> int:
            return min(self.most_points - len(points), self._room(search.runs, 0))

        for batch in list(self._batches):
            if not left():
                return
            yield batch[: left()]
        while size := min(left(), search.batch - len(points) % search.batch):
            if search.time:
                if search.time <= self._notes.get("ended at", 0):
                    return
                first = max(
                    search.fewest_points, int(FIRST_RUNS / self.board.rungs[0].runs / len(self.tasks))
                )
                runs = runs_in_time()
                if not (size := min(size, first if runs is None else self._room(runs, 0))):
                    self._notes["ended at"] = search.time
                    self.save()
                    return
            if not (batch := self._propose(size)):
                self.warnings["short"] = f"The sampler found only {len(points)} distinct valid points."
                return
            yield self._store_batch(batch)[: left()]

    @cached_property
    def starts(self) -> list[Overrides]:
        return initial_points(self.spec, self._searched, self.sweep.workspace, self.board.goals[0])

    def _propose(self, size: int) -> list[Overrides]:
        given = [] if self.board.points else list(filter(self._is_valid, self.starts))
        batch = self._proposer.propose(size, given)
        if not self.board.points and len(batch) < size and not any(map(self.search.holds, batch)):
            raise self.spec.document.refuse(("search",), f"no point is valid. {self.warnings['invalid']}")
        return batch

    def _store_batch(self, batch: list[Any]) -> list[Any]:
        self._batches.append(batch)
        self.save()
        return batch

    @cached_property
    def _proposer(self) -> "Proposer":
        from trustlab.sweep.study.sampling import Proposer

        try:
            self._database.check()
        except DatabaseError as error:
            if not self.board.points:
                fix = "check search.storage or TRUSTLAB_OPTUNA_URL"
                raise self.spec.document.refuse(("search", "storage"), f"{error}; {fix}") from None
        return Proposer(self.board, self.sampler, self._is_valid)

    def _is_valid(self, settings: Overrides) -> bool:
        """Values that are each allowed can still clash, such as a minibatch and a shorter rollout."""
        try:
            for task in self.spec.tasks:
                point = self.spec.point(self.name, task, settings).settings
                point.agent.check_length(point)
        except InputError as error:
            self.warnings["invalid"] = f"Combinations that can't be trained were passed over: {error}"
            return False
        return True

    def _tuning_arm(self, point: Point, task: str | None, rung: Rung) -> Arm:
        return self.arm(point.name, point, task, rung, tuning=True)

    def _train_and_score(self, rung: Rung) -> Iterator[None]:
        entered = {
            p.number: [self._tuning_arm(p, task, rung) for task in self.tasks] for p in self.board.running
        }
        self._arms |= entered
        if lacks_runs(self.sweep, [arm for arms in entered.values() for arm in arms]):
            yield
        for goal in self.board.goals:
            check_metric(self.sweep, self.arms[-100:], goal.metric, goal.condition)
        noted = len(self._notes)
        self.board.judge([seed_scores(self.sweep, arms, self.board.goals) for arms in entered.values()])
        if len(self._notes) > noted:
            self.save()

    def _curve(self, point: Point, index: int) -> float:
        """The mean of its runs' curves of the first objective, or 0 if they have none."""
        if (point.number, index) not in self._curves:
            rung, means = self.board.rungs[index], []
            arms = [self._tuning_arm(point, task, rung) for task in self.tasks]
            for run in (run for arm in arms for run in arm.runs):
                curves = self.sweep.runs.stored_curves(run.id) or {}
                for name in matches(self.board.goals[0].metric, curves)[:1]:
                    values = [value for _, value in curves[name] if math.isfinite(value)]
                    means += [fmean(values)] if values else []
            found = fmean(means or [0])
            if rung.fraction < 1:
                found = self._notes.setdefault(f"curve {digest([point.settings, rung])}", found)
            self._curves[point.number, index] = found
        return self._curves[point.number, index]


def lacks_runs(sweep: Sweep, arms: Sequence[Arm]) -> bool:
    return any(sweep.outcome(arm, run) not in ("done", "diverged") for arm in arms for run in arm.runs)


def seed_scores(sweep: Sweep, arms: Sequence[Arm], goals: Sequence[Goal]) -> FloatArray:
    """`[goals, arms, seeds]`, with NaN for a run that gave none."""

    def in_order(arm: Arm, goal: Goal) -> list[float]:
        scores = sweep.scores(arm, goal.metric, goal.condition)
        return [scores.get(seed, math.nan) for seed in arm.seeds]

    return np.array([[in_order(arm, goal) for arm in arms] for goal in goals])
