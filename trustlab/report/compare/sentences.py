"""A comparison in plain sentences."""

import math
from collections.abc import Sequence

from trustlab.goal import which_way
from trustlab.report.compare.result import ALPHA, Comparison, OverallPair, Pair, Summary
from trustlab.stats.intervals import LEVEL, Estimate
from trustlab.wording import abridged, counted, enumerated

SCALES_DIFFER = (
    "The tasks' scores differ in scale, so some outweigh others when they are pooled. "
    "--normalize pools them on one scale."
)
CORRECTED = " once corrected for the number of comparisons"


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


def percent(chance: Estimate) -> str:
    if math.isnan(chance.value):
        return "–"
    return f"{chance.value:.0%}" + f" ({chance.low:.0%} to {chance.high:.0%})" * math.isfinite(chance.low)


def answer(found: Comparison) -> str:
    """The headline."""
    top = found.arms[found.ranking[0]]
    if found.overall and len(found.arms) == 1:
        means = [f"{with_interval(on.arms[top.name].mean)} on {task}" for task, on in found.by_task.items()]
        metric = next(iter(found.by_task.values())).metric
        return f"{top.name} has a mean {metric} of {enumerated(means, 'tasks')}.{_failures(top)}"
    if math.isnan(top.score.value):
        where = " on every task" * bool(found.tasks)
        return (
            f"No arm has a {found.metric} to report{where}: the runs failed, diverged or have not finished."
        )
    among = " of the arms that lost no seed" * any(arm.failed for arm in found.arms.values())
    least = f"Every arm lost seeds. {top.name} lost the smallest share"
    if found.overall:
        first = found.overall.pairs[0].sentence
        chance = found.overall.arms[top.name]
        if top.failed:
            return f"{least}. {first}"
        if len(found.arms) == 2 or math.isnan(chance.value):
            return first
        return (
            f"{top.name} ranks first{among}: its runs beat {percent(chance)} of the other arms' runs "
            f"on the same task. {first}"
        )
    measure = f"mean {found.metric}"
    score = f"{with_interval(top.score)} over {counted(top.n, 'seed')}"
    if not found.pairs:
        lost = f" Another {top.failed:,} failed or diverged." if top.failed else ""
        return f"{top.name} has a {measure} of {score}.{lost}"
    if top.failed:
        return f"{least}, with a {measure} of {score}. {found.pairs[0].sentence}"
    extreme = "highest" if found.higher_is_better else "lowest"
    return f"{top.name} has the {extreme} {measure}{among}: {score}. {found.pairs[0].sentence}"


def across_tasks(pair: OverallPair, a: Summary, b: Summary, higher_is_better: bool) -> str:
    way = which_way(higher_is_better)
    over, failures = f"Over {len(pair.tasks)} tasks", _failures(a, b)
    if math.isnan(pair.p_holm):
        lack = "that takes two finished seeds of each on every task"
        return f"{over}, {a.name} and {b.name} can't be compared: {lack}.{_tally(pair)}{failures}"
    evidence = (
        f"a run of {a.name} beats a run of {b.name} on the same task {percent(pair.improvement)} of the time"
    )
    if pair.unanimous:
        each = f"on each of the {len(pair.tasks)} tasks"
        return f"{a.name} is {pair.verdict} than {b.name} {each}: {evidence} ({way}).{failures}"
    if pair.verdict == "undecided":
        ahead = max(a, b, key=lambda arm: arm.failure_rate).name
        claim = f"{ahead} scores better when it finishes, but fails more often"
    elif pair.verdict == "not distinguishable":
        claim = f"neither {a.name} nor {b.name} is shown to be better"
    else:
        claim = f"{a.name} is {pair.verdict} than {b.name}"
    corrected = CORRECTED * bool(pair.p < ALPHA <= pair.p_holm)
    return f"{over}, {claim}: {evidence}, {p_is(pair.p_holm)}{corrected} ({way}).{_tally(pair)}{failures}"


def _tally(pair: OverallPair) -> str:
    groups = {
        verdict: [task for task, its in pair.tasks.items() if its == verdict]
        for verdict in ("better", "worse", "not distinguishable", "undecided")
    }
    if not groups["better"] and not groups["worse"]:
        return " No single task tells them apart." * bool(groups["not distinguishable"])
    parts = [f"{verdict} on {enumerated(tasks, 'tasks')}" for verdict, tasks in groups.items() if tasks]
    return f" Task by task, {pair.a} is {'; '.join(parts)}."


def _failures(*arms: Summary) -> str:
    return "".join(
        f" {arm.failed} of the {arm.n + arm.failed} runs of {arm.name} failed or diverged."
        for arm in arms
        if arm.failed
    )


def p_is(p: float) -> str:
    return f"p {p_value(p)}" if p < 0.001 else f"p = {p_value(p)}"


def sentence(pair: Pair, a: Summary, b: Summary, metric: str, higher_is_better: bool) -> str:
    failures = _failures(a, b)
    if math.isnan(pair.p_holm):
        return f"{a.name} and {b.name} can't be compared: that takes two finished seeds of each.{failures}"
    gap = pair.difference
    if pair.verdict == "undecided" and b.failure_rate > a.failure_rate:  # The sentence is then about b.
        a, b, gap = b, a, Estimate(-gap.value, -gap.high, -gap.low, gap.n)
    evidence = f"the difference{f' in {metric}' * (metric != 'value')} is {with_interval(gap)}"
    if math.isnan(pair.difference.low) and not a.by_iqm:
        evidence += " on every seed"
    else:
        evidence += f", {'paired' if pair.paired else 'unpaired'} {p_is(pair.p_holm)}"
    evidence += f"{CORRECTED * bool(pair.p < ALPHA <= pair.p_holm)} ({which_way(higher_is_better)})"
    if pair.verdict in ("better", "worse"):
        return f"{a.name} is {pair.verdict} than {b.name}: {evidence}.{failures}"
    if pair.verdict == "undecided":
        claim = f"{a.name} scores better than {b.name} when it finishes, but fails more often"
        return f"{claim}: {evidence}.{failures}"
    return f"{a.name} and {b.name} are not distinguishable: {evidence}.{_outlook(pair)}{failures}"


def _outlook(pair: Pair) -> str:
    if math.isnan(pair.difference.low):
        return ""
    if pair.seeds_to_tell is None or pair.seeds_to_tell > 1000:
        return " A difference this small would take over 1,000 seeds an arm to tell."
    return (
        f" About {float(f'{pair.seeds_to_tell:.2g}'):,.0f} seeds an arm would tell a difference of that size."
    )


def correction(tests: int, pairs: Sequence[Pair | OverallPair], where: str = "") -> str:
    level = max((pair.level for pair in pairs), default=LEVEL)
    percentage = round(100 * level, math.ceil(-math.log10(1 - level)))
    raised = f", and to match them the pairs' intervals are at {percentage:.12g}%" * (level > LEVEL)
    return f"The p-values have Holm's correction for {counted(tests, 'test')}{where}{raised}."


def correction_on_tasks(found: Comparison) -> str:
    """One correction covers the pairs of all tasks."""
    tasks = list(found.by_task.values())
    return correction(tasks[0].tests, [pair for on in tasks for pair in on.pairs], " on all tasks")


def sample_warnings(arms: list[Summary], seeds: list[int]) -> list[str]:
    """`seeds` has each arm's fewest finished seeds on any task."""
    found = []
    groups = {
        "Ranked last for failed or diverged runs, which the figures leave out": [a for a in arms if a.failed],
        "Not scored, for want of a finished run on every task": [
            a for a in arms if a.n and math.isnan(a.mean.value)
        ],
    }
    for reason, group in groups.items():
        if group:
            found.append(f"{reason}: {abridged([arm.name for arm in group], 5)}.")
    if alike := [arm for arm in arms if arm.sd == 0 and not arm.by_iqm]:
        each = [f"all {arm.n:,} seeds of {arm.name} scored {number(arm.mean.value)}" for arm in alike[:5]]
        more = f", and so for {len(alike) - 5:,} more arms" * (len(alike) > 5)
        found.append(f"Identical scores give no interval: {', '.join(each)}{more}.")
    if 1 in seeds:
        found.append("One seed gives no interval and no verdict, however many episodes it was tested on.")
    return found
