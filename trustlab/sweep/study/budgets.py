"""What a smaller tuning budget would have found, after Dodge et al., "Show Your Work"."""

from typing import Any

import numpy as np

from trustlab.stats.intervals import LEVEL
from trustlab.sweep.study.points import Leaderboard

MOST_BUDGETS = 100


def expected_best(board: Leaderboard) -> list[dict[str, Any]]:
    """For each objective and budget n: the mean and the 95% range of the best of n points drawn at random.

    A point counts with its latest score, and a failed one with the worst of the others.
    """
    count = len(board.points)
    budgets = np.unique(np.geomspace(1, count, MOST_BUDGETS).round().astype(int))
    at_most = (np.arange(count + 1) / count) ** budgets[:, None]
    found = []
    for index, goal in enumerate(board.goals):
        scores = [point.scores[-1][index] for point in board.points if point.state != "failed"]
        scores.sort(reverse=not goal.higher_is_better)
        rising = np.array([scores[0] if scores else np.nan] * (count - len(scores)) + scores)
        ends = [rising[(at_most[:, 1:] < share).sum(1)] for share in ((1 - LEVEL) / 2, (1 + LEVEL) / 2)]
        low, high = np.sort(ends, axis=0)
        found.append({"budgets": budgets, "mean": np.diff(at_most) @ rising, "low": low, "high": high})
    return found
