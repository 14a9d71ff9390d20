"""A loop's metrics: how well distrust picks out corrupted samples, and what it has suspected and changed."""

from typing import Any

import numpy as np

from trustlab.papers.mtr.trust.parts import Experience
from trustlab.plugin import State

BINS = 4096
LOG_ODDS = 40.0
"""Bins are even in the log odds of trust, up to this either way, since posteriors crowd near 0 and 1."""

KEPT = 0.1
"""A bonus is kept if its reward moved by less than this share of it."""
SURE, NOTICEABLE = 0.99, 0.005
"""Corruption is dated by suspicions above the first, in reviews where they are at least the second share."""
NOTE = "Some rewards look corrupted. The metrics suspect_share, suspect_from and suspect_until say more."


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


def count_changes(
    totals: State, experience: Experience, rewards: np.ndarray, corrupted: np.ndarray, bonus: Any
) -> None:
    """`rewards` are those learnt from, and `bonus` is the task's `rare_bonus` or None.

    A sample of replay counts each time that it is judged.
    """
    moved = np.abs(rewards - experience.rewards)
    _count(totals, "rewards_changed", moved > 0)
    if bonus:
        paid = (experience.raw_successors[:, bonus.feature] > bonus.above) & ~corrupted
        _count(totals, "bonuses_kept", moved[paid] <= KEPT * abs(bonus.reward))


def count_suspects(totals: State, suspicion: np.ndarray, steps: np.ndarray) -> None:
    """Of samples that are judged for the first time, with their environment steps."""
    _count(totals, "suspect_share", suspicion > 0.5)
    if (sure := suspicion > SURE).mean() >= NOTICEABLE:
        totals["dates"] = [totals.get("dates", [int(steps[sure][0])])[0], int(steps[sure][-1])]


def _count(totals: State, name: str, flags: np.ndarray) -> None:
    hits, total = totals.setdefault("shares", {}).get(name, (0, 0))
    totals["shares"][name] = [hits + int(flags.sum()), total + len(flags)]


def metrics(totals: State) -> dict[str, float]:
    shares = {name: hits / total for name, (hits, total) in totals.get("shares", {}).items() if total}
    dates = zip(("suspect_from", "suspect_until"), map(float, totals.get("dates", ())), strict=False)
    return shares | dict(dates)
