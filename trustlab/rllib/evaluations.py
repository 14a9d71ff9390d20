"""The clean, deterministic evaluations that runs get during training."""

from collections.abc import Callable

import numpy as np

from trustlab.plugin import Evaluator, evaluation_due, task_of
from trustlab.rllib.config import PackConfig

Greedy = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From raw observations `[runs, n, features]` to finite actions, and to which runs' outputs were not."""


class Evaluations:
    def __init__(self, config: PackConfig, greedy: Greedy, forget: Callable[[], None]) -> None:
        self._every, self._batch, self._greedy = config.shared.eval_every, config.batch, greedy
        self._end, self._forget = config.updates * config.batch, forget
        task = task_of(config.runs[0].settings)
        self._evaluator = (
            task.evaluator(config.runs, config.shared.eval_episodes) if task.evaluated_in_training else None
        )

    def due(self, steps: int) -> bool:
        """Whether the update that ends at `steps` is followed by one."""
        before = steps - self._batch
        return self._evaluator is not None and evaluation_due(before, steps, self._every, self._end)

    def returns(self, steps: int) -> np.ndarray:
        """Each run's mean return, or NaN if its actions or its simulation were not finite."""
        assert self._evaluator is not None
        return play(self._evaluator, self._greedy, self._forget, steps // self._batch).mean(1)

    def info(self) -> dict[str, np.ndarray]:
        """What else the last evaluation measured, each `[runs]`."""
        return getattr(self._evaluator, "info", {})

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()


def play(evaluator: Evaluator, greedy: Greedy, forget: Callable[[], None], index: int) -> np.ndarray:
    """The returns `[runs, episodes]` of evaluation number `index`, NaN for a run that broke."""
    broken: np.ndarray | bool = False

    def policy(observations: np.ndarray) -> np.ndarray:
        nonlocal broken
        actions, now = greedy(observations)
        broken = broken | now
        return actions

    vars(policy)["reset"] = forget
    returns = evaluator.returns(policy, index=index)
    return np.where(np.reshape(broken, (-1, 1)), np.nan, returns)
