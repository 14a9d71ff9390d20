"""Which kind of copies serves a task: the quickest that gives Gymnasium's results."""

from trustlab.tasks.gym.classic import ClassicCopies
from trustlab.tasks.gym.direct import TASKS, DirectCopies
from trustlab.tasks.gym.push import PushCopies
from trustlab.tasks.gym.replayed import ReplayedCopies
from trustlab.tasks.gym.settings import GymSettings


def simulator_for(task: GymSettings) -> type[ClassicCopies | DirectCopies | PushCopies | ReplayedCopies]:
    for kind in (ClassicCopies, DirectCopies, PushCopies):
        if not task.action_mask and kind.applies(task):
            return kind
    return ReplayedCopies


def plays_side_by_side(task: GymSettings) -> bool:
    """Whether a run's evaluation episodes go at once, not in turn.

    A policy's last bit can depend on how many rows it is given, so this is part of a stored run's results.
    """
    kind = simulator_for(task)
    return kind is PushCopies or (kind is DirectCopies and TASKS[task.id].planar)
