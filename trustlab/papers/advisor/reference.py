"""The reference policies as a trainer. None has anything to train."""

from collections.abc import Sequence
from typing import cast

from trustlab.papers.advisor.settings import AdvisorEvaluation, ReferenceSettings
from trustlab.plugin import Engine, Evaluation, Metrics, Run, Snapshot, Trainer, Training


class Idle(Training):
    """Is wherever it is asked to be."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def advance(self, until: int) -> None:
        self.steps = max(self.steps, until)

    def snapshot(self, index: int) -> Snapshot:
        return Snapshot(self.steps, {})


class Reference(Trainer):
    settings = ReferenceSettings
    baseline_for = "ppo"

    def start(self, runs: Sequence[Run], snapshots: Sequence[Snapshot] | None, engine: Engine) -> Idle:
        return Idle(snapshots[0].steps if snapshots else 0)

    def evaluate(self, run: Run, snapshot: Snapshot, evaluation: Evaluation) -> Metrics:
        from trustlab.papers.advisor.task.evaluation import score
        from trustlab.papers.advisor.task.rules import decider

        evaluation = cast(AdvisorEvaluation, evaluation)
        return score(decider(run, evaluation), run, evaluation)
