"""A comparison of arms, and a grid's effects, as tables and charts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trustlab.errors import InputError
from trustlab.goal import which_way
from trustlab.plugin.figures import (
    BARS,
    MEANS,
    MOST_COLOURED,
    MOST_PANELS,
    Block,
    Chart,
    Dots,
    Lines,
    Panel,
    Row,
    Series,
    Table,
)
from trustlab.plugin.run import name_for
from trustlab.report.compare import effects
from trustlab.report.compare.effects import are_numbers, bound
from trustlab.report.compare.ranking import compare
from trustlab.report.compare.result import ARM, Comparison, Effect
from trustlab.report.compare.scores import grid_labels, sweep_scores
from trustlab.report.compare.sentences import SCALES_DIFFER, correction, correction_on_tasks, p_value, percent
from trustlab.stats.digits import Digits
from trustlab.stats.intervals import Estimate
from trustlab.store.sweep import Sweep
from trustlab.wording import counted, spoken

MOST_SENTENCES = 5
MOST_ROWS = 60
MOST_LEVELS = 30
MOST_INTERACTIONS = 3


def comparison(sweep: Sweep) -> Comparison | str:
    """The comparison of the sweep's arms, or why there is none."""
    try:
        scores = sweep_scores(sweep)
    except InputError as error:
        return f"The arms can't be ranked: {error}."
    return compare(scores) if scores.rows else "No run has finished yet, so there is no answer."


def effect_sentences(sweep: Sweep) -> list[str]:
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
    caption += correction_on_tasks(found)
    header = ["Task", "Arm a", "Arm b", "a − b", "p", "a is"]
    yield Table("tasks", "Task by task", caption, header, rows, "lllrrl")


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


def effect_blocks(found: Comparison) -> Iterator[Block]:
    """The report's section. There is nothing without a grid."""
    if not found.effects:
        return
    metric, alone = spoken(found.metric), [effect for effect in found.effects if len(effect.factors) == 1]
    yield effects_table(found.effects)
    panels = [_panel(effect, found.effects, metric) for effect in alone[:MOST_PANELS]]
    caption = f"{MEANS} Each is averaged over the other factors."
    yield Chart("effects", f"{metric} by each factor", caption, panels, of_arms=False)
    pairs = [
        each for each in found.effects if len(each.factors) == 2 and min(each.failed.shape) <= MOST_COLOURED
    ]
    for place, effect in enumerate(pairs[:MOST_INTERACTIONS], 1):
        caption = f"{BARS} Without an interaction, they would be parallel."
        yield Chart(f"interaction-{place}", _name(effect), caption, [_interaction(effect, metric)], 1)
    yield levels_table(found.effects)


def effects_table(effects: Sequence[Effect]) -> Table:
    rows = [
        [_name(e), f"{e.share:.1%}", p_value(e.p_holm), "matters" if e.matters else f"at most {bound(e)}"]
        for e in effects
    ]
    caption = "Shares of the variation between runs. The p-values have Holm's correction for "
    caption += f"{counted(len(effects), 'test')}."
    return Table("effects", "What matters", caption, ["Factor", "Share", "p", "Effect"], rows, "lrrr")


def levels_table(effects: Sequence[Effect]) -> Table:
    rows = []
    for effect in (each for each in effects if len(each.factors) == 1):
        means = [effect.mean(index) for index in range(len(effect.failed))]
        digits = Digits(means)
        rows += [
            [_name(effect), level, str(mean.n), digits.with_interval(mean)]
            for level, mean in zip(effect.levels[0], means, strict=True)
        ]
    caption = "Averaged over the other factors, with 95% intervals. n is the fewest seeds of any of its arms."
    return Table("levels", "Each level's mean", caption, ["Factor", "Level", "n", "Mean"], rows, "llrr")


def _name(effect: Effect) -> str:
    return " × ".join(effect.factors) + f" ({_where(effect)})" * bool(_where(effect))


def _where(effect: Effect) -> str:
    return ", ".join(filter(None, [effect.task, *effect.within]))


def _panel(effect: Effect, every: Sequence[Effect], metric: str) -> Panel:
    """For numbers a response curve, across which the arms without that key are level lines."""
    [factor], [names] = effect.factors, effect.levels
    if not are_numbers(names):
        rows = [Row(name, effect.mean(index)) for index, name in enumerate(names[:MOST_LEVELS])]
        return Dots(_name(effect), metric, rows)
    controls = [
        Series(name, 0, arms.mean(index), "level")
        for arms in every
        if effect.within and arms.factors == (ARM,) and arms.task == effect.task
        for index, name in enumerate(arms.levels[0])
        if name not in effect.within
    ]
    curve = _lines(effect, factor, names, {", ".join(effect.within): effect.means}, metric)
    return replace(curve, series=[*curve.series, *controls[:3]])


def _interaction(effect: Effect, metric: str) -> Lines:
    """Along numbers if there are any, and else along the factor with more levels."""
    sizes = effect.failed.shape
    x = max((0, 1), key=lambda f: (sizes[f] > MOST_COLOURED, are_numbers(effect.levels[f]), sizes[f]))
    lines = {
        name_for({effect.factors[1 - x]: level}): effect.mean(np.s_[index, :] if x else np.s_[:, index])
        for index, level in enumerate(effect.levels[1 - x])
    }
    return replace(_lines(effect, effect.factors[x], effect.levels[x], lines, metric), title="")


def _lines(effect: Effect, factor: str, names: list[str], lines: dict[str, Estimate], metric: str) -> Lines:
    numbers = are_numbers(names)
    x = [float(name if numbers else index) for index, name in enumerate(names)]
    series = [Series(name, x, means, "bars") for name, means in lines.items()]
    ticks = None if numbers else dict(zip(x, names, strict=True))
    return Lines(_where(effect), factor, metric, series, x_ticks=ticks, log_x=0 < 20 * x[0] < x[-1])
