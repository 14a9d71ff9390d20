"""A pack's learning curves, each point an average over the updates since the point before."""

import math
from collections.abc import Sequence

import numpy as np

from trustlab.plugin import Curves, State

_MAIN_CURVES = ("train_reward", "train_return", "entropy", "trust")
_MAIN_POINTS, _OTHER_POINTS = 50, 16


class CurveRecorder:
    def __init__(self, runs: int, updates: int) -> None:
        self._updates = updates
        self._points: list[Curves] = [{} for _ in range(runs)]
        self._rows: dict[str, int] = {}
        self._open = np.zeros((2, 0, runs))
        """For each curve's row, the sums and counts, `[runs]`, of the point that is being averaged."""
        self.tally: dict[str, tuple[float, float]] | None = None
        """Once it is set, the first run's sums and counts since then."""

    def _row(self, name: str) -> int:
        if name not in self._rows:
            self._rows[name], self._open = len(self._rows), np.pad(self._open, ((0, 0), (0, 1), (0, 0)))
        return self._rows[name]

    def add(self, names: Sequence[str], sums: np.ndarray) -> None:
        """Adds sums and counts, `[2, names, runs]`, to every run's next points."""
        rows = [*map(self._row, names)]
        together = rows and rows == [*range(rows[0], rows[0] + len(rows))]
        self._open[:, slice(rows[0], rows[-1] + 1) if together else rows] += sums
        if self.tally is not None:
            for name, (total, count) in zip(names, sums[:, :, 0].T, strict=True):
                self._count(name, total, count)

    def add_to_run(self, run: int, name: str, total: float, count: float = 1) -> None:
        row = self._row(name)
        self._open[:, row, run] += total, count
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
        due = [
            update * n // self._updates > (update - 1) * n // self._updates
            for n in (_OTHER_POINTS, _MAIN_POINTS)
        ]
        for name, row in self._rows.items() if any(due) else ():
            if due[name in _MAIN_CURVES]:
                sums, seen = self._open[:, row]
                for run in np.flatnonzero(seen).tolist():
                    self.mark(run, name, step, sums[run] / seen[run])
                self._open[:, row] = 0

    def curves(self, run: int) -> Curves:
        return {name: list(points) for name, points in sorted(self._points[run].items())}

    def get_state(self, run: int) -> State:
        """The half-filled averages."""
        rows = sorted(self._rows.items())
        return {name: self._open[:, row, run].copy() for name, row in rows if self._open[1, row, run]}

    def set_state(self, run: int, state: State, curves: Curves) -> None:
        self._points[run] = {name: [(step, y) for step, y in points] for name, points in curves.items()}
        for name, sums in state.items():
            row = self._row(name)
            self._open[:, row, run] = sums


def finished_episodes(
    rewards: np.ndarray, ended: np.ndarray, so_far: np.ndarray
) -> tuple[np.ndarray | int, np.ndarray | int, np.ndarray]:
    """For a rollout `[runs, steps, copies]`: the summed return and the number of episodes that ended in it,
    each `[runs]`, and the new `so_far`, which is the return of each episode under way, `[runs, copies]`.
    """
    if not np.count_nonzero(ended):
        return 0, 0, so_far + rewards.cumsum(1)[:, -1]
    completed = np.logical_or.accumulate(ended[:, ::-1], axis=1)[:, ::-1]
    earlier = np.where(completed[:, 0], so_far, 0)
    # A cumulative sum adds in one order whatever the pack's size.
    closed = np.where(completed, rewards, 0).cumsum(1)[:, -1]
    left_open = np.where(completed, 0, rewards).cumsum(1)[:, -1]
    return (earlier + closed).sum(1), ended.sum((1, 2)), so_far - earlier + left_open
