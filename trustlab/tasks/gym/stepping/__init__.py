"""The ways to step many copies of a task, and the choice of the quickest that gives Gymnasium's results.

Each is a class of the protocol `Copies`. `replayed` calls `env.step` and serves any environment. `vector`
steps a vector environment. `classic`, `direct` and `push` bypass `env.step` for the tasks that they know.
"""

from typing import Any, cast

from trustlab.tasks.gym.environment.factory import vector_factory
from trustlab.tasks.gym.settings import GymSettings
from trustlab.tasks.gym.stepping.classic import ClassicCopies
from trustlab.tasks.gym.stepping.copies import Copies
from trustlab.tasks.gym.stepping.direct import TASKS, DirectCopies
from trustlab.tasks.gym.stepping.push import PushCopies
from trustlab.tasks.gym.stepping.replayed import ReplayedCopies
from trustlab.tasks.gym.stepping.vector import BatchPlan, VectorCopies, plan_for


def simulator_for(task: GymSettings) -> type[Any]:
    if plan := plan_for(task):
        return VectorCopies if isinstance(plan, BatchPlan) else ReplayedCopies
    for kind in (ClassicCopies, DirectCopies, PushCopies):
        if not task.action_mask and kind.applies(task):
            return kind
    return ReplayedCopies


def make_copies(task: GymSettings, runs: int, copies: int, testing: bool = False) -> Copies:
    """Makes `copies` for each of the `runs`. `testing` is set for evaluation."""
    kind = simulator_for(task)
    # For a single copy, an id's plain environment is quicker than its vector one.
    if kind is VectorCopies and (copies > 1 or vector_factory(task)):
        return VectorCopies(cast(BatchPlan, plan_for(task)), runs, copies, testing)
    if kind in (VectorCopies, ReplayedCopies):
        return ReplayedCopies(task, runs * copies, testing=testing)
    return kind(task, runs * copies)


def plays_side_by_side(task: GymSettings) -> bool:
    """Whether a run's evaluation episodes go at once, not in turn.

    A policy's last bit can depend on how many rows it is given, so this is part of a stored run's results.
    """
    kind = simulator_for(task)
    return kind is PushCopies or (kind is DirectCopies and TASKS[task.id].planar)
