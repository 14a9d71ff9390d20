"""How well distrust picks out corrupted samples, over any number of them."""

import numpy as np

BINS = 4096
LOG_ODDS = 40.0
"""Bins are even in the log odds of trust, up to this either way, since posteriors crowd near 0 and 1."""


def tally(trust: np.ndarray, corrupted: np.ndarray) -> np.ndarray:
    """Counts of clean and of corrupted samples at each level of trust, `[2, BINS]`. Tallies add."""
    with np.errstate(divide="ignore"):
        log_odds = np.clip(np.log(trust) - np.log1p(-trust), -LOG_ODDS, LOG_ODDS)
    level = np.rint((log_odds + LOG_ODDS) * ((BINS - 1) / (2 * LOG_ODDS))).astype(np.int64)
    return np.bincount(level + BINS * corrupted, minlength=2 * BINS).reshape(2, BINS)


def auroc(counts: np.ndarray) -> float | None:
    """The chance that a corrupted sample is trusted less than a clean one. None unless both occurred."""
    clean, corrupted = counts.astype(np.float64)
    if not clean.any() or not corrupted.any():
        return None
    below = np.cumsum(corrupted) - corrupted / 2
    return float((clean * below).sum() / (clean.sum() * corrupted.sum()))
