"""What any sweep's final scores show: every seed, the grid, and the other metrics and conditions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trustlab.plugin.figures import DOTS, MOST_PANELS, Block, Chart, Dots, Heat, Row, Table
from trustlab.plugin.run import Arm, name_for
from trustlab.report import summary
from trustlab.report.view import SweepView
from trustlab.spec.sections import matching_metrics
from trustlab.stats.digits import Digits
from trustlab.store.results import studies
from trustlab.store.results.descriptions import describe_score
from trustlab.store.sweep import Sweep
from trustlab.wording import spoken, suggestion

MOST_ROWS = 60
MOST_COLUMNS = 24


def every_seed(
    sweep: Sweep, arms: Sequence[Arm], metric: str | None = None, name: str = "seeds"
) -> Iterator[Block]:
    if not any(summary.estimate(sweep, arm, metric).n for arm in arms):
        return
    tasks = list(summary.by_task(arms).items())[:MOST_PANELS]
    order = {name: place for place, name in enumerate(dict.fromkeys(map(summary.display_name, arms)))}
    most = MOST_ROWS // math.ceil(len(tasks) / 2)
    panels = []
    for task, group in tasks:
        best = summary.ranked(sweep, group)[:most]
        best = sorted(best, key=lambda arm: order[summary.display_name(arm)]) if len(tasks) > 1 else best
        rows = [
            replace(summary.seeds_row(sweep, arm, metric), label=summary.display_name(arm)) for arm in best
        ]
        panels.append(Dots(task, spoken(metric or sweep.manifest.metric), rows))
    caption = f"{DOTS} {describe_score(sweep, arms, metric)}"
    if (drawn := sum(len(panel.rows) for panel in panels)) < len(arms):
        caption += f" These are the best {drawn:,} of {len(arms):,} arms."
    alike = len({tuple((row.label, row.note) for row in panel.rows) for panel in panels}) == 1
    short = all(len(row.label + row.note) <= 30 for row in panels[0].rows)
    title = f"Every seed's {spoken(metric)}" if metric else "Every seed"
    yield Chart(name, title, caption, panels, columns=2 if alike and short else 1)


def asked_for(view: SweepView) -> Iterator[Block]:
    """The metrics of `report.panels` that have a final value but no curve, as dots."""
    sweep, arms, asked = view.sweep, view.arms, view.asked
    if not asked.panels:
        return
    curves = dict.fromkeys(name for arm in arms for name in view.curves(arm))
    finals = dict.fromkeys(name for arm in arms for names in view.conditions(arm).values() for name in names)
    dotted = [name for name in asked.chosen(finals) if name not in (*curves, sweep.manifest.metric)]
    for place, metric in enumerate(dotted[:MOST_PANELS], 2):
        yield from every_seed(sweep, arms, metric, f"seeds-{place}")
    known = {*curves, *finals}
    for panel in asked.panels if known else ():
        if not matching_metrics(panel, known):
            yield f'report.panels asks for "{panel}", which no run has{suggestion(panel, known)}'
    if len(asked.chosen(curves)) > MOST_PANELS or len(dotted) > MOST_PANELS:
        yield f"report.panels fits more than {MOST_PANELS} metrics, and only the first are drawn."


def grid(sweep: Sweep, arms: Sequence[Arm]) -> Iterator[Block]:
    """Heat maps over the two longest axes."""
    axes: dict[str, dict[str, None]] = {}
    for arm in arms:
        for axis, label in arm.labels.items():
            axes.setdefault(axis, {})[label] = None
    varied = [axis for axis in axes if len(axes[axis]) > 1 and axis != "task"]
    if studies.is_study(sweep) or not any(summary.estimate(sweep, arm).n for arm in arms):
        return
    if any(arm.labels.keys() != axes.keys() for arm in arms):
        return  # An arm has a grid of its own.
    if len(varied) > 1:
        y, x = sorted(varied, key=lambda axis: -len(axes[axis]))[:2]
        tasks = summary.by_task(arms)  # Each has a figure, and so a colour scale, of its own.
        for place, group in enumerate(list(tasks.values())[:MOST_PANELS], 1):
            yield _heat_maps(sweep, group, x, y, f"grid-{place}" if place > 1 else "grid")
        if len(tasks) > MOST_PANELS:
            yield f"These are the maps of the first {MOST_PANELS} of {len(tasks):,} tasks."


def _heat_maps(sweep: Sweep, arms: Sequence[Arm], x: str, y: str, name: str) -> Chart:
    maps: dict[str, dict[tuple[str, str], Row]] = {}
    for arm in arms:
        title = name_for({axis: label for axis, label in arm.labels.items() if axis not in (x, y, "task")})
        cell = replace(summary.seeds_row(sweep, arm), series=sweep.manifest.metric, seeds={})
        maps.setdefault(title, {})[arm.labels[x], arm.labels[y]] = cell
    panels = [Heat(title, x, y, cells) for title, cells in list(maps.items())[:MOST_PANELS]]
    caption = f"Means over seeds ± their 95% intervals, where those fit. {describe_score(sweep, arms)}"
    caption += " A star marks an arm with seeds missing." * any(summary.missing(sweep, arm) for arm in arms)
    caption += f" The first {MOST_PANELS} of {len(maps):,} maps." * (len(maps) > MOST_PANELS)
    columns = 1 if len({across for across, _ in panels[0].cells}) > 4 else 2
    title = f"{spoken(sweep.manifest.metric)} over the grid" + f", on {arms[0].task}" * bool(arms[0].task)
    return Chart(name, title, caption, panels, columns)


def other_scores(sweep: Sweep, arms: Sequence[Arm]) -> Iterator[Block]:
    found = [summary.conditions(sweep, arm) for arm in arms]
    metric = sweep.manifest.metric
    metrics = dict.fromkeys(name for conditions in found for names in conditions.values() for name in names)
    conditions = dict.fromkeys(at for conditions in found for at in conditions if metric in conditions[at])
    if len(conditions) > 1:
        columns: dict[str, tuple[str, str | None]] = {at: (metric, at) for at in conditions}
        yield _table(sweep, arms, columns, "conditions", f"{spoken(metric)} under each condition", "")
    if len(metrics) > 1:
        averaged = " Each averages over the conditions without a comma in their name." * (len(conditions) > 1)
        yield _table(sweep, arms, {spoken(m): (m, None) for m in metrics}, "metrics", "All metrics", averaged)


def _table(
    sweep: Sweep,
    arms: Sequence[Arm],
    columns: dict[str, tuple[str, str | None]],
    name: str,
    title: str,
    remark: str,
) -> Table:
    header = list(columns)[:MOST_COLUMNS]
    cells = []
    for column in header:
        estimates = [summary.estimate(sweep, arm, *columns[column]) for arm in arms]
        digits = Digits(estimates)
        cells.append([(digits.with_margin(estimate), int(estimate.n)) for estimate in estimates])
    rows = []
    for arm, line in zip(arms, zip(*cells, strict=True), strict=True):
        most = max(n for _, n in line)
        rows.append([arm.name, str(most), *(text + f" (n={n})" * (0 < n < most) for text, n in line)])
    caption = f"Means over n seeds ± their 95% intervals.{remark}"
    caption += f" results.csv has {len(columns) - len(header):,} more." * (len(columns) > len(header))
    return Table(name, title, caption, ["Arm", "n", *header], rows, "lr" + "r" * len(header))
