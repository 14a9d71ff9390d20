"""The advisor's hidden reliability: how it is drawn, and how it moves within an episode."""

from collections.abc import Sequence

import numpy as np

from trustlab.papers.advisor.settings import Stage


def drawn(levels: Sequence[float], continuous: bool, luck: np.ndarray) -> np.ndarray:
    """Turns uniform numbers into reliabilities: one of the sorted `levels`, or anywhere between them."""
    if continuous:
        return levels[0] + luck * (levels[-1] - levels[0])
    return np.array(levels)[(luck * len(levels)).astype(np.intp)]


def by_curriculum(
    stages: Sequence[Stage], progress: np.ndarray, continuous: bool, luck: np.ndarray
) -> np.ndarray:
    """Reliabilities like `luck [..., episodes]`, each from the stage that `progress [episodes]` is in."""
    current = np.searchsorted([stage.start for stage in stages], progress, side="right") - 1
    reliability = np.empty_like(luck)
    for index in range(current.min(), current.max() + 1):
        within = current == index
        reliability[..., within] = drawn(stages[index].reliabilities, continuous, luck[..., within])
    return reliability


def moving(fresh: np.ndarray, drift: float, switch: float, rng: np.random.Generator) -> np.ndarray:
    """`[steps, episodes]`: starts at `fresh[0]`, then walks within 0 to 1, or switches to `fresh[step]`."""
    switched = rng.random(fresh.shape) < switch
    strides = drift * rng.standard_normal(fresh.shape)
    path = fresh.copy()
    for step in range(1, len(path)):
        path[step] = np.where(switched[step], fresh[step], np.clip(path[step - 1] + strides[step], 0, 1))
    return path
