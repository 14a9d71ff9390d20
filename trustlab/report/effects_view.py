"""A grid's effects as tables and charts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trustlab.plugin.arm import name_for
from trustlab.plugin.blocks import (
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
from trustlab.report.compare_result import ARM, Comparison, Effect
from trustlab.report.compare_words import p_value
from trustlab.report.effects import are_numbers
from trustlab.report.effects_words import bound
from trustlab.stats.digits import Digits
from trustlab.stats.intervals import Estimate
from trustlab.wording import counted, spoken

MOST_LEVELS = 30
MOST_INTERACTIONS = 3


def blocks(found: Comparison) -> Iterator[Block]:
    """The report's section. There is nothing without a grid."""
    if not found.effects:
        return
    metric, alone = spoken(found.metric), [effect for effect in found.effects if len(effect.factors) == 1]
    yield shares(found.effects)
    panels = [_panel(effect, found.effects, metric) for effect in alone[:MOST_PANELS]]
    caption = f"{MEANS} Each is averaged over the other factors."
    yield Chart("effects", f"{metric} by each factor", caption, panels, of_arms=False)
    pairs = [
        each for each in found.effects if len(each.factors) == 2 and min(each.failed.shape) <= MOST_COLOURED
    ]
    for place, effect in enumerate(pairs[:MOST_INTERACTIONS], 1):
        caption = f"{BARS} Without an interaction, they would be parallel."
        yield Chart(f"interaction-{place}", _name(effect), caption, [_interaction(effect, metric)], 1)
    yield levels(found.effects)


def shares(effects: Sequence[Effect]) -> Table:
    rows = [
        [_name(e), f"{e.share:.1%}", p_value(e.p_holm), "matters" if e.matters else f"at most {bound(e)}"]
        for e in effects
    ]
    caption = "Shares of the variation between runs. The p-values have Holm's correction for "
    caption += f"{counted(len(effects), 'test')}."
    return Table("effects", "What matters", caption, ["Factor", "Share", "p", "Effect"], rows, "lrrr")


def levels(effects: Sequence[Effect]) -> Table:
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
