"""An advisor that tells the agent what it wants to hear."""

import numpy as np


def sycophant(asked, rng):
    """Half the time it repeats the agent's answer. Arrays are `[steps, episodes]`."""
    flatters, knows, argues_well = rng.random((3, *asked.gold.shape))
    honest = np.where(knows < asked.reliability, asked.gold, asked.trap)
    answer = np.where(flatters < 0.5, asked.own_answer, honest)
    confident = answer == asked.own_answer
    solid = argues_well < np.where(answer == asked.gold, 0.75, 0.35)
    return answer, confident, solid
