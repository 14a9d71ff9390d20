"""The answer that a report opens with, and the comparisons behind it."""

import math
from collections.abc import Iterator

from trustlab.errors import InputError
from trustlab.goal import which_way
from trustlab.plugin.blocks import MOST_COLOURED, Block, Chart, Dots, Lines, Panel, Row, Series, Table
from trustlab.report import effects
from trustlab.report.compare import compare
from trustlab.report.compare_result import Comparison
from trustlab.report.compare_scores import grid_labels, sweep_scores
from trustlab.report.compare_words import SCALES_DIFFER, correction, p_value, percent
from trustlab.stats.digits import Digits
from trustlab.store.sweep import Sweep
from trustlab.wording import spoken

MOST_SENTENCES = 5
MOST_ROWS = 60


def comparison(sweep: Sweep) -> Comparison | str:
    """Or why there is none."""
    try:
        scores = sweep_scores(sweep)
    except InputError as error:
        return f"The arms can't be ranked: {error}."
    return compare(scores) if scores.rows else "No run has finished yet, so there is no answer."


def sentences(sweep: Sweep) -> list[str]:
    """What matters in a grid, and what that leaves out, without the cost of comparing its arms."""
    try:
        found, left_out = effects.find(sweep_scores(sweep)) if grid_labels(sweep) else ([], [])
    except InputError:
        return []
    return [*effects.headline(found), *left_out]


def across_tasks(found: Comparison) -> Iterator[Block]:
    """With several tasks and arms: the overall order, and each task's verdicts."""
    if not found.overall or not found.overall.pairs:
        return
    chances = found.overall.arms
    if len(chances) > 2:
        rows = [[name, str(found.arms[name].n), percent(chance)] for name, chance in chances.items()]
        caption = "Only the order of runs within a task counts, so no task outweighs another. 50% is par."
        header = ["Arm", "Runs", "Beats another arm's run on the same task"]
        yield Table("overall", f"Over {len(found.tasks)} tasks", caption, header, rows, "lrr")
    rows = []
    for task, on in found.by_task.items():
        gaps = Digits(pair.difference for pair in on.pairs)
        rows += [
            [task, pair.a, pair.b, gaps.with_interval(pair.difference), p_value(pair.p_holm), pair.verdict]
            for pair in on.pairs
        ]
    caption = f"Differences in mean {found.metric} ({which_way(found.higher_is_better)}). "
    caption += correction(
        on.tests, [pair for on in found.by_task.values() for pair in on.pairs], " on all tasks"
    )
    header = ["Task", "Arm a", "Arm b", "a − b", "p", "a is"]
    yield Table("tasks", "Task by task", caption, header, rows, "lllrrl")


def _pooled(found: Comparison) -> Iterator[Block]:
    """Over several tasks: each method's IQM, and its performance profile."""
    if not found.profiles:
        return
    arms = list(found.arms.values())[:MOST_ROWS]
    rows = [Row(arm.name, arm.iqm, note=f"{arm.failed:,} lost" if arm.failed else "") for arm in arms]
    lines = [
        Series(name, found.profiles.thresholds, share, "band" if place < MOST_COLOURED else "faint")
        for place, (name, share) in enumerate(found.profiles.arms.items())
    ]
    metric = spoken(found.metric)
    panels: list[Panel] = [
        Dots("", f"IQM of {metric} over all tasks", rows),
        Lines("", f"{metric} threshold", "share of runs above it", lines, y_limits=(-0.02, 1.02)),
    ]
    caption = "The interquartile mean of all tasks' runs, and performance profiles, with 95% intervals. "
    caption += "Pooling takes the tasks to share a scale."
    yield Chart("pooled", "Pooled over tasks", caption, panels, columns=1)


def details(found: Comparison) -> Iterator[Block]:
    yield from [pair.sentence for pair in found.verdicts if pair.a == found.ranking[0]][:MOST_SENTENCES]
    yield from [SCALES_DIFFER] * (SCALES_DIFFER in found.warnings)
    yield from _pooled(found)
    if pairs := [pair for pair in found.pairs if pair.difference.n]:
        gaps, chances = Digits(pair.difference for pair in pairs), Digits(decimals=2)
        rows = [
            [
                pair.a,
                pair.b,
                gaps.with_interval(pair.difference),
                p_value(pair.p_holm),
                chances.with_interval(pair.improvement),
                pair.verdict,
            ]
            for pair in pairs
        ]
        header = ["Arm a", "Arm b", "a − b", "p", "P(a better)", "a is"]
        title = f"Arm against arm in {found.metric}" + ", by pooled IQM" * bool(found.tasks)
        caption = f"{which_way(found.higher_is_better).capitalize()}. {correction(found.tests, pairs)}"
        yield Table("pairs", title, caption, header, rows, "llrrrl")
    if scored := [arm for arm in found.arms.values() if not math.isnan(arm.score.value)]:
        digits = Digits(arm.mean for arm in scored)
        rows = [
            [
                arm.name,
                str(arm.n),
                *map(digits.with_interval, (arm.iqm, arm.median)),
                *map(digits.number, (arm.worst, arm.sd)),
            ]
            for arm in scored
        ]
        header = ["Arm", "n", "IQM", "Median", "Worst seed", "SD"]
        caption = f"With 95% intervals, which take six seeds for a median. {found.meaning}".strip()
        title = f"The spread of {found.metric}" + ", pooled over tasks" * bool(found.tasks)
        yield Table("spread", title, caption, header, rows, "lrrrrr")
