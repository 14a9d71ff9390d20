"""A stored sweep as plugins see it. `plugin.view.View` says what each method does."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from trustlab.plugin import Run, Snapshot
from trustlab.plugin.figures import Lines, Series
from trustlab.plugin.run import Arm
from trustlab.report import curves, summary
from trustlab.stats.intervals import Estimate, FloatArray
from trustlab.store.results import studies
from trustlab.store.sweep import Sweep


class SweepView:
    phases = staticmethod(curves.phases)
    selection = staticmethod(curves.selection)

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self.metric = sweep.manifest.metric
        self.arms, self.all_arms = studies.comparable_arms(sweep), sweep.arms

    @cached_property
    def stored_curves(self) -> curves.StoredCurves:
        return curves.StoredCurves(self._sweep)

    def arm(self, name: str | None) -> Arm:
        return self._sweep.arm(name)

    def finished(self, arm: Arm) -> list[int]:
        return [run.seed for run in arm.runs if self._sweep.metrics(arm, run)]

    def scores(self, arm: Arm, metric: str | None = None, condition: str | None = None) -> dict[int, float]:
        return self._sweep.scores(arm, metric, condition)

    def estimate(self, arm: Arm, metric: str | None = None, condition: str | None = None) -> Estimate:
        return summary.estimate(self._sweep, arm, metric, condition)

    def conditions(self, arm: Arm) -> dict[str, list[str]]:
        return summary.conditions(self._sweep, arm)

    def ranked(self, arms: Iterable[Arm]) -> list[Arm]:
        return summary.ranked(self._sweep, arms)

    def few(self, arms: list[Arm], most: int = 12) -> tuple[list[Arm], str]:
        best = {arm.name for arm in self.ranked(arms)[:most]}
        remark = f" These are the best {most} of {len(arms):,} arms." * (len(arms) > most)
        return [arm for arm in arms if arm.name in best], remark

    def left_out(self, arms: Iterable[Arm]) -> str:
        found = [f"{arm.name}: {what}" for arm in arms if (what := summary.missing(self._sweep, arm))]
        return f" Seeds not in n: {'; '.join(found)}." if found else ""

    def curves(self, arm: Arm) -> dict[str, dict[int, FloatArray]]:
        return self.stored_curves.of(arm)

    def series(self, arm: Arm, curve: str, name: str | None = None) -> Series:
        return self.stored_curves.series(arm, curve, name)

    def panel(self, arms: Sequence[Arm], curve: str, title: str = "") -> Lines:
        return self.stored_curves.panel(arms, curve, title)

    def run(self, arm: Arm, seed: int | None = None) -> Run:
        return self._sweep.local_run(arm, seed)

    def trained(self, arm: Arm, seed: int | None = None) -> tuple[Run, Snapshot]:
        return self._sweep.trained(arm, seed)
