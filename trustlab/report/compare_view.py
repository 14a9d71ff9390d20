"""A comparison on the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from trustlab.plugin.commands import literal
from trustlab.report.compare_result import Comparison, Profiles
from trustlab.report.compare_words import ends, number, p_value
from trustlab.report.console import table
from trustlab.stats.intervals import Estimate

MOST_PAIRS = 15
STYLES = {"better": "green", "worse": "red"}


def stacked(estimate: Estimate) -> Text:
    """A value above its interval."""
    value, between = Text(number(estimate.value, estimate.high - estimate.low)), ends(estimate)
    return value.append(f"\n{between}", "dim") if between else value


def render(comparison: Comparison) -> RenderableType:
    return Group(*_parts(comparison))


def _parts(comparison: Comparison) -> Iterator[RenderableType]:
    direction = "higher" if comparison.higher_is_better else "lower"
    over = f", pooled over {len(comparison.tasks)} tasks and ranked by IQM" if comparison.tasks else ""
    yield literal(f"{comparison.metric} ({direction} is better){over}, with 95% intervals", "bold")
    yield table(
        ("arm", "n", "mean", "IQM", "median", "worst", "sd"),
        (
            (
                arm.name,
                Text(f"{arm.n:,}").append(f"\n{arm.failed:,} failed" if arm.failed else "", "red"),
                *map(stacked, (arm.mean, arm.iqm, arm.median)),
                number(arm.worst) + ("" if arm.worst_seed is None else f"\nseed {arm.worst_seed}"),
                number(arm.sd),
            )
            for arm in comparison.arms.values()
        ),
    )
    if comparison.profiles:
        yield _profiles(comparison.profiles)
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
    yield from (literal(pair.sentence, STYLES.get(pair.verdict, "")) for pair in pairs)
    if rest := comparison.pairs[MOST_PAIRS:]:
        told = sum(pair.verdict in STYLES for pair in rest)
        yield literal(f"Of {len(rest):,} more pairs, {told:,} are told apart. --json lists them all.")
    if comparison.tests > 1:
        yield literal(f"The verdicts' p-values have Holm's correction for {comparison.tests:,} tests.", "dim")
    yield from (literal(f"Warning: {warning}", "yellow") for warning in comparison.warnings)


def _profiles(profiles: Profiles) -> Grid:
    shown = slice(5, None, 10)
    return table(
        ("share of runs above", *map(number, profiles.thresholds[shown])),
        ((name, *(f"{part:.0%}" for part in share.value[shown])) for name, share in profiles.arms.items()),
    )
