"""A comparison in plain sentences."""

import math

from trustlab.report.compare_result import ALPHA, Pair, Summary
from trustlab.stats.intervals import Estimate

SCALES_DIFFER = (
    "The tasks' scores differ in scale, so some tasks outweigh others. --normalize evens them out."
)

LEAST_COVERAGE = {10: 86, 50: 88}
"""Under so many seeds, the worst percentage that benchmarks/coverage.py finds for a 95% interval."""


def number(value: float | None, beside: float = 0.0) -> str:
    """Four significant digits, or more if it takes more to show a difference the size of `beside`."""
    if value is None or not math.isfinite(value):
        return "–"
    digits = 4
    if value and 0 < abs(beside) < math.inf:
        digits = min(max(digits, 2 + math.ceil(math.log10(abs(value)) - math.log10(abs(beside)))), 12)
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e12 else f"{value + 0.0:,.{digits}g}"


def ends(estimate: Estimate) -> str:
    width = estimate.high - estimate.low
    return f"{number(estimate.low, width)} to {number(estimate.high, width)}" if math.isfinite(width) else ""


def with_interval(estimate: Estimate) -> str:
    value, between = number(estimate.value, estimate.high - estimate.low), ends(estimate)
    return f"{value} ({between})" if between else value


def p_value(p: float | None) -> str:
    return "–" if p is None or math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def sentence(pair: Pair, a: Summary, b: Summary) -> str:
    failures = "".join(
        f" {arm.failed} of the {arm.n + arm.failed} runs of {arm.name} failed or diverged."
        for arm in (a, b)
        if arm.failed
    )
    if math.isnan(pair.p_holm):
        return f"{a.name} and {b.name} can't be compared: that takes two finished seeds of each.{failures}"
    p = p_value(pair.p_holm)
    evidence = (
        f"the difference is {with_interval(pair.difference)}, "
        f"{'paired' if pair.paired else 'unpaired'} p {p if '<' in p else '= ' + p}"
    )
    if pair.verdict in ("better", "worse"):
        return f"{a.name} is {pair.verdict} than {b.name}: {evidence}.{failures}"
    if pair.verdict == "undecided":
        ahead = max(a, b, key=lambda arm: arm.failure_rate).name
        return f"{ahead} scores better when it finishes, but fails more often: {evidence}.{failures}"
    if pair.p < ALPHA:
        evidence += " once corrected for the number of comparisons"
    return f"{a.name} and {b.name} are not distinguishable: {evidence}. {_outlook(pair)}{failures}"


def _outlook(pair: Pair) -> str:
    if pair.difference.low == pair.difference.high == 0:
        return "They score the same on every seed."
    if pair.seeds_to_tell is None or pair.seeds_to_tell > 1000:
        return "A difference this small would take over 1,000 seeds an arm to tell."
    return (
        f"About {float(f'{pair.seeds_to_tell:.2g}'):,.0f} seeds an arm would tell a difference of that size."
    )


def cautions(arms: list[Summary], seeds: list[int]) -> list[str]:
    """`seeds` has each arm's fewest finished seeds on any task."""
    found = []
    groups = {
        "Ranked last for failed or diverged runs, which the figures leave out": [a for a in arms if a.failed],
        "Not scored, for want of a finished run on every task": [
            a for a in arms if a.n and math.isnan(a.mean.value)
        ],
        "Every seed scored the same, so an interval has no width and may mislead": [
            a for a in arms if a.sd == 0
        ],
    }
    for reason, group in groups.items():
        if group:
            more = f" and {len(group) - 5:,} more" if len(group) > 5 else ""
            found.append(f"{reason}: {', '.join(arm.name for arm in group[:5])}{more}.")
    if 1 in seeds:
        found.append("One seed gives no interval and no verdict, however many episodes it was tested on.")
    fewest = min((n for n in seeds if n > 1), default=math.inf)
    if least := next((percent for below, percent in LEAST_COVERAGE.items() if fewest < below), None):
        found.append(
            f"With {fewest} seeds, a 95% interval may hold the truth only {least}% of the time "
            "if scores are skewed or fall in two humps."
        )
    elif fewest < math.inf:
        found.append(
            "If scores fall in two humps, the IQM's interval may hold the truth only 89% of the time."
        )
    return found
