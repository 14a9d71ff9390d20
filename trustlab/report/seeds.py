"""An arm's seeds, summarised."""

import math
from collections import Counter
from collections.abc import Iterable

from trustlab.plugin.arm import Arm
from trustlab.plugin.blocks import Row
from trustlab.stats.intervals import Estimate, mean_interval
from trustlab.store.sweep import Sweep

LOST = ("failed", "diverged")


def estimate(sweep: Sweep, arm: Arm, metric: str | None = None, condition: str | None = None) -> Estimate:
    """The mean over the seeds that have the metric."""
    return mean_interval(list(sweep.scores(arm, metric, condition).values()))


def row(sweep: Sweep, arm: Arm, metric: str | None = None, condition: str | None = None) -> Row:
    scores = sweep.scores(arm, metric, condition)
    return Row(arm.name, mean_interval(list(scores.values())), scores, note=missing(sweep, arm))


def missing(sweep: Sweep, arm: Arm) -> str:
    """The seeds that have no headline score, such as `1 failed, 2 unfinished`."""
    scores = sweep.scores(arm)
    tally: Counter[str] = Counter()
    for run in arm.runs:
        outcome = sweep.outcome(arm, run)
        if outcome != "done":
            tally[outcome if outcome in LOST else "unfinished"] += 1
        elif not math.isfinite(scores[run.seed]):
            tally["without a score"] += 1
    return ", ".join(f"{n:,} {state}" for state, n in sorted(tally.items()))


def ranked(sweep: Sweep, arms: Iterable[Arm]) -> list[Arm]:
    """Best first by the headline metric. An arm that lost a seed comes after those that lost none."""
    sign = -1 if sweep.manifest.higher_is_better else 1

    def place(arm: Arm) -> tuple[bool, bool, float]:
        scores = list(sweep.scores(arm).values())
        mean = mean_interval(scores)
        return not mean.n, mean.n < len(scores), sign * mean.value if mean.n else 0

    return sorted(arms, key=place)


def conditions(sweep: Sweep, arm: Arm) -> dict[str, list[str]]:
    """The names of the metrics that any of its runs has, under each condition."""
    found: dict[str, dict[str, float]] = {}
    for run in arm.runs:
        for condition, values in sweep.metrics(arm, run, extras=True).items():
            found.setdefault(condition, {}).update(values)
    return {condition: list(values) for condition, values in found.items()}
