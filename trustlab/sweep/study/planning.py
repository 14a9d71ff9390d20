"""A study as a plan: batches of points climb the rungs, then the finalists meet the test seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from trustlab.digests import digest
from trustlab.errors import InputError
from trustlab.plugin.arm import Arm
from trustlab.report.compare_scores import check_metric, higher_is_better
from trustlab.spec.search import Objective, Search
from trustlab.spec.sweep import Spec
from trustlab.store.findings import TEST_LABEL
from trustlab.store.sweep import Sweep
from trustlab.sweep.study.database import Database, DatabaseError
from trustlab.sweep.study.outcome import Final, seed_scores, write_outcome
from trustlab.sweep.study.points import Goal, Leaderboard, Overrides

if TYPE_CHECKING:
    from trustlab.sweep.study.proposals import Proposer

PROPOSALS = "proposals.json"
DEFAULTS = "defaults-test"


def plan(spec: Spec, sweep: Sweep) -> Iterator[list[Arm]]:
    """Yields all the arms so far whenever some have runs to train, and once more at the end."""
    assert spec.outline.search
    return _Study(spec, sweep, spec.outline.search).plan()


class _Study:
    def __init__(self, spec: Spec, sweep: Sweep, search: Search) -> None:
        self.spec, self.sweep, self.search = spec, sweep, search
        objectives = search.objectives or (Objective(metric=sweep.manifest.metric),)
        self.board = Leaderboard(
            search, [_goal(sweep, objective) for objective in objectives], spec.outline.seeds
        )
        self.database = Database(sweep, self.board)
        self.arms: dict[int, Arm] = {}
        self.warnings: dict[str, str] = {}
        self.stored = sweep.read(PROPOSALS) or {"searches": {}}
        self.batches: list[list[Overrides]] = self.stored["searches"].setdefault(self._identity(), [])

    def plan(self) -> Iterator[list[Arm]]:
        for index, batch in enumerate(self._batches()):
            self.board.enter(batch)
            yield from self._climb()
            if index + 1 >= len(self.batches) and len(self.board.points) < self.search.points:
                self._mirror()
        self._mirror()
        seeds = self.search.held_out(self.spec.outline.seeds)
        finals = [
            Final(point, self._test_arm(f"{point.name}-test", point.settings, seeds))
            for point in self.board.finalists()
        ]
        finals += [Final(None, self._test_arm(DEFAULTS, {}, seeds))] if finals else []
        if self._lacks_runs([final.arm for final in finals]):
            self._write(None)
        yield [*self.arms.values(), *(final.arm for final in finals)]
        self._write(finals)

    def _write(self, finals: list[Final] | None) -> None:
        write_outcome(self.spec, self.sweep, self.board, finals, list(self.warnings.values()))

    def _identity(self) -> str:
        """Points, once proposed, are kept for as long as this stays the same."""
        free = {"budget", "finalists", "test_seeds", "objectives"}
        search = self.search.model_dump(mode="json", exclude=free, exclude_defaults=True)
        return digest([search, self.board.goals, self.spec.arms[0].settings.fingerprint])

    def _batches(self) -> Iterator[list[Overrides]]:
        """Those proposed before, which neither a retried run nor a newer Optuna may move; then new ones."""
        for batch in list(self.batches):
            if left := self.search.points - len(self.board.points):
                yield batch[:left]
        while left := self.search.points - len(self.board.points):
            batch = self._proposer.propose(
                min(left, self.search.batch - len(self.board.points) % self.search.batch)
            )
            if not batch and not self.board.points:
                raise self.spec.document.refuse(("search",), f"no point is valid. {self.warnings['invalid']}")
            if not batch:
                self.warnings["short"] = (
                    f"The sampler found only {len(self.board.points)} distinct valid points."
                )
                return
            self.batches.append(batch)
            self.sweep.write(PROPOSALS, self.stored)
            yield batch

    @cached_property
    def _proposer(self) -> "Proposer":
        from trustlab.sweep.study.proposals import Proposer

        try:
            self.database.check()
        except DatabaseError as error:
            if not self.board.points:
                fix = "check search.storage or TRUSTLAB_OPTUNA_URL"
                raise self.spec.document.refuse(("search", "storage"), f"{error}; {fix}") from None
        return Proposer(self.board, self._is_valid)

    def _is_valid(self, settings: Overrides) -> bool:
        """Values that are each allowed can still clash, such as a minibatch and a shorter rollout."""
        try:
            self.spec.arm("", settings)
        except InputError as error:
            self.warnings["invalid"] = f"Combinations that can't be trained were passed over: {error}"
            return False
        return True

    def _climb(self) -> Iterator[list[Arm]]:
        """Takes the newest batch up the rungs. A pruned point stays the arm that it was when it stopped."""
        for rung in self.board.rungs:
            if not (running := self.board.running):
                return
            arms = [_held_out(self.spec.arm(p.name, p.settings, *rung), tuning=True) for p in running]
            self.arms |= {point.number: arm for point, arm in zip(running, arms, strict=True)}
            if self._lacks_runs(arms):
                self._write(None)
                yield list(self.arms.values())
            for goal in self.board.goals:
                check_metric(self.sweep, list(self.arms.values())[-100:], goal.metric, goal.condition)
            self.board.judge(
                [np.array([seed_scores(self.sweep, arm, g) for g in self.board.goals]) for arm in arms]
            )

    def _lacks_runs(self, arms: Sequence[Arm]) -> bool:
        return any(
            self.sweep.outcome(arm, run) not in ("done", "diverged") for arm in arms for run in arm.runs
        )

    def _test_arm(self, name: str, settings: Overrides, seeds: tuple[int, ...]) -> Arm:
        arm = _held_out(self.spec.arm(name, settings, seeds), tuning=False)
        return replace(arm, labels=arm.labels | TEST_LABEL)

    def _mirror(self) -> None:
        """Training goes on without the database, which catches up when it is next reached."""
        try:
            self.database.catch_up()
            self.warnings.pop("database", None)
        except DatabaseError as error:
            self.warnings["database"] = (
                f"Optuna's copy of the study is behind: {error}. Run again to update it."
            )


def _goal(sweep: Sweep, objective: Objective) -> Goal:
    higher = objective.goal == "max" if objective.goal else higher_is_better(sweep, objective.metric)
    return Goal(objective.name, objective.metric, objective.condition, higher)


def _held_out(arm: Arm, tuning: bool) -> Arm:
    """Where a task holds data out, tuning must not see the test data either."""
    return replace(arm, evaluation=arm.evaluation.model_copy(update=arm.evaluation.study_keys(tuning)))
