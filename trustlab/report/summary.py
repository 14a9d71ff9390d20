"""A sweep's arms: what they are called, their order, and their scores over seeds."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from trustlab.goal import which_way
from trustlab.plugin.figures import Row, Table
from trustlab.plugin.run import Arm
from trustlab.stats.digits import Digits
from trustlab.stats.intervals import Estimate, mean_interval
from trustlab.store.results.descriptions import describe_score
from trustlab.store.sweep import Sweep

LOST = ("failed", "diverged")


def display_name(arm: Arm) -> str:
    """Without its task, so that a method has one name and one colour on all tasks."""
    return arm.method if arm.task else arm.name


def by_task(arms: Sequence[Arm]) -> dict[str, list[Arm]]:
    tasks: dict[str, list[Arm]] = {}
    for arm in arms:
        tasks.setdefault(arm.task or "", []).append(arm)
    return tasks


def estimate(sweep: Sweep, arm: Arm, metric: str | None = None, condition: str | None = None) -> Estimate:
    """The mean over the seeds that have the metric."""
    return mean_interval(list(sweep.scores(arm, metric, condition).values()))


def seeds_row(sweep: Sweep, arm: Arm, metric: str | None = None) -> Row:
    scores = sweep.scores(arm, metric)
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


def headline(sweep: Sweep, arms: Sequence[Arm]) -> Table:
    """Each arm's mean, task by task and best first."""
    tasks = {task: place for place, task in enumerate(by_task(arms))}
    in_order = sorted(ranked(sweep, arms), key=lambda arm: tasks[arm.task or ""])
    found = [seeds_row(sweep, arm) for arm in in_order]
    digits = Digits(row.estimate for row in found)
    lost = any(row.note for row in found)
    rows = [
        [row.label, str(row.estimate.n), digits.number(row.estimate.value), digits.interval(row.estimate)]
        + [row.note] * lost
        for row in found
    ]
    header = ["Arm", "n", "Mean", "95% interval"] + ["Seeds not in n"] * lost
    caption = describe_score(sweep, arms)
    caption += " One seed gives no interval." * any(row.estimate.n == 1 for row in found)
    alike = any(row.estimate.n > 1 and math.isnan(row.estimate.low) for row in found)
    caption += " Where all n seeds scored the same, there is no interval." * alike
    title = f"{sweep.manifest.metric} ({which_way(sweep.manifest.higher_is_better)})"
    return Table("arms", title, caption.strip(), header, rows, "lrrr" + "l" * lost)
