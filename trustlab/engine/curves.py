"""A pack's learning curves, each point an average over the updates since the point before."""

import math
from collections import defaultdict

import numpy as np

from trustlab.plugin import Curves, State

_MAIN_CURVES = ("train_reward", "train_return", "entropy", "trust")
_MAIN_POINTS, _OTHER_POINTS = 50, 16


class CurveRecorder:
    def __init__(self, runs: int, updates: int) -> None:
        self._updates = updates
        self._points: list[Curves] = [{} for _ in range(runs)]
        self._open: dict[str, tuple[np.ndarray, np.ndarray]] = defaultdict(
            lambda: (np.zeros(runs), np.zeros(runs))
        )
        """For each curve, the sums and counts, `[runs]`, of the point that is being averaged."""
        self.tally: dict[str, tuple[float, float]] | None = None
        """Once it is set, the first run's sums and counts since then."""

    def add(self, name: str, totals: np.ndarray, counts: np.ndarray | int = 1) -> None:
        """Adds to every run's next point."""
        sums, seen = self._open[name]
        sums += totals
        seen += counts
        if self.tally is not None:
            self._count(name, np.ravel(totals)[0], np.ravel(counts)[0])

    def add_to_run(self, run: int, name: str, total: float, count: float = 1) -> None:
        sums, seen = self._open[name]
        sums[run] += total
        seen[run] += count
        if run == 0:
            self._count(name, total, count)

    def _count(self, name: str, total: float, count: float) -> None:
        if self.tally is not None:
            before = self.tally.get(name, (0.0, 0.0))
            self.tally[name] = before[0] + float(total), before[1] + float(count)

    def mark(self, run: int, name: str, step: int, value: float) -> None:
        """Makes a point as it is."""
        if math.isfinite(value):
            self._points[run].setdefault(name, []).append((step, float(value)))

    def close_update(self, update: int, step: int) -> None:
        """Makes the points that are due after the `update`-th update, counted from 1."""
        for name, (sums, seen) in self._open.items():
            points = _MAIN_POINTS if name in _MAIN_CURVES else _OTHER_POINTS
            if update * points // self._updates > (update - 1) * points // self._updates:
                for run in np.flatnonzero(seen).tolist():
                    self.mark(run, name, step, sums[run] / seen[run])
                sums[:] = seen[:] = 0

    def curves(self, run: int) -> Curves:
        return {name: list(points) for name, points in sorted(self._points[run].items())}

    def get_state(self, run: int) -> State:
        """The half-filled averages."""
        return {
            name: np.array([sums[run], seen[run]])
            for name, (sums, seen) in sorted(self._open.items())
            if seen[run]
        }

    def set_state(self, run: int, state: State, curves: Curves) -> None:
        self._points[run] = {
            name: [(step, value) for step, value in points] for name, points in curves.items()
        }
        for name, (total, count) in state.items():
            sums, seen = self._open[name]
            sums[run], seen[run] = total, count


def finished_episodes(
    rewards: np.ndarray, ended: np.ndarray, so_far: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For a rollout `[runs, steps, copies]`: the summed return and the number of episodes that ended in it,
    each `[runs]`, and the new `so_far`, which is the return of each episode under way, `[runs, copies]`.
    """
    if not np.count_nonzero(ended):
        return np.zeros(len(so_far)), np.zeros(len(so_far)), so_far + rewards.cumsum(1)[:, -1]
    completed = np.logical_or.accumulate(ended[:, ::-1], axis=1)[:, ::-1]
    earlier = np.where(completed[:, 0], so_far, 0)
    # A cumulative sum adds in one order whatever the pack's size.
    closed = np.where(completed, rewards, 0).cumsum(1)[:, -1]
    left_open = np.where(completed, 0, rewards).cumsum(1)[:, -1]
    return (earlier + closed).sum(1), ended.sum((1, 2)), so_far - earlier + left_open
