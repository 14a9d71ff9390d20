"""Each arm's headline metric, as a table."""

import math
from collections.abc import Sequence

from trustlab.goal import which_way
from trustlab.plugin.arm import Arm
from trustlab.plugin.blocks import Table
from trustlab.report import seeds
from trustlab.stats.digits import Digits
from trustlab.store.meaning import meaning
from trustlab.store.sweep import Sweep


def in_order(sweep: Sweep, arms: Sequence[Arm]) -> list[Arm]:
    """Task by task, best first."""
    tasks = {task: place for place, task in enumerate(dict.fromkeys(arm.task for arm in arms))}
    return sorted(seeds.ranked(sweep, arms), key=lambda arm: tasks[arm.task])


def title(sweep: Sweep) -> str:
    return f"{sweep.manifest.metric} ({which_way(sweep.manifest.higher_is_better)})"


def headline(sweep: Sweep, arms: Sequence[Arm]) -> Table:
    found = [seeds.row(sweep, arm) for arm in in_order(sweep, arms)]
    digits = Digits(row.estimate for row in found)
    lost = any(row.note for row in found)
    rows = [
        [row.label, str(row.estimate.n), digits.number(row.estimate.value), digits.interval(row.estimate)]
        + [row.note] * lost
        for row in found
    ]
    header = ["Arm", "n", "Mean", "95% interval"] + ["Seeds not in n"] * lost
    caption = meaning(sweep, arms) + " One seed gives no interval." * any(r.estimate.n == 1 for r in found)
    alike = any(row.estimate.n > 1 and math.isnan(row.estimate.low) for row in found)
    caption += " Where all n seeds scored the same, there is no interval." * alike
    return Table("arms", title(sweep), caption.strip(), header, rows, "lrrr" + "l" * lost)
