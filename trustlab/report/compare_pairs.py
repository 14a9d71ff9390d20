"""Which pairs of arms are tested, and their verdicts once all the tests are corrected together."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from trustlab.report import compare_words as words
from trustlab.report.compare_result import ALPHA, NOTHING, Pair, Summary, Verdict
from trustlab.report.compare_samples import Sample, summary
from trustlab.stats import differences, pooled
from trustlab.stats.intervals import Student

ALL_PAIRS_UP_TO = 6
PAIR_WHEN_SHARING = 0.8

Names = tuple[str, str]


class Contest:
    """Arms in order, with tests of pairs of them. `also` are pairs to test whatever the order."""

    def __init__(
        self, samples: dict[str, Sample], sign: int, baseline: str | None, also: Iterable[Names] = ()
    ) -> None:
        self.sign = sign
        summaries = [summary(sample, sign) for sample in samples.values()]
        self.arms = {arm.name: arm for arm in sorted(summaries, key=lambda a: rank(a, sign * a.score.value))}
        own = meeting(list(self.arms), baseline)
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
            gap = NOTHING._replace(value=self.arms[a].score.value - self.arms[b].score.value)
            pair = Pair(a, b, False, gap, math.nan, Student(*[math.nan] * 4), NOTHING, NOTHING)
        return replace(pair, sentence=words.sentence(pair, self.arms[a], self.arms[b], metric, self.sign > 0))


def judge(contests: Sequence[Contest], metric: str) -> tuple[list[list[Pair]], int]:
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


def meeting(order: Sequence[str], baseline: str | None) -> list[Names]:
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
