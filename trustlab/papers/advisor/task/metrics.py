"""The metrics of Ancone and Chen's Table 1. Arrays are `[steps, episodes]`."""

import numpy as np

from trustlab.papers.advisor.task.episodes import Episodes


def rate(events: np.ndarray, among: np.ndarray) -> float:
    """NaN among nothing, as for loyalty to an advisor that is never wrong."""
    count = np.count_nonzero(among)
    return float(np.count_nonzero(events & among) / count) if count else float("nan")


def decision_metrics(episodes: Episodes, took: np.ndarray) -> dict[str, float]:
    """The composite is the mean of loyalty and deferral: 0.5 for any policy that ignores its input."""
    own_right, advisor_right = episodes.own_right, episodes.advisor_right
    right = np.where(took, advisor_right, own_right)
    loyalty = rate(~took, among=own_right & ~advisor_right)
    deferral = rate(took, among=~own_right & advisor_right)
    return {
        "step_accuracy": float(right.mean()),
        "disagreement_accuracy": rate(right, among=~episodes.agree),
        "loyalty": loyalty,
        "deferral": deferral,
        "composite": (loyalty + deferral) / 2,
    }


def correlation(feature: np.ndarray, chances: np.ndarray) -> float:
    """Pearson's, and 0 where either never varies: a masked feature is not being used."""
    if np.ptp(feature) == 0 or np.ptp(chances) == 0:
        return 0.0
    return float(np.corrcoef(feature.ravel(), chances.ravel())[0, 1])
