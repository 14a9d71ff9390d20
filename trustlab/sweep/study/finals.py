"""What a study trains on its test seeds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from trustlab.plugin.arm import Arm
from trustlab.spec.search import Rung
from trustlab.store.findings import TASK_BEST_LABEL, TEST_LABEL
from trustlab.sweep.study.points import Point, Scale
from trustlab.sweep.study.tuning import Tuning


class Final(NamedTuple):
    """A finalist, or the spec's defaults, which have a point only if they are a finalist too."""

    tuning: Tuning
    point: Point | None
    arms: list[Arm]
    """One for each task, held out or not."""

    @classmethod
    def of(cls, tuning: Tuning, point: Point | None, seeds: tuple[int, ...]) -> "Final":
        name = f"{point.name if point else 'defaults'}-test"
        arms = [tuning.arm(name, point, task, Rung(seeds, 1.0), tuning=False) for task in tuning.spec.tasks]
        return cls(tuning, point, [replace(arm, labels=arm.labels | TEST_LABEL) for arm in arms])

    @property
    def name(self) -> str:
        return self.arms[0].method if self.arms[0].task else self.arms[0].name

    @property
    def fingerprints(self) -> list[str]:
        return [arm.settings.fingerprint for arm in self.arms]


class TaskBest(NamedTuple):
    """The point that would have won had its task been the only one, on that task."""

    tuning: Tuning
    point: Point
    arm: Arm


class Finals:
    def __init__(self, tunings: Sequence[Tuning], scale: Scale, count: int, seeds: int) -> None:
        """`count` finalists of each arm meet that many of the test `seeds`."""
        self.scale, first = scale, tunings[0]
        self.seeds = first.search.held_out(first.spec.outline.seeds)[:seeds]
        self.finalists = [
            Final.of(each, point, self.seeds) for each in tunings for point in each.board.ranked()[:count]
        ]
        """Each arm's, best first."""
        self.defaults = Final.of(first, None, self.seeds) if self.finalists and not first.name else None
        for place, final in enumerate(self.finalists if self.defaults else ()):
            if self.defaults and final.fingerprints == self.defaults.fingerprints:
                self.finalists[place] = self.defaults = self.defaults._replace(point=final.point)
                # The defaults are tested anyway, so they leave their place to the next point.
                others = first.board.ranked()[count : count + 1] if first.begins_with_defaults else []
                self.finalists += [Final.of(first, point, self.seeds) for point in others]
                break
        self.task_bests = [
            self._task_best(each, index)
            for each in tunings
            if len(each.tasks) > 1 and each.board.ranked()
            for index in range(len(each.tasks))
        ]

    @property
    def tested(self) -> list[Final]:
        """The defaults come last."""
        return [
            *(each for each in self.finalists if each is not self.defaults),
            *filter(None, [self.defaults]),
        ]

    @property
    def arms(self) -> list[Arm]:
        tested = [arm for final in self.tested for arm in final.arms]
        runs = {arm.settings.fingerprint for arm in tested}
        return tested + [best.arm for best in self.task_bests if best.arm.settings.fingerprint not in runs]

    def _task_best(self, tuning: Tuning, task: int) -> TaskBest:
        point = tuning.board.best_on(task)
        arm = tuning.arm(f"{point.name}-best", point, tuning.tasks[task], Rung(self.seeds, 1.0), tuning=False)
        return TaskBest(tuning, point, replace(arm, labels=arm.labels | TASK_BEST_LABEL))
