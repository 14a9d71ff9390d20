"""A group-sequential paired t test: look after each batch of seeds, and keep the error rate."""

from functools import cache

import numpy as np
from scipy.special import stdtr

from trustlab.streams import stream

PATHS = 200_000


@cache
def thresholds(looks: tuple[int, ...], alpha: float) -> tuple[float, ...]:
    """The p-value to get below at each look, where `looks` are the rising numbers of seeds.

    Alpha is spent in proportion to the seeds (Lan and DeMets). The usual tables assume a known variance and
    overspend at few seeds, so the boundaries come from simulated paths of the t statistic itself.
    """
    random = stream(0, "boundaries")
    total, squares = np.zeros(PATHS), np.zeros(PATHS)
    running = np.ones(PATHS, dtype=bool)
    levels = []
    for before, n in zip((0, *looks), looks, strict=False):
        added = n - before
        step = random.standard_normal(PATHS)
        total += step * np.sqrt(added)
        squares += step**2 + 2 * random.standard_gamma((added - 1) / 2, PATHS)
        t = np.abs(total) / np.sqrt(n * (squares - total**2 / n) / (n - 1))
        stopping = round(alpha * n / looks[-1] * PATHS) - np.sum(~running)
        boundary = -np.partition(-t[running], stopping)[stopping]
        running &= t <= boundary
        levels.append(float(2 * stdtr(n - 1, -boundary)))
    # The first look needs no simulation.
    return alpha * looks[0] / looks[-1], *levels[1:]
