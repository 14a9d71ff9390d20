"""What a study trains on its test seeds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from trustlab.plugin.arm import Arm
from trustlab.store.findings import TASK_BEST_LABEL, TEST_LABEL
from trustlab.sweep.study.points import Point, Rung, Scale
from trustlab.sweep.study.tuning import Tuning


class Final(NamedTuple):
    """A finalist, or with no point the spec's defaults."""

    tuning: Tuning
    point: Point | None
    arms: list[Arm]
    """One for each task, held out or not."""

    @property
    def name(self) -> str:
        return self.arms[0].method if self.arms[0].task else self.arms[0].name


class TaskBest(NamedTuple):
    """The point that would have won had its task been the only one, on that task."""

    tuning: Tuning
    point: Point
    arm: Arm


class Finals:
    def __init__(self, tunings: Sequence[Tuning], scale: Scale) -> None:
        self.scale, first = scale, tunings[0]
        self._rung = Rung(first.search.held_out(first.spec.outline.seeds), 1.0)
        count = first.search.finalists_for(bool(first.name))
        self.finalists = [
            self._final(each, point) for each in tunings for point in each.board.ranked()[:count]
        ]
        """Each arm's, best first."""
        self.defaults = self._final(first, None) if self.finalists and not first.name else None
        self.task_bests = [
            self._task_best(each, index)
            for each in tunings
            if len(each.tasks) > 1 and each.board.ranked()
            for index in range(len(each.tasks))
        ]

    @property
    def tested(self) -> list[Final]:
        return [*self.finalists, *filter(None, [self.defaults])]

    @property
    def arms(self) -> list[Arm]:
        tested = [arm for final in self.tested for arm in final.arms]
        runs = {arm.settings.fingerprint for arm in tested}
        return tested + [best.arm for best in self.task_bests if best.arm.settings.fingerprint not in runs]

    def _final(self, tuning: Tuning, point: Point | None) -> Final:
        name = f"{point.name if point else 'defaults'}-test"
        arms = [tuning.arm(name, point, task, self._rung, tuning=False) for task in tuning.spec.tasks]
        return Final(tuning, point, [replace(arm, labels=arm.labels | TEST_LABEL) for arm in arms])

    def _task_best(self, tuning: Tuning, task: int) -> TaskBest:
        point = tuning.board.best_on(task)
        arm = tuning.arm(f"{point.name}-best", point, tuning.tasks[task], self._rung, tuning=False)
        return TaskBest(tuning, point, replace(arm, labels=arm.labels | TASK_BEST_LABEL))
