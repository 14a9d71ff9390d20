"""The clean, deterministic evaluations that runs get during training."""

import numpy as np

from trustlab.plugin import evaluation_due, task_of
from trustlab.trainers.ppo.config import PackConfig
from trustlab.trainers.ppo.runner import PackEnvRunner


class Evaluations:
    def __init__(self, config: PackConfig, runner: PackEnvRunner) -> None:
        self._agent, self._runner = config.shared, runner
        self._end = config.updates * self._agent.batch
        task = task_of(config.runs[0].settings)
        self._evaluator = (
            task.evaluator(config.runs, self._agent.eval_episodes) if task.evaluated_in_training else None
        )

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
