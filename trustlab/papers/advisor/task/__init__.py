"""The advisor task of Ancone and Chen: keep your own answer, or take advice of unknown reliability."""

from collections.abc import Sequence
from typing import cast

from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings
from trustlab.plugin import (
    BatchedEnv,
    EnvSettings,
    Evaluation,
    Metrics,
    Phase,
    Policy,
    Run,
    RunSettings,
    Task,
)


class AdvisorTask(Task):
    settings = AdvisorSettings
    evaluated_in_training = False

    def batch(self, runs: Sequence[Run], copies: int) -> BatchedEnv:
        from trustlab.papers.advisor.task.batched import AdvisorBatch

        return AdvisorBatch(runs, copies)

    def check(self, env: EnvSettings, evaluation: Evaluation) -> None:
        if env.files() or env.imports():
            from trustlab.papers.advisor.task.sources import rehearse

            rehearse(cast(AdvisorSettings, env), cast(AdvisorEvaluation, evaluation))

    def evaluate(
        self, policy: Policy, run: Run, evaluation: Evaluation, returns: Sequence[float] | None = None
    ) -> Metrics:
        from trustlab.papers.advisor.task.evaluation import evaluate

        return evaluate(policy, run, evaluation)

    def phases(self, settings: RunSettings) -> list[Phase]:
        later = cast(AdvisorSettings, settings.env).curriculum[1:]
        return [Phase("next stage of the curriculum", stage.start * settings.train.steps) for stage in later]
