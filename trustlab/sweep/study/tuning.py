"""The search for one arm's best settings: batches of points climb the rungs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from trustlab.digests import digest
from trustlab.errors import InputError
from trustlab.plugin.arm import Arm
from trustlab.report.compare_scores import check_metric
from trustlab.spec.contenders import Contender
from trustlab.spec.sweep import Spec, label_for
from trustlab.stats.intervals import FloatArray
from trustlab.store.sweep import Sweep
from trustlab.sweep.study.database import Database, DatabaseError
from trustlab.sweep.study.points import Goal, Leaderboard, Overrides, Point, Rung

if TYPE_CHECKING:
    from trustlab.sweep.study.proposals import Proposer

PROPOSALS = "proposals.json"


class Tuning:
    def __init__(
        self, spec: Spec, sweep: Sweep, contender: Contender, goals: Sequence[Goal], stored: dict[str, Any]
    ) -> None:
        """`stored` is the document of all proposals, which the study's arms share."""
        self.spec, self.sweep, self.name, self.search = spec, sweep, contender.arm, contender.search
        self.tasks = [task for task in spec.tasks if task not in self.search.test_tasks]
        self.board = Leaderboard(self.search, goals, spec.outline.seeds)
        self.warnings: dict[str, str] = {}
        self._database = Database(sweep, self.board, self.name)
        self._arms: dict[int, list[Arm]] = {}
        self._stored = stored
        self._batches: list[list[Any]] = stored["searches"].setdefault(self._identity(), [])

    @property
    def arms(self) -> list[Arm]:
        """Each point so far on each task. A pruned one stays the arm that it was when it stopped."""
        return [arm for arms in self._arms.values() for arm in arms]

    def climb(self) -> Iterator[None]:
        """Pauses whenever some of its `arms` have runs to train."""
        for index, batch in enumerate(self._proposals()):
            self.board.enter(batch)
            for rung in self.board.rungs:
                if self.board.running:
                    yield from self._judge(rung)
            # Over several tasks, later points move the scale and with it every score.
            settled = len(self.tasks) == 1 and index + 1 >= len(self._batches)
            if settled and len(self.board.points) < self.search.points:
                self.mirror()

    def overrides(self, point: Point) -> Overrides:
        """What makes the arm's defaults into that point."""
        return point.settings

    def arm(self, name: str, point: Point | None, task: str | None, rung: Rung, tuning: bool) -> Arm:
        """Where a task holds data out, tuning must not see the test data either."""
        arm = self.spec.arm(name, self.overrides(point) if point else {}, *rung, self.name, task)
        labels = {axis: label for axis, label in arm.labels.items() if axis in ("task", "arm")}
        labels |= {key: label_for(value) for key, value in (point.settings if point else {}).items()}
        evaluation = arm.evaluation.model_copy(update=arm.evaluation.study_keys(tuning))
        return replace(arm, evaluation=evaluation, labels=labels)

    def mirror(self) -> None:
        """Training goes on without the database, which catches up when it is next reached."""
        try:
            self._database.catch_up()
            self.warnings.pop("database", None)
        except DatabaseError as error:
            self.warnings["database"] = (
                f"Optuna's copy of the study is behind: {error}. Run again to update it."
            )

    def _identity(self) -> str:
        """Points, once proposed, are kept for as long as this stays the same."""
        free = {"budget", "finalists", "test_seeds", "test_tasks", "objectives"}
        search = self.search.model_dump(mode="json", exclude=free, exclude_defaults=True)
        defaults = [
            self.spec.arm("", {}, arm=self.name, task=task).settings.fingerprint for task in self.tasks
        ]
        return digest(
            [search, self.board.goals, *defaults, *filter(None, [self.name, self.sweep.manifest.revision])]
        )

    def _proposals(self) -> Iterator[list[Overrides]]:
        """Those proposed before, which neither a retried run nor a newer Optuna may move; then new ones."""
        for batch in list(self._batches):
            if left := self.search.points - len(self.board.points):
                yield batch[:left]
        while left := self.search.points - len(self.board.points):
            batch = self._propose(min(left, self.search.batch - len(self.board.points) % self.search.batch))
            if not batch:
                self.warnings["short"] = (
                    f"The sampler found only {len(self.board.points)} distinct valid points."
                )
                return
            yield self._keep(batch)

    def _propose(self, size: int) -> list[Overrides]:
        batch = self._proposer.propose(size)
        if not batch and not self.board.points:
            raise self.spec.document.refuse(("search",), f"no point is valid. {self.warnings['invalid']}")
        return batch

    def _keep(self, batch: list[Any]) -> list[Any]:
        self._batches.append(batch)
        self.sweep.write(PROPOSALS, self._stored)
        return batch

    @cached_property
    def _proposer(self) -> "Proposer":
        from trustlab.sweep.study.proposals import Proposer

        try:
            self._database.check()
        except DatabaseError as error:
            if not self.board.points:
                fix = "check search.storage or TRUSTLAB_OPTUNA_URL"
                raise self.spec.document.refuse(("search", "storage"), f"{error}; {fix}") from None
        return Proposer(self.board, self._is_valid)

    def _is_valid(self, settings: Overrides) -> bool:
        """Values that are each allowed can still clash, such as a minibatch and a shorter rollout."""
        try:
            for task in self.spec.tasks:
                point = self.spec.arm("", settings, arm=self.name, task=task).settings
                point.agent.check_length(point)
        except InputError as error:
            self.warnings["invalid"] = f"Combinations that can't be trained were passed over: {error}"
            return False
        return True

    def _tuning_arm(self, point: Point, task: str | None, rung: Rung) -> Arm:
        return self.arm(point.name, point, task, rung, tuning=True)

    def _judge(self, rung: Rung) -> Iterator[None]:
        entered = {
            p.number: [self._tuning_arm(p, task, rung) for task in self.tasks] for p in self.board.running
        }
        self._arms |= entered
        if lacks_runs(self.sweep, [arm for arms in entered.values() for arm in arms]):
            yield
        for goal in self.board.goals:
            check_metric(self.sweep, self.arms[-100:], goal.metric, goal.condition)
        self.board.judge([seed_scores(self.sweep, arms, self.board.goals) for arms in entered.values()])


def lacks_runs(sweep: Sweep, arms: Sequence[Arm]) -> bool:
    return any(sweep.outcome(arm, run) not in ("done", "diverged") for arm in arms for run in arm.runs)


def seed_scores(sweep: Sweep, arms: Sequence[Arm], goals: Sequence[Goal]) -> FloatArray:
    """`[goals, arms, seeds]`, with NaN for a run that gave none."""

    def in_order(arm: Arm, goal: Goal) -> list[float]:
        scores = sweep.scores(arm, goal.metric, goal.condition)
        return [scores.get(seed, math.nan) for seed in arm.seeds]

    return np.array([[in_order(arm, goal) for arm in arms] for goal in goals])
