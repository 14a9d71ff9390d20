"""A stored sweep as figures see it: its arms' scores, and their curves averaged over seeds."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from trustlab.plugin import Run, Snapshot, task_of, trainer_of
from trustlab.plugin.figures import MOST_COLOURED, Lines, Mark, Series
from trustlab.plugin.run import Arm
from trustlab.plugin.score import matches
from trustlab.report import summary
from trustlab.report.summary import display_name
from trustlab.spec.sections import Report
from trustlab.stats.intervals import Estimate, FloatArray, mean_interval
from trustlab.store.results import studies
from trustlab.store.results.descriptions import rule_in_training
from trustlab.store.sweep import Sweep
from trustlab.wording import spoken

MOST_POINTS = 400
MOST_LINES = 100

Curves = dict[str, dict[int, FloatArray]]
"""For each curve and seed, `[points, 2]` of steps and values."""


class SweepView:
    """The report's own sections read a sweep through this too. `View` says what each method does."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.metric = sweep.manifest.metric
        self.arms, self.all_arms = studies.comparable_arms(sweep), sweep.arms

    @cached_property
    def asked(self) -> Report:
        """What the spec asks to be drawn."""
        return Report.of(self.sweep.manifest.spec)

    def arm(self, name: str | None) -> Arm:
        return self.sweep.arm(name)

    def finished(self, arm: Arm) -> list[int]:
        return [run.seed for run in arm.runs if self.sweep.metrics(arm, run)]

    def scores(self, arm: Arm, metric: str | None = None, condition: str | None = None) -> dict[int, float]:
        return self.sweep.scores(arm, metric, condition)

    def estimate(self, arm: Arm, metric: str | None = None, condition: str | None = None) -> Estimate:
        return summary.estimate(self.sweep, arm, metric, condition)

    def conditions(self, arm: Arm) -> dict[str, list[str]]:
        return summary.conditions(self.sweep, arm)

    def ranked(self, arms: Iterable[Arm]) -> list[Arm]:
        return summary.ranked(self.sweep, arms)

    def few(self, arms: list[Arm], most: int = 12) -> tuple[list[Arm], str]:
        best = {arm.name for arm in self.ranked(arms)[:most]}
        remark = f" These are the best {most} of {len(arms):,} arms." * (len(arms) > most)
        return [arm for arm in arms if arm.name in best], remark

    def left_out(self, arms: Iterable[Arm]) -> str:
        found = [f"{arm.name}: {what}" for arm in arms if (what := summary.missing(self.sweep, arm))]
        return f" Seeds not in n: {'; '.join(found)}." if found else ""

    def run(self, arm: Arm, seed: int | None = None) -> Run:
        return self.sweep.local_run(arm, seed)

    def trained(self, arm: Arm, seed: int | None = None) -> tuple[Run, Snapshot]:
        return self.sweep.trained(arm, seed)

    def curves(self, arm: Arm) -> Curves:
        return self._curves[arm.name]

    @cached_property
    def _curves(self) -> dict[str, Curves]:
        runs = {run.id: run for arm in self.all_arms for run in arm.runs}
        # On S3 nearly all the time goes on waiting for answers.
        with ThreadPoolExecutor(1 if self.sweep.folder.local else 16) as pool:
            read = dict(zip(runs, pool.map(self._read_curves, runs.values()), strict=True))
        found: dict[str, Curves] = {arm.name: {} for arm in self.all_arms}
        for arm in self.all_arms:
            for run in arm.runs:
                for name, points in read[run.id].items():
                    found[arm.name].setdefault(name, {})[run.seed] = points
        return found

    def _read_curves(self, run: Run) -> dict[str, FloatArray]:
        stored = self.sweep.runs.curves(run.id) if self.sweep.record(run) else {}
        if len(found := matches(self.metric, stored)) == 1:
            stored[self.metric] = stored.pop(found[0])  # It may have been named since the run was trained.
        return {name: np.array(points, dtype=np.float64) for name, points in stored.items() if points}

    def series(
        self, arm: Arm, curve: str, name: str | None = None, faint: bool = False, window: int = 1
    ) -> Series:
        """On the steps of the seed that got furthest. Others are interpolated, and never extended."""
        runs = [smoothed(points, window) for points in self.curves(arm)[curve].values()]
        x = max(runs, key=lambda points: (points[-1, 0], len(points)))[:, 0]
        x = x[:: -math.ceil(len(x) / MOST_POINTS)][::-1]
        values = [np.interp(x, points[:, 0], points[:, 1], left=np.nan, right=np.nan) for points in runs]
        look: Any = "faint" if faint else "band"
        return Series(name or display_name(arm), x, mean_interval(values, axis=0), look)

    def panel(
        self, arms: Sequence[Arm], curve: str, title: str = "", best: Sequence[str] = (), window: int = 1
    ) -> Lines:
        """The first few of `best` are in colour: by default, the best of `arms`."""
        best = best or [display_name(arm) for arm in self.ranked(filter(self.curves, arms))]
        coloured, drawn = best[:MOST_COLOURED], set(best[:MOST_LINES])
        having = [arm for arm in arms if curve in self.curves(arm) and display_name(arm) in drawn]
        lines = [self.series(arm, curve, None, display_name(arm) not in coloured, window) for arm in having]
        marks = self.phases(having) + (self._scored_from(having) if curve == "return" == self.metric else [])
        return Lines(title, "steps", declared_curves(having).get(curve, spoken(curve)), lines, marks)

    def _scored_from(self, arms: Sequence[Arm]) -> list[Mark]:
        """Where the evaluations that a return averages begin, if that is the same for all finished runs."""
        starts = set()
        for arm in arms:
            rule, runs = rule_in_training(arm), self.curves(arm).get("return", {})
            if not rule or rule.max or rule.min or rule.last == 1:
                return []
            for points in (runs[r.seed] for r in arm.runs if r.seed in runs and self.sweep.metrics(arm, r)):
                starts.add(points[-len(rule.values({"return": points}, "return")), 0])
        return [Mark("the score averages from here on", starts.pop())] if len(starts) == 1 else []

    def phases(self, arms: Sequence[Arm]) -> list[Mark]:
        """The places on which all arms agree, and the stretches on which those that have any do."""
        each = [[Mark(*phase) for phase in task_of(arm.settings).phases(arm.settings)] for arm in arms]
        places = {tuple(mark for mark in marks if mark.stop is None) for marks in each}
        stretches = {tuple(mark for mark in marks if mark.stop is not None) for marks in each} - {()}
        return [mark for found in (places, stretches) if len(found) == 1 for mark in found.pop()]

    def selection(self, panels: Sequence[Lines]) -> str:
        if not any(series.look == "faint" for panel in panels for series in panel.series):
            return ""
        cut = any(len(panel.series) == MOST_LINES for panel in panels)
        rest = f"the rest of the best {MOST_LINES}" if cut else "the others"
        return f" The best {MOST_COLOURED} arms are in colour, and {rest} grey."


def smoothed(points: FloatArray, window: int) -> FloatArray:
    """Each value of `[points, 2]` as the mean of the last `window`. One that isn't finite stays, apart."""
    if window == 1:
        return points
    values, ones = points[:, 1], np.ones(min(window, len(points)))
    finite = np.isfinite(values)
    sums, counts = (np.convolve(each, ones)[: len(points)] for each in (np.where(finite, values, 0), finite))
    return np.column_stack([points[:, 0], np.where(finite, sums / np.maximum(counts, 1), values)])


def declared_curves(arms: Sequence[Arm]) -> dict[str, str]:
    """Those that the arms' trainers name, with their labels."""
    return {
        name: label for arm in arms for name, label in trainer_of(arm.settings).curves(arm.settings).items()
    }
