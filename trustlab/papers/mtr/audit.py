"""Whether each arm's rewards look corrupted, when and how much."""

import math
from collections.abc import Iterator
from statistics import fmean, median

from trustlab.plugin.figures import Arm, Block, NothingToDraw, Table, View

CAPTION = (
    "The share of rewards is a mean over the arm's runs, and the steps are medians over those that look "
    "corrupted. Only junk is found: rewards that nearby transitions contradict, and that vary over a range."
)


def audit(sweep: View) -> Iterator[Block]:
    def values(arm: Arm, metric: str) -> list[float]:
        return list(filter(math.isfinite, sweep.scores(arm, metric).values()))

    rows = []
    for arm in sweep.arms:
        if shares := values(arm, "suspect_share"):
            first, last = values(arm, "suspect_from"), values(arm, "suspect_until")
            steps = [f"{median(each):,.0f}" if each else "" for each in (first, last)]
            rows.append([arm.name, f"{len(first)} of {len(shares)}", f"{fmean(shares):.1%}", *steps])
    if not rows:
        raise NothingToDraw("a finished run with agent.trust set to audit or repair")
    header = ["Arm", "Runs that look corrupted", "Rewards suspected", "From step", "Until step"]
    yield Table("audit", "Do the rewards look corrupted?", CAPTION, header, rows, "lrrrr")
