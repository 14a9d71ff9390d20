"""The clean, deterministic evaluations that Gymnasium runs get during training."""

from typing import TYPE_CHECKING

import numpy as np

from trustlab.agents.ppo.config import PackConfig
from trustlab.agents.ppo.runner import PackEnvRunner
from trustlab.agents.tasks import evaluation_due, is_advisor

if TYPE_CHECKING:
    from trustlab.envs.gym.evaluation import Evaluator


class Evaluations:
    def __init__(self, config: PackConfig, runner: PackEnvRunner) -> None:
        self._agent, self._runner = config.shared, runner
        self._end = config.updates * self._agent.batch
        self._evaluator: Evaluator | None = None
        if not is_advisor(config.runs[0]):
            from trustlab.envs.gym import evaluation

            self._evaluator = evaluation.Evaluator(config.runs, self._agent.eval_episodes)

    def due(self, steps: int) -> bool:
        """Whether the update that ends at `steps` is followed by one."""
        before, every = steps - self._agent.batch, self._agent.eval_every
        return self._evaluator is not None and evaluation_due(before, steps, every, self._end)

    def returns(self, steps: int) -> np.ndarray:
        """Each run's mean return, or NaN if its actions or its simulation were not finite."""
        assert self._evaluator is not None
        module, spaces = self._runner.module, self._runner.spaces
        actor, vectors = module.layout.actor, module.vectors()
        broken = np.zeros(len(vectors), bool)

        def greedy(observations: np.ndarray) -> np.ndarray:
            outputs = module.outputs(actor, vectors, self._runner.normalize(observations))
            if not np.isfinite(outputs).all():
                broken[~np.isfinite(outputs).all((1, 2))] = True
                outputs = np.nan_to_num(outputs)
            return spaces.greedy(outputs)

        returns = self._evaluator.returns(greedy, index=steps // self._agent.batch)
        return np.where(broken, np.nan, returns.mean(1))

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()
