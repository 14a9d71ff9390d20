"""True bonuses in rare states, which a regulator may mistake for corruption."""

from collections.abc import Sequence

import numpy as np

from trustlab.tasks.gym.corruptions import Regions
from trustlab.tasks.gym.settings import GymSettings


class Bonuses:
    """The `rare_bonus` of each run of a pack."""

    def __init__(self, tasks: Sequence[GymSettings]) -> None:
        bonuses = [task.rare_bonus for task in tasks]
        self.any = any(bonuses)
        self._regions = Regions(bonuses)
        self._rewards = np.array([[bonus.reward if bonus else 0.0] for bonus in bonuses])
        self._others = np.array([[not (bonus and bonus.alone)] for bonus in bonuses])

    def add(self, rewards: np.ndarray, successors: np.ndarray) -> np.ndarray:
        """Rewards are `[runs, copies]`, and successors `[runs, copies, features]`."""
        if not self.any:
            return rewards
        return rewards * self._others + self._rewards * self._regions.contain(successors)
