"""What every agent that acts does alike with its task, so that their results can be compared."""

import math
from collections.abc import Sequence
from statistics import fmean

from trustlab.envs.batch import BatchedEnv
from trustlab.spec.ppo import ADVISOR_TASK
from trustlab.spec.run import Run
from trustlab.state import Curves

LAST_EVALUATIONS = 10


def is_advisor(run: Run) -> bool:
    return run.settings.env.id == ADVISOR_TASK


def training_env(runs: Sequence[Run], copies: int) -> BatchedEnv:
    if is_advisor(runs[0]):
        from trustlab.envs.advisor.batched import AdvisorBatch

        return AdvisorBatch(runs, copies)
    from trustlab.envs.gym.batched import make_batch

    return make_batch(runs, copies)


def evaluation_due(before: int, after: int, every: int, end: int) -> bool:
    """Whether going from `before` to `after` steps passes a multiple of `every`, or ends training."""
    return after // every > before // every or after >= end


def final_returns(curves: Curves) -> dict[str, float]:
    """The mean and the minimum of the last evaluations, or NaN before the first."""
    returns = [value for _, value in curves.get("return", [])[-LAST_EVALUATIONS:]] or [math.nan]
    return {"return": fmean(returns), "worst_return": min(returns)}
