"""Any Gymnasium environment as a task.

`batched` gives a pack its training environments and `evaluation` its test episodes. Both step their copies
through `stepping`, and `environment` makes each one.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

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

    def bytes_a_run(self, settings: RunSettings) -> float:
        from trustlab.tasks.gym.stepping.vector import history_bytes

        return history_bytes(cast(GymSettings, settings.env), settings.train.steps)

    def check(self, env: EnvSettings, evaluation: Evaluation) -> None:
        from trustlab.tasks.gym.check import check, check_info

        own = cast(GymSettings, env)
        for task in (own, *cast(GymEvaluation, evaluation).tasks(own).values()):
            check(task)
        check_info(own, cast(GymEvaluation, evaluation).info)

    def evaluator(self, runs: Sequence[Run], episodes: int) -> Evaluator:
        from trustlab.tasks.gym import evaluation

        return evaluation.Evaluator(runs, episodes)

    def evaluate(
        self, policy: Policy, run: Run, evaluation: Evaluation, returns: Sequence[float] | None = None
    ) -> Metrics:
        if not isinstance(evaluation, GymEvaluation):
            return super().evaluate(policy, run, evaluation, returns)
        from trustlab.tasks.gym.evaluation import final_test

        own, metrics = cast(GymSettings, run.settings.env), {}
        for condition, env in ({"clean": own} | evaluation.tasks(own)).items():
            chosen = returns if condition == "clean" else None
            played: Sequence[float] = ()
            info: dict[str, float] = {}
            if chosen is None or evaluation.info:
                changed = Run(run.settings.model_copy(update={"env": env}), run.seed, evaluation=evaluation)
                played, info = final_test(policy, changed, evaluation)
            scores = super().evaluate(policy, run, evaluation, played if chosen is None else chosen)
            metrics[condition] = scores["clean"] | info
        return metrics

    def flatten(self, settings: RunSettings) -> Callable[[Any, Any], np.ndarray]:
        from trustlab.tasks.gym.environment.flattening import flattener

        return flattener(cast(GymSettings, settings.env))

    def film(self, policy: Policy, run: Run, episode: int) -> tuple[Iterator[np.ndarray], float]:
        from trustlab.tasks.gym.video import render_episode

        return render_episode(policy, run, episode)

    def phases(self, settings: RunSettings) -> list[Phase]:
        corruption = cast(GymSettings, settings.env).corruption
        return [Phase("rewards corrupted", *corruption.span(settings.train.span))] if corruption else []


plugin = Plugin(tasks=[GymTask()])
