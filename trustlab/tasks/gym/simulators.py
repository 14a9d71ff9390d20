"""Which kind of copies serves a task: the quickest that gives Gymnasium's results."""

from trustlab.tasks.gym.direct import DirectCopies
from trustlab.tasks.gym.push import PushCopies
from trustlab.tasks.gym.replayed import ReplayedCopies
from trustlab.tasks.gym.settings import GymSettings


def simulator_for(task: GymSettings) -> type[DirectCopies | PushCopies | ReplayedCopies]:
    if DirectCopies.applies(task):
        return DirectCopies
    return PushCopies if PushCopies.applies(task) else ReplayedCopies
