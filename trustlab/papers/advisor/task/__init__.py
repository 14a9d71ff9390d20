"""The advisor task of Ancone and Chen: keep your own answer, or take advice of unknown reliability."""

from collections.abc import Sequence
from typing import cast

from trustlab.papers.advisor.settings import AdvisorEvaluation, AdvisorSettings
from trustlab.plugin import (
    AgentSettings,
    BatchedEnv,
    EnvSettings,
    Evaluation,
    Evaluator,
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
            from trustlab.papers.advisor.task.sources import check_sources

            check_sources(cast(AdvisorSettings, env), cast(AdvisorEvaluation, evaluation))

    def evaluator(self, runs: Sequence[Run], episodes: int) -> Evaluator:
        """Nothing is forced, and the advisors are those of the curriculum's last stage."""
        return super().evaluator([Run(_unaided(run.settings), run.seed) for run in runs], episodes)

    def evaluate(
        self, policy: Policy, run: Run, evaluation: Evaluation, returns: Sequence[float] | None = None
    ) -> Metrics:
        from trustlab.papers.advisor.task.evaluation import evaluate

        return evaluate(policy, run, evaluation)

    def phases(self, settings: RunSettings) -> list[Phase]:
        later = cast(AdvisorSettings, settings.env).curriculum[1:]
        return [Phase("next stage of the curriculum", stage.start * settings.train.span) for stage in later]


def _unaided(settings: RunSettings) -> RunSettings:
    env = cast(AdvisorSettings, settings.env)
    last = env.curriculum[-1].model_copy(update={"start": 0.0})
    return RunSettings(
        env=env.model_copy(update={"curriculum": (last,)}),
        agent=AgentSettings(kind=settings.agent.kind),
        train=settings.train,
        sources=settings.sources,
    )
