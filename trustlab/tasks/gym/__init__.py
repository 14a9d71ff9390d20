"""Any Gymnasium environment, stepped for all the runs of a pack at once."""

from collections.abc import Sequence
from typing import cast

from trustlab.plugin import (
    BatchedEnv,
    EnvSettings,
    Evaluation,
    Evaluator,
    Metrics,
    Phase,
    Plugin,
    Policy,
    Run,
    RunSettings,
    Task,
)
from trustlab.tasks.gym.settings import GymEvaluation, GymSettings


class GymTask(Task):
    settings = GymSettings

    def batch(self, runs: Sequence[Run], copies: int) -> BatchedEnv:
        from trustlab.tasks.gym.batched import make_batch

        return make_batch(runs, copies)

    def check(self, env: EnvSettings, evaluation: Evaluation) -> None:
        from trustlab.tasks.gym.check import check

        own = cast(GymSettings, env)
        for task in (own, *cast(GymEvaluation, evaluation).tasks(own).values()):
            check(task)

    def evaluator(self, runs: Sequence[Run], episodes: int) -> Evaluator:
        from trustlab.tasks.gym import evaluation

        return evaluation.Evaluator(runs, episodes)

    def evaluate(
        self, policy: Policy, run: Run, evaluation: Evaluation, returns: Sequence[float] | None = None
    ) -> Metrics:
        metrics = super().evaluate(policy, run, evaluation, returns)
        if isinstance(evaluation, GymEvaluation) and evaluation.variants:
            from trustlab.tasks.gym.evaluation import evaluate_variants

            metrics |= evaluate_variants(policy, run, evaluation)
        return metrics

    def phases(self, settings: RunSettings) -> list[Phase]:
        corruption = cast(GymSettings, settings.env).corruption
        return [Phase("rewards corrupted", *corruption.span(settings.train.steps))] if corruption else []


plugin = Plugin(tasks=[GymTask()])
