"""Which pairs of arms are tested, and their verdicts once all the tests are corrected together."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from trustlab.report.compare import sentences as words
from trustlab.report.compare.result import (
    ALPHA,
    NO_ESTIMATE,
    Comparison,
    Overall,
    OverallPair,
    Pair,
    Summary,
    Verdict,
)
from trustlab.report.compare.samples import Sample, by_arm, summary
from trustlab.report.compare.scores import Score
from trustlab.stats import differences, pooled
from trustlab.stats.intervals import Estimate, Student

ALL_PAIRS_UP_TO = 6
PAIR_WHEN_SHARING = 0.8

Names = tuple[str, str]


class PairTests:
    """Arms in order, with tests of pairs of them. `also` are pairs to test whatever the order."""

    def __init__(
        self, samples: dict[str, Sample], sign: int, baseline: str | None, also: Iterable[Names] = ()
    ) -> None:
        self.sign = sign
        summaries = [summary(sample, sign) for sample in samples.values()]
        self.arms = {arm.name: arm for arm in sorted(summaries, key=lambda a: rank(a, sign * a.score.value))}
        own = pairs_to_test(list(self.arms), baseline)
        met = set(map(frozenset, own))
        self.names = [(a, b) for a, b in own if b in samples]
        self.names += [(a, b) for a, b in also if {a, b} <= samples.keys() and frozenset((a, b)) not in met]
        testable = {name for name, sample in samples.items() if sample.fewest > 1}
        self.tests = {
            (a, b): _test(samples[a], samples[b], sign) for a, b in self.names if {a, b} <= testable
        }
        # The best arm was picked by its scores, so any of the pairs could have been one of these.
        self.family = len(self.tests) if baseline is not None else math.comb(len(testable), 2)

    def pair(self, a: str, b: str, metric: str, p_holm: float, family: int, level: float) -> Pair:
        if (a, b) in self.tests:
            pair, test, seeds = self.tests[a, b]
            outcome = verdict(self.arms[a], self.arms[b], self.sign * test.value, p_holm)
            pair = replace(pair, difference=test.interval(level), level=level, p_holm=p_holm, verdict=outcome)
            if outcome == "not distinguishable":
                needed = max(differences.seeds_to_tell(test, seeds, ALPHA / family), seeds + 1)
                pair = replace(pair, seeds_to_tell=int(needed) if needed < 1e9 else None)
        else:
            gap = NO_ESTIMATE._replace(value=self.arms[a].score.value - self.arms[b].score.value)
            pair = Pair(a, b, False, gap, math.nan, Student(*[math.nan] * 4), NO_ESTIMATE, NO_ESTIMATE)
        return replace(pair, sentence=words.sentence(pair, self.arms[a], self.arms[b], metric, self.sign > 0))


def correct_together(contests: Sequence[PairTests], metric: str) -> tuple[list[list[Pair]], int]:
    """Each contest's pairs, and the number of tests, in them all, that Holm's correction is for."""
    family = sum(contest.family for contest in contests)
    p = {(each, names): test.p for each in contests for names, (_, test, _) in each.tests.items()}
    adjusted = dict(zip(p, differences.holm(np.nan_to_num([*p.values()], nan=1), family), strict=True))
    level = differences.holm_level([*adjusted.values()], family, ALPHA)
    return [
        [
            each.pair(*names, metric, adjusted.get((each, names), math.nan), family, level)
            for names in each.names
        ]
        for each in contests
    ], family


def rank(arm: Summary, merit: float) -> tuple[bool, float, float, str]:
    """A key that sorts the best first."""
    return math.isnan(merit), arm.failure_rate, 0 if math.isnan(merit) else -merit, arm.name


def pairs_to_test(order: Sequence[str], baseline: str | None) -> list[Names]:
    """Every pair if there are few arms; else the best, or the `baseline`, with each other arm."""
    if baseline is not None:
        return [(name, baseline) for name in order if name != baseline]
    best, *others = order
    return list(combinations(order, 2)) if len(order) <= ALL_PAIRS_UP_TO else [(best, b) for b in others]


def _test(a: Sample, b: Sample, sign: int) -> tuple[Pair, Student, int]:
    """A pair without its verdict, the test that decides that, and the seeds an arm that the test had."""
    shared = [ours.keys() & theirs.keys() for ours, theirs in zip(a.finished, b.finished, strict=True)]
    most = [max(len(ours), len(theirs)) for ours, theirs in zip(a.finished, b.finished, strict=True)]
    paired = all(len(seeds) >= PAIR_WHEN_SHARING * n for seeds, n in zip(shared, most, strict=True))
    x, y = (a.on(shared), b.on(shared)) if paired else (a, b)
    welch = differences.welch(a.tasks, b.tasks)
    if len(shared) > 1:
        test = pooled.pooled_difference(x.pool, y.pool, paired)
    else:
        test = differences.paired(x.tasks, y.tasks) if paired else welch
    improvement = differences.improvement([sign * s for s in a.tasks], [sign * s for s in b.tasks])
    ratio = differences.variance_ratio(a.tasks, b.tasks, unseen_kurtosis=differences.UNSEEN_KURTOSIS)
    seeds = round(2 / (1 / x.fewest + 1 / y.fewest))
    return Pair(a.name, b.name, paired, test.interval(), test.p, welch, improvement, ratio), test, seeds


def verdict(a: Summary, b: Summary, lead: float, p: float) -> Verdict:
    if p >= ALPHA:
        return "not distinguishable"
    ahead, behind = (a, b) if lead > 0 else (b, a)
    if ahead.failure_rate > behind.failure_rate:
        return "undecided"
    return "better" if lead > 0 else "worse"


# JOINED Several tasks: the verdicts on each, and an overall one that no task's scale can sway.


REVERSED: dict[Verdict, Verdict] = {"better": "worse", "worse": "better"}


def with_tasks(
    pooled: Comparison, runs: list[Score], samples: dict[str, Sample], baseline: str | None
) -> Comparison:
    """Adds `by_task` and `overall`."""
    sign, arms = 1 if pooled.higher_is_better else -1, pooled.arms
    merits = {name: [sign * s for s in sample.tasks] for name, sample in samples.items() if sample.fewest}
    chances = _against_the_rest(merits)
    # Rounding lets equal chances tie, whatever order they were summed in.
    order = sorted(arms, key=lambda name: rank(arms[name], round(chances.get(name, NO_ESTIMATE).value, 12)))
    names = pairs_to_test(order, baseline)

    on: dict[str, list[Score]] = {task: [] for task in pooled.tasks}
    for run in runs:
        on[str(run.task)].append(run)
    contests = [PairTests(by_arm(own, [own[0].task]), sign, baseline, names) for own in on.values()]
    pairs, family = correct_together(contests, pooled.metric)
    by_task = {
        task: Comparison(pooled.metric, pooled.higher_is_better, [], contest.arms, own, family, None, [])
        for task, contest, own in zip(on, contests, pairs, strict=True)
    }

    testable = {name for name in merits if samples[name].fewest > 1}
    p = {(a, b): differences.improvement_p(merits[a], merits[b]) for a, b in names if {a, b} <= testable}
    tests = len(p) if baseline is not None else math.comb(len(testable), 2)
    adjusted = dict(zip(p, differences.holm([*p.values()], tests), strict=True))
    level = differences.holm_level([*adjusted.values()], tests, ALPHA)
    verdicts = dict(zip(on, map(_both_ways, pairs), strict=True))
    edges = []
    for a, b in names:
        chance = (
            differences.improvement(merits[a], merits[b], level) if {a, b} <= merits.keys() else NO_ESTIMATE
        )
        each = {task: found.get((a, b), "undecided") for task, found in verdicts.items()}
        edge = OverallPair(
            a, b, chance, each, p.get((a, b), math.nan), adjusted.get((a, b), math.nan), level=level
        )
        edge = replace(edge, verdict=_overall_verdict(edge, arms[a], arms[b]))
        if edge.unanimous and edge.p_holm >= ALPHA:  # The tasks' tests decided, so this isn't their interval.
            edge = replace(edge, improvement=chance._replace(low=math.nan, high=math.nan))
        edges.append(replace(edge, sentence=words.across_tasks(edge, arms[a], arms[b], sign > 0)))
    overall = Overall({name: chances.get(name, NO_ESTIMATE) for name in order}, edges, tests)
    return replace(pooled, by_task=by_task, overall=overall)


def _against_the_rest(merits: dict[str, list[np.ndarray]]) -> dict[str, Estimate]:
    """For each arm, the chance that a run of it beats another arm's run on the same task."""
    if len(merits) < 2:
        return {}
    return {
        name: differences.improvement(own, [np.concatenate(task) for task in zip(*rest, strict=True)])
        for name, own in merits.items()
        for rest in [[tasks for other, tasks in merits.items() if other != name]]
    }


def _both_ways(pairs: list[Pair]) -> dict[tuple[str, str], Verdict]:
    forward = {(pair.a, pair.b): pair.verdict for pair in pairs}
    return forward | {(b, a): REVERSED.get(found, found) for (a, b), found in forward.items()}


def _overall_verdict(edge: OverallPair, a: Summary, b: Summary) -> Verdict:
    """A rank test can't use shared seeds, so the tasks' own tests settle it too where they all agree."""
    if math.isnan(edge.p_holm):
        return "undecided"
    return edge.unanimous or verdict(a, b, edge.improvement.value - 0.5, edge.p_holm)
