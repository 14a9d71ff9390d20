"""The answer that a report opens with, and the comparisons behind it."""

import math
from collections.abc import Iterator

from trustlab.errors import InputError
from trustlab.plugin.blocks import MOST_COLOURED, Block, Chart, Dots, Lines, Panel, Row, Series, Table
from trustlab.report.compare import compare
from trustlab.report.compare_result import Comparison
from trustlab.report.compare_scores import sweep_scores
from trustlab.report.compare_words import p_value, with_interval
from trustlab.stats.digits import Digits
from trustlab.store.sweep import Sweep
from trustlab.wording import counted, spoken

MOST_SENTENCES = 5
MOST_ROWS = 60


def comparison(sweep: Sweep) -> Comparison | str:
    """Or why there is none."""
    try:
        scores = sweep_scores(sweep)
    except InputError as error:
        return f"The arms can't be ranked: {error}."
    return compare(scores) if scores.rows else "No run has finished yet, so there is no answer."


def answer(found: Comparison) -> str:
    top = next(iter(found.arms.values()))
    if math.isnan(top.score.value):
        return f"No arm has a {found.metric} to report: the runs failed, diverged or have not finished."
    measure = f"mean {found.metric}"
    if found.tasks:
        measure = f"pooled IQM of {found.metric} on {len(found.tasks)} tasks"
    score = f"{with_interval(top.score)} over {counted(top.n, 'run' if found.tasks else 'seed')}"
    if not found.pairs:
        lost = f" Another {top.failed:,} failed or diverged." if top.failed else ""
        return f"{top.name} has a {measure} of {score}.{lost}"
    lost_some = [arm.failed > 0 for arm in found.arms.values()]
    if found.best is None:
        lead = f"Every arm lost seeds. {top.name} lost the smallest share, with a {measure} of {score}."
    else:
        extreme = "highest" if found.higher_is_better else "lowest"
        among = " of the arms that lost no seed" * any(lost_some)
        lead = f"{top.name} has the {extreme} {measure}{among}: {score}."
    return f"{lead} {found.pairs[0].sentence}"


def pooled(found: Comparison) -> Iterator[Block]:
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
    caption = "The interquartile mean of all tasks' runs, and performance profiles, with 95% intervals."
    yield Chart("pooled", "Pooled over tasks", caption, panels, columns=1)


def details(found: Comparison) -> Iterator[Block]:
    best = next(iter(found.arms))
    yield from [pair.sentence for pair in found.pairs if pair.a == best][:MOST_SENTENCES]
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
        caption = f"p has Holm's correction for {counted(found.tests, 'test')}; the 95% intervals have none."
        yield Table("pairs", "Arm against arm", caption, header, rows, "llrrrl")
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
        caption = "With 95% intervals, which take six seeds for a median."
        yield Table("spread", f"The spread of {found.metric}", caption, header, rows, "lrrrrr")
