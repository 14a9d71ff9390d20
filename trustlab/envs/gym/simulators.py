"""Which kind of copies serves a task: the quickest that gives Gymnasium's results."""

from trustlab.envs.gym.direct import DirectCopies
from trustlab.envs.gym.push import PushCopies
from trustlab.envs.gym.replayed import ReplayedCopies
from trustlab.spec.gym import GymSettings


def simulator_for(task: GymSettings) -> type[DirectCopies | PushCopies | ReplayedCopies]:
    if DirectCopies.applies(task):
        return DirectCopies
    return PushCopies if PushCopies.applies(task) else ReplayedCopies
