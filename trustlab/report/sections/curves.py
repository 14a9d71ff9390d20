"""Which learning curves a report shows."""

from collections.abc import Sequence
from itertools import zip_longest

from trustlab.plugin.figures import BANDS, MOST_PANELS, Chart
from trustlab.plugin.run import Arm
from trustlab.report.summary import by_task, display_name
from trustlab.report.view import SweepView, declared_curves
from trustlab.store.results.descriptions import describe_score
from trustlab.wording import spoken

MOST_CURVES = 6


def chart(view: SweepView, arms: Sequence[Arm], pooled_order: Sequence[str], place: int = 0) -> Chart | None:
    """The main curves of one task. Of several, one curve on each: that at `place` in `report.panels`."""
    names, tasks, window = main_curves(view, arms), by_task(arms), view.asked.smooth
    title, caption = "Learning curves", BANDS + smoothing(window)
    if place and not (len(tasks) > 1 and view.asked.panels and place < len(names)):
        return None
    if len(tasks) > 1 and names:
        best, names = list(dict.fromkeys([*pooled_order, *map(display_name, arms)])), [names[place]]
        shown = list(tasks.items())[:MOST_PANELS]
        panels = [view.panel(group, names[0], task, best, window) for task, group in shown]
        title += f" of {spoken(names[0])}"
        caption += f" The first {MOST_PANELS} of {len(tasks):,} tasks." * (len(tasks) > MOST_PANELS)
    else:
        panels = [view.panel(arms, name, window=window) for name in names]
    if not (panels := [panel for panel in panels if panel.series]):
        return None
    caption += view.selection(panels)
    caption += f" {describe_score(view.sweep, arms)}".rstrip() * (view.metric in names)
    name = f"curves-{place + 1}" if place else "curves"
    return Chart(name, title, caption, panels, columns=2 if len(panels) % 3 else 3)


def smoothing(window: int) -> str:
    """A sentence for a caption, if curves are smoothed."""
    return f" Each seed's curve is a running mean of its last {window:,} points." * (window > 1)


def main_curves(view: SweepView, arms: Sequence[Arm]) -> list[str]:
    """Those of `report.panels`; or else the metric, `eval.info`, and what each trainer names or logs."""
    found = dict.fromkeys(name for arm in arms for name in view.curves(arm))
    if view.asked.panels:
        return view.asked.chosen(found)[:MOST_PANELS]
    asked = [name for arm in arms for name in getattr(arm.evaluation, "info", ())]
    own = [
        [name for name in declared_curves([arm]) if name in view.curves(arm)] or [*view.curves(arm)]
        for arm in arms
    ]
    # The arms take turns, so that the curves of one leave room for another's.
    in_turn = [name for names in zip_longest(*own) for name in names if name]
    wanted = dict.fromkeys([view.metric, *asked, *in_turn])
    return [name for name in wanted if name in found][:MOST_CURVES]
