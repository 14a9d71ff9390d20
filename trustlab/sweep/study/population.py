"""Population-based training, after Jaderberg et al., "Population Based Training of Neural Networks".

Each member in each round is a point. One that keeps its numbers is the same run at more steps. One that
copies another is a run with that one as its parent, so its settings are the whole schedule that led to it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from trustlab.digests import digest
from trustlab.plugin import Score, ScoredEvaluation, Train, trainer_of
from trustlab.plugin.run import Arm
from trustlab.spec.search import Rung
from trustlab.streams import stream
from trustlab.sweep.study.points import Overrides, Point
from trustlab.sweep.study.tuning import RunsAllowed, Tuning


class Population(Tuning):
    def search_steps(self, runs_in_time: RunsAllowed) -> Iterator[None]:
        for index in range(self.search.rounds):
            if index and not self.board.ranked():
                return
            members = (
                self._batches[index] if index < len(self._batches) else self._store_batch(self._next_round())
            )
            for point in self.board.ranked():
                point.state = "replaced"
            self.board.enter([member["settings"] for member in members])
            for point, member in zip(self.board.running, members, strict=True):
                if member["parent"] is not None:
                    point.parent = self.board.points[member["parent"]]
                    point.parent.state = "failed" if point.parent.state == "failed" else "continued"
            yield from self._train_and_score(self.board.rungs[0])

    def overrides(self, point: Point) -> Overrides:
        """The schedule that leads to it, up to the end of its round."""
        lineage = point.lineage
        changes = [
            {"at": self.end_of(index)} | {k: v for k, v in after.settings.items() if v != before.settings[k]}
            for index, (before, after) in enumerate(pairwise(lineage), 1)
            if after.settings != before.settings
        ]
        train = {"train.steps": self.end_of(len(lineage)), "train.horizon": self._train.span}
        return lineage[0].settings | train | ({"train.changes": changes} if changes else {})

    def end_of(self, rounds: int) -> int:
        return math.ceil(self._train.steps * rounds / self.search.rounds)

    @cached_property
    def _train(self) -> Train:
        return self.spec.point(self.name, self.tasks[0], {}).settings.train

    @cached_property
    def starts(self) -> list[Overrides]:
        """A member needs a number for each range, which a script may keep to itself."""
        found = super().starts
        return [
            one for one in found if all(isinstance(one.get(key), int | float) for key in self.search.ranges)
        ]

    def _identity(self, sampler: str, defaults: Sequence[str]) -> str:
        return digest([super()._identity(sampler, defaults), self.search.budget])

    def _next_round(self) -> list[dict[str, Any]]:
        """Each member stays in its place. A failed one is always replaced."""
        if not self.board.points:
            return [{"settings": each, "parent": None} for each in self._propose(self.search.points)]
        members, ranked = self.board.points[-len(self._batches[0]) :], self.board.ranked()
        count = max(1, math.floor(self.search.replace * len(members)))
        staying = {point.number for point in ranked[: max(1, len(members) - count)]}
        found = []
        for number, point in enumerate(members, len(self.board.points)):
            if point.number in staying:
                found.append({"settings": point.settings, "parent": point.number})
            else:
                rng = stream(self.search.sampler_seed, "copy", number)
                copied = ranked[rng.integers(len(ranked[:count]))]
                settings = self._proposer.perturbed(copied.settings, number)
                found.append({"settings": settings, "parent": copied.number})
        return found

    def _tuning_arm(self, point: Point, task: str | None, rung: Rung) -> Arm:
        """Before the end, a member is scored on its latest round: the last ten evaluations may span many."""
        arm, index = super()._tuning_arm(point, task, rung), len(point.lineage)
        place = {"round": str(index), "member": str(point.number % len(self._batches[0]))}
        arm = replace(
            arm, labels=arm.labels | place | ({"parent": point.parent.name} if point.parent else {})
        )
        by_curve = isinstance(arm.evaluation, ScoredEvaluation) and not arm.evaluation.score
        if by_curve and trainer_of(arm.settings).evaluates_in_training and index < self.search.rounds:
            return replace(
                arm, evaluation=arm.evaluation.model_copy(update={"score": Score(share=1 / index)})
            )
        return arm
