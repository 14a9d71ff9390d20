"""Learning curves, averaged over seeds."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import numpy as np

from trustlab.plugin import task_of, trainer_of
from trustlab.plugin.figures import BANDS, MOST_COLOURED, MOST_PANELS, Chart, Lines, Mark, Series
from trustlab.plugin.run import Arm, Run
from trustlab.plugin.score import matches
from trustlab.report import summary
from trustlab.report import summary as naming
from trustlab.spec.sections import Report
from trustlab.stats.intervals import FloatArray, mean_interval
from trustlab.store.results.descriptions import describe_score, rule_in_training
from trustlab.store.sweep import Sweep
from trustlab.wording import spoken

MOST_POINTS = 400
MOST_LINES = 100
MOST_CURVES = 6


class StoredCurves:
    """A sweep's stored curves, and what its spec asks to be drawn of them."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.asked = Report.of(sweep.manifest.spec)
        runs = {run.id: run for arm in sweep.arms for run in arm.runs}
        # On S3 nearly all the time goes on waiting for answers.
        with ThreadPoolExecutor(1 if sweep.folder.local else 16) as pool:
            read = dict(zip(runs, pool.map(self._read, runs.values()), strict=True))
        self._of: dict[str, dict[str, dict[int, FloatArray]]] = {arm.name: {} for arm in sweep.arms}
        for arm in sweep.arms:
            for run in arm.runs:
                for name, points in read[run.id].items():
                    self._of[arm.name].setdefault(name, {})[run.seed] = points

    def _read(self, run: Run) -> dict[str, FloatArray]:
        stored = self.sweep.runs.curves(run.id) if self.sweep.record(run) else {}
        if len(found := matches(metric := self.sweep.manifest.metric, stored)) == 1:
            stored[metric] = stored.pop(found[0])  # It may have been named since the run was trained.
        return {name: np.array(points, dtype=np.float64) for name, points in stored.items() if points}

    def of(self, arm: Arm) -> dict[str, dict[int, FloatArray]]:
        """For each curve and seed, `[points, 2]` of steps and values."""
        return self._of[arm.name]

    def series(
        self, arm: Arm, curve: str, name: str | None = None, faint: bool = False, window: int = 1
    ) -> Series:
        """On the steps of the seed that got furthest. Others are interpolated, and never extended."""
        runs = [smoothed(points, window) for points in self.of(arm)[curve].values()]
        x = max(runs, key=lambda points: (points[-1, 0], len(points)))[:, 0]
        x = x[:: -math.ceil(len(x) / MOST_POINTS)][::-1]
        values = [np.interp(x, points[:, 0], points[:, 1], left=np.nan, right=np.nan) for points in runs]
        return Series(
            name or naming.display_name(arm), x, mean_interval(values, axis=0), "faint" if faint else "band"
        )

    def panel(
        self, arms: Sequence[Arm], curve: str, title: str = "", best: Sequence[str] = (), window: int = 1
    ) -> Lines:
        """The first few of `best` are in colour: by default, the best of `arms`."""
        best = best or [naming.display_name(arm) for arm in summary.ranked(self.sweep, filter(self.of, arms))]
        coloured, drawn = best[:MOST_COLOURED], set(best[:MOST_LINES])
        having = [arm for arm in arms if curve in self.of(arm) and naming.display_name(arm) in drawn]
        lines = [
            self.series(arm, curve, None, naming.display_name(arm) not in coloured, window) for arm in having
        ]
        marks = phases(having) + (
            self._scored_from(having) if curve == "return" == self.sweep.manifest.metric else []
        )
        return Lines(title, "steps", _declared(having).get(curve, spoken(curve)), lines, marks)

    def _scored_from(self, arms: Sequence[Arm]) -> list[Mark]:
        """Where the evaluations that a return averages begin, if that is the same for all finished runs."""
        starts = set()
        for arm in arms:
            rule, runs = rule_in_training(arm), self.of(arm).get("return", {})
            if not rule or rule.max or rule.min or rule.last == 1:
                return []
            for points in (runs[r.seed] for r in arm.runs if r.seed in runs and self.sweep.metrics(arm, r)):
                starts.add(points[-len(rule.values({"return": points}, "return")), 0])
        return [Mark("the score averages from here on", starts.pop())] if len(starts) == 1 else []


def smoothed(points: FloatArray, window: int) -> FloatArray:
    """Each value of `[points, 2]` as the mean of the last `window`. One that isn't finite stays, apart."""
    if window == 1:
        return points
    values, ones = points[:, 1], np.ones(min(window, len(points)))
    finite = np.isfinite(values)
    sums, counts = (np.convolve(each, ones)[: len(points)] for each in (np.where(finite, values, 0), finite))
    return np.column_stack([points[:, 0], np.where(finite, sums / np.maximum(counts, 1), values)])


def phases(arms: Sequence[Arm]) -> list[Mark]:
    """The places on which all arms agree, and the stretches on which those that have any do."""
    each = [[Mark(*phase) for phase in task_of(arm.settings).phases(arm.settings)] for arm in arms]
    places = {tuple(mark for mark in marks if mark.stop is None) for marks in each}
    stretches = {tuple(mark for mark in marks if mark.stop is not None) for marks in each} - {()}
    return [mark for found in (places, stretches) if len(found) == 1 for mark in found.pop()]


def chart(
    curves: StoredCurves, arms: Sequence[Arm], pooled_order: Sequence[str], place: int = 0
) -> Chart | None:
    """The main curves of one task. Of several, one curve on each: that at `place` in `report.panels`."""
    names, tasks, window = main_curves(curves, arms), naming.by_task(arms), curves.asked.smooth
    title, caption = "Learning curves", BANDS + smoothing(window)
    if place and not (len(tasks) > 1 and curves.asked.panels and place < len(names)):
        return None
    if len(tasks) > 1 and names:
        best, names = list(dict.fromkeys([*pooled_order, *map(naming.display_name, arms)])), [names[place]]
        shown = list(tasks.items())[:MOST_PANELS]
        panels = [curves.panel(group, names[0], task, best, window) for task, group in shown]
        title += f" of {spoken(names[0])}"
        caption += f" The first {MOST_PANELS} of {len(tasks):,} tasks." * (len(tasks) > MOST_PANELS)
    else:
        panels = [curves.panel(arms, name, window=window) for name in names]
    if not (panels := [panel for panel in panels if panel.series]):
        return None
    caption += selection(panels)
    caption += f" {describe_score(curves.sweep, arms)}".rstrip() * (curves.sweep.manifest.metric in names)
    name = f"curves-{place + 1}" if place else "curves"
    return Chart(name, title, caption, panels, columns=2 if len(panels) % 3 else 3)


def smoothing(window: int) -> str:
    """A sentence for a caption, if curves are smoothed."""
    return f" Each seed's curve is a running mean of its last {window:,} points." * (window > 1)


def selection(panels: Sequence[Lines]) -> str:
    """A sentence for a caption, if not all arms are in colour."""
    if not any(series.look == "faint" for panel in panels for series in panel.series):
        return ""
    cut = any(len(panel.series) == MOST_LINES for panel in panels)
    rest = f"the rest of the best {MOST_LINES}" if cut else "the others"
    return f" The best {MOST_COLOURED} arms are in colour, and {rest} grey."


def main_curves(curves: StoredCurves, arms: Sequence[Arm]) -> list[str]:
    """Those of `report.panels`; or else the metric, `eval.info`, and what each trainer names or logs."""
    found = dict.fromkeys(name for arm in arms for name in curves.of(arm))
    if curves.asked.panels:
        return curves.asked.chosen(found)[:MOST_PANELS]
    asked = [name for arm in arms for name in getattr(arm.evaluation, "info", ())]
    own = [[name for name in _declared([arm]) if name in curves.of(arm)] or [*curves.of(arm)] for arm in arms]
    # The arms take turns, so that the curves of one leave room for another's.
    in_turn = [name for names in zip_longest(*own) for name in names if name]
    wanted = dict.fromkeys([curves.sweep.manifest.metric, *asked, *in_turn])
    return [name for name in wanted if name in found][:MOST_CURVES]


def _declared(arms: Sequence[Arm]) -> dict[str, str]:
    return {
        name: label for arm in arms for name, label in trainer_of(arm.settings).curves(arm.settings).items()
    }
