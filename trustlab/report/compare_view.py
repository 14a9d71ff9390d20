"""A comparison on the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from trustlab.goal import which_way
from trustlab.plugin.commands import literal
from trustlab.report import effects, effects_view
from trustlab.report.compare_result import Comparison, Edge, Effect, Overall, Pair, Profiles, Summary
from trustlab.report.compare_words import (
    SCALES_DIFFER,
    answer,
    correction,
    ends,
    number,
    p_value,
    percent,
    with_interval,
)
from trustlab.report.console import table
from trustlab.stats.intervals import Estimate

MOST_PAIRS = 15
MOST_ROWS = 60
STYLES = {"better": "green", "worse": "red"}


def stacked(estimate: Estimate) -> Text:
    """A value above its interval."""
    value, between = Text(number(estimate.value, estimate.high - estimate.low)), ends(estimate)
    return value.append(f"\n{between}", "dim") if between else value


def render(comparison: Comparison) -> RenderableType:
    over = f" on {len(comparison.tasks)} tasks" if comparison.tasks else ""
    over += f" on {comparison.task}" if comparison.task else ""
    metric = next(iter(comparison.by_task.values()), comparison).metric
    return Group(
        literal(f"{metric} ({which_way(comparison.higher_is_better)}){over}, with 95% intervals", "bold"),
        *_effects(comparison.effects),
        *[literal(comparison.meaning)] * bool(comparison.meaning),
        *(_several_tasks(comparison, comparison.overall) if comparison.overall else _one_task(comparison)),
        *(literal(f"Warning: {warning}", "yellow") for warning in comparison.warnings),
    )


def _effects(found: Sequence[Effect]) -> Iterator[RenderableType]:
    yield from map(literal, effects.headline(found))
    for block in (effects_view.shares(found), effects_view.levels(found)) if found else ():
        yield table(block.header, block.rows[:MOST_ROWS], names=block.align.index("r"))
        yield literal(block.caption + " --json has the other rows." * (len(block.rows) > MOST_ROWS), "dim")


def _count(arm: Summary) -> Text:
    return Text(f"{arm.n:,}").append(f"\n{arm.failed:,} failed" if arm.failed else "", "red")


def _one_task(comparison: Comparison) -> Iterator[RenderableType]:
    yield table(
        ("arm", "n", "mean", "IQM", "median", "worst", "sd"),
        (
            (
                arm.name,
                _count(arm),
                *map(stacked, (arm.mean, arm.iqm, arm.median)),
                number(arm.worst) + ("" if arm.worst_seed is None else f"\nseed {arm.worst_seed}"),
                number(arm.sd),
            )
            for arm in comparison.arms.values()
        ),
    )
    pairs = comparison.pairs[:MOST_PAIRS]
    if tested := [pair for pair in pairs if pair.difference.n]:
        yield table(
            ("a against b", "a − b", "Welch's t", "P(a better)", "variance a/b"),
            (
                (
                    f"{pair.a}\n{pair.b}",
                    stacked(pair.difference),
                    Text(number(round(pair.welch.t, 2))).append(f"\np {p_value(pair.welch.p)}", "dim"),
                    stacked(Estimate(*(round(part, 2) for part in pair.improvement))),
                    stacked(Estimate(*(float(f"{part:.2g}") for part in pair.variance_ratio))),
                )
                for pair in tested
            ),
        )
    yield from _sentences(comparison.pairs, comparison.tests)


def _sentences(pairs: Sequence[Pair | Edge], tests: int) -> Iterator[RenderableType]:
    yield from (literal(pair.sentence, STYLES.get(pair.verdict, "")) for pair in pairs[:MOST_PAIRS])
    if rest := pairs[MOST_PAIRS:]:
        told = sum(pair.verdict in STYLES for pair in rest)
        yield literal(f"Of {len(rest):,} more pairs, {told:,} are told apart. --json lists them all.")
    if tests > 1:
        yield literal(correction(tests, pairs), "dim")


def _several_tasks(comparison: Comparison, overall: Overall) -> Iterator[RenderableType]:
    if len(overall.arms) > 2:
        yield table(
            ("arm", "n", "beats another arm's run on the same task"),
            ((name, _count(comparison.arms[name]), percent(chance)) for name, chance in overall.arms.items()),
        )
    else:
        yield ""
    yield from _sentences(overall.pairs, overall.tests) if overall.pairs else [literal(answer(comparison))]

    yield literal("\nTask by task", "bold")
    tasks = comparison.by_task.items()
    means = [
        (task, arm.name, _count(arm), with_interval(arm.mean))
        for task, on in tasks
        for arm in on.arms.values()
    ]
    yield table(("task", "arm", "n", "mean"), means[:MOST_ROWS], names=2)
    pairs = [
        (
            task,
            f"{pair.a}\n{pair.b}",
            stacked(pair.difference),
            p_value(pair.p_holm),
            Text(pair.verdict, STYLES.get(pair.verdict, "")),
        )
        for task, on in tasks
        for pair in on.pairs
    ]
    if pairs:
        yield table(("task", "a against b", "a − b", "p", "a is"), pairs[:MOST_ROWS], names=2)
    if (tests := next(iter(comparison.by_task.values())).tests) > 1:
        yield literal(
            correction(tests, [pair for _, on in tasks for pair in on.pairs], " on all tasks"), "dim"
        )
    if max(len(means), len(pairs)) > MOST_ROWS:
        yield literal(f"A table stops at {MOST_ROWS} rows. --json has them all, and --task shows one task.")

    if comparison.profiles and SCALES_DIFFER not in comparison.warnings:
        yield literal(f"\nPooled {comparison.metric}, which takes the tasks to share a scale", "bold")
        yield table(("arm", "IQM"), ((arm.name, with_interval(arm.iqm)) for arm in comparison.arms.values()))
        yield _profiles(comparison.profiles)
        told = [pair for pair in comparison.pairs[:MOST_PAIRS] if pair.difference.n]
        yield from (literal(f"By pooled IQM, {pair.sentence}", "dim") for pair in told)


def _profiles(profiles: Profiles) -> Grid:
    shown = slice(5, None, 10)
    return table(
        ("share of runs above", *map(number, profiles.thresholds[shown])),
        ((name, *(f"{part:.0%}" for part in share.value[shown])) for name, share in profiles.arms.items()),
    )
