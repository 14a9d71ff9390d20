"""Scores pooled over tasks, after Agarwal et al., "Deep RL at the Edge of the Statistical Precipice"."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from trustlab.stats.differences import Tasks
from trustlab.stats.intervals import LEVEL, Estimate, FloatArray, Student, iqm, mean, weighted_sum, winsorised
from trustlab.streams import stream

RESAMPLES = 2000


class Pooled(NamedTuple):
    """An arm's IQM over all tasks, its bootstrap replicates, and the winsorised scores of each task."""

    value: FloatArray
    replicates: FloatArray
    influence: Tasks

    def student(self) -> Student:
        """A t interval on the bootstrap's standard error: its percentiles are too narrow at few seeds."""
        sizes = [scores.shape[-1] for scores in self.influence]
        total = weighted_sum([mean(scores) for scores in self.influence], sizes)
        # Resampling n scores understates their variance by (n - 1) / n.
        widen = np.sqrt(min(sizes) / (min(sizes) - 1)) if min(sizes) > 1 else np.nan
        return Student(self.value, self.replicates.std(-1, ddof=1) * widen, total.df, sum(sizes))


def pool(tasks: Tasks, resamples: int = RESAMPLES) -> Pooled:
    """Resamples seeds within each task. Arms with the same seeds get the same draws, and so stay paired."""
    scores = np.concatenate(tasks, -1)
    sizes = [task.shape[-1] for task in tasks]
    starts = np.cumsum([0, *sizes[:-1]])
    random = stream(0, "bootstrap")
    replicates = []
    at_once = max(1, 2_000_000 // scores.size)
    for done in range(0, resamples, at_once):
        shape = min(at_once, resamples - done), sum(sizes)
        draws = np.repeat(starts, sizes) + (random.random(shape) * np.repeat(sizes, sizes)).astype(int)
        replicates.append(iqm(scores[..., draws]))
    return Pooled(iqm(scores), np.concatenate(replicates, -1), np.split(winsorised(scores), starts[1:], -1))


def pooled_difference(a: Pooled, b: Pooled, same_seeds: bool) -> Student:
    """The difference of two pooled IQMs."""
    if not same_seeds:
        return weighted_sum([a.student(), b.student()], [1, -1])
    influence = [ours - theirs for ours, theirs in zip(a.influence, b.influence, strict=True)]
    return Pooled(a.value - b.value, a.replicates - b.replicates, influence).student()


def profile(tasks: Tasks, thresholds: FloatArray) -> Estimate:
    """The share of runs above each threshold, averaged over tasks, `[..., thresholds]`.

    Its band is Wilson's, at each threshold alone: a bootstrap's has no width where a task's few seeds agree.
    """
    share = np.mean([(scores[..., None] > thresholds).mean(-2) for scores in tasks], axis=0)
    n = len(tasks) ** 2 / sum(1 / scores.shape[-1] for scores in tasks)
    pull = ndtri((1 + LEVEL) / 2) ** 2 / n
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)
    return Estimate(share, low, high, sum(scores.shape[-1] for scores in tasks))
