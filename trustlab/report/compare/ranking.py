"""From a long table of scores to a ranking of arms, and a verdict on each pair."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, TypeVar

import numpy as np

from trustlab.errors import InputError
from trustlab.goal import unclear
from trustlab.report.compare import effects, sentences
from trustlab.report.compare.result import (
    ALPHA,
    NO_ESTIMATE,
    Comparison,
    Overall,
    OverallPair,
    Pair,
    Profiles,
    Summary,
    Verdict,
)
from trustlab.report.compare.scores import Score, Scores, Unseeded, one_score_a_run
from trustlab.stats import differences, intervals, pooled
from trustlab.stats.intervals import Estimate, FloatArray, Student
from trustlab.wording import suggestion

ALL_PAIRS_UP_TO = 6
PAIR_WHEN_SHARING = 0.8
REVERSED: dict[Verdict, Verdict] = {"better": "worse", "worse": "better"}

Names = tuple[str, str]
Key = TypeVar("Key")


def compare(
    scores: Scores, baseline: str | None = None, normalize: bool = False, task: str | None = None
) -> Comparison:
    """Ranks arms by their mean. Several tasks are judged one by one, overall, and by their pooled IQM.

    Every pair is judged if there are few arms; else the best, or the `baseline`, against each other arm.
    `normalize` puts each task's scores on a scale from its worst run to its best, 0 to 1, before pooling.
    """
    if not scores.rows:
        raise InputError("there are no finished runs to compare")
    if (higher_is_better := scores.higher_is_better) is None:
        raise InputError(unclear(scores.metric, "add --higher-is-better or --lower-is-better"))
    scores = scores if task is None else _on_task(scores, task)
    raw, warnings = one_score_a_run(scores.rows)
    runs = _normalised(raw) if normalize else raw
    tasks = sorted({run.task for run in runs}, key=str)
    samples = _by_arm(runs, tasks)
    if baseline is not None and baseline not in samples:
        raise InputError(f'there is no arm "{baseline}"{suggestion(baseline, samples)}')
    several = [str(each) for each in tasks] if len(tasks) > 1 else []
    with np.errstate(all="ignore"):
        tested = PairTests(samples, 1 if higher_is_better else -1, baseline)
        [pairs], family = _correct_together([tested], scores.metric)
        seeds = [sample.fewest for sample in samples.values()]
        warnings += sentences.sample_warnings([*tested.arms.values()], seeds)
        if several and not normalize and _scales_differ(runs):
            warnings.append(sentences.SCALES_DIFFER)
        factors, left_out = effects.find(scores)
        found = Comparison(
            metric=scores.metric,
            higher_is_better=higher_is_better,
            tasks=several,
            arms=tested.arms,
            pairs=pairs,
            tests=family,
            profiles=_profiles([samples[name] for name in tested.arms]) if several else None,
            warnings=[*scores.warnings, *warnings, *left_out],
            meaning=scores.meaning,
            task=task,
            effects=factors,
        )
        found = _with_tasks(found, raw, samples, baseline) if several else found
    return replace(found, metric=f"{scores.metric} (normalised)") if normalize else found


def _on_task(scores: Scores, task: str) -> Scores:
    tasks = {row.task for row in scores.rows if row.task}
    if not tasks:
        raise InputError(f'these scores name no task, so there is no "{task}" to choose')
    if task not in tasks:
        raise InputError(f'there are no scores on the task "{task}"{suggestion(task, tasks)}')
    alone = f"These p-values are for {task} alone. If you picked it by its scores, go by those of all tasks."
    rows = [row for row in scores.rows if row.task == task]
    return replace(scores, rows=rows, warnings=scores.warnings + (alone,) * (len(tasks) > 1))


def _ranges(runs: list[Score]) -> dict[str | None, tuple[float, float]]:
    values = defaultdict(list)
    for run in runs:
        if math.isfinite(run.value):
            values[run.task].append(run.value)
    return {task: (min(found), max(found)) for task, found in values.items()}


def _normalised(runs: list[Score]) -> list[Score]:
    ranges = _ranges(runs)
    bounds = [ranges.get(run.task, (0, 1)) for run in runs]
    return [
        run._replace(value=(run.value - low) / (high - low or 1))
        for run, (low, high) in zip(runs, bounds, strict=True)
    ]


def _scales_differ(runs: list[Score]) -> bool:
    ranges = _ranges(runs).values()
    sizes = [max(abs(low), abs(high)) for low, high in ranges]
    signs_differ = any(high < 0 for _, high in ranges) and any(low > 0 for low, _ in ranges)
    return bool(sizes) and (signs_differ or max(sizes) > 3 * min(sizes))


@dataclass
class Sample:
    """One arm's finished runs, by task and seed, and the seeds that failed."""

    name: str
    finished: list[dict[Any, float]]
    failed: list[Any]

    @cached_property
    def tasks(self) -> list[FloatArray]:
        return [np.array([runs[seed] for seed in sorted(runs, key=repr)]) for runs in self.finished]

    @cached_property
    def pool(self) -> pooled.Pooled:
        return pooled.pool(self.tasks)

    @property
    def fewest(self) -> int:
        return min(map(len, self.finished))

    def on(self, seeds: list[set[Any]]) -> "Sample":
        kept = [{seed: runs[seed] for seed in some} for runs, some in zip(self.finished, seeds, strict=True)]
        return self if kept == self.finished else Sample(self.name, kept, self.failed)


def _by_arm(runs: list[Score], tasks: list[str | None]) -> dict[str, Sample]:
    place = {task: index for index, task in enumerate(tasks)}
    samples = {arm: Sample(arm, [{} for _ in tasks], []) for arm in dict.fromkeys(run.arm for run in runs)}
    for run in runs:
        if math.isfinite(run.value):
            samples[run.arm].finished[place[run.task]][run.seed] = run.value
        else:
            samples[run.arm].failed.append(_seed_or_none(run.seed))
    return samples


def _seed_or_none(seed: Any) -> int | str | None:
    return None if isinstance(seed, Unseeded) else seed


def _summary(sample: Sample, sign: int) -> Summary:
    n, several_tasks = sum(map(len, sample.finished)), len(sample.finished) > 1
    if not sample.fewest:
        return Summary(sample.name, n, sample.failed)
    values = np.concatenate(sample.tasks)
    seed, worst = min(
        (run for runs in sample.finished for run in runs.items()), key=lambda run: sign * run[1]
    )
    median = intervals.median_interval(values)
    return Summary(
        name=sample.name,
        n=n,
        failed_seeds=sample.failed,
        mean=differences.task_mean_interval(sample.tasks),
        iqm=sample.pool.student().interval() if several_tasks else intervals.iqm_interval(values),
        median=median if sample.fewest > 1 else median._replace(low=math.nan, high=math.nan),
        sd=np.sqrt(differences.seed_variance(sample.tasks)),
        worst=worst,
        worst_seed=_seed_or_none(seed),
        by_iqm=several_tasks,
    )


def _profiles(samples: list[Sample]) -> Profiles | None:
    scored = [sample for sample in samples if sample.fewest]
    if not scored:
        return None
    values = np.concatenate([scores for sample in scored for scores in sample.tasks])
    thresholds = np.linspace(values.min(), values.max(), 51)
    return Profiles(thresholds, {sample.name: pooled.profile(sample.tasks, thresholds) for sample in scored})


class PairTests:
    """Arms in order, with tests of pairs of them. `also` are pairs to test whatever the order."""

    def __init__(
        self, samples: dict[str, Sample], sign: int, baseline: str | None, also: Iterable[Names] = ()
    ) -> None:
        self.sign = sign
        summaries = [_summary(sample, sign) for sample in samples.values()]
        self.arms = {arm.name: arm for arm in sorted(summaries, key=lambda a: _rank(a, sign * a.score.value))}
        own = _pairs_to_test(list(self.arms), baseline)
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
            outcome = _verdict(self.arms[a], self.arms[b], self.sign * test.value, p_holm)
            pair = replace(pair, difference=test.interval(level), level=level, p_holm=p_holm, verdict=outcome)
            if outcome == "not distinguishable":
                needed = max(differences.seeds_to_tell(test, seeds, ALPHA / family), seeds + 1)
                pair = replace(pair, seeds_to_tell=int(needed) if needed < 1e9 else None)
        else:
            gap = NO_ESTIMATE._replace(value=self.arms[a].score.value - self.arms[b].score.value)
            pair = Pair(a, b, False, gap, math.nan, Student(*[math.nan] * 4), NO_ESTIMATE, NO_ESTIMATE)
        sentence = sentences.sentence(pair, self.arms[a], self.arms[b], metric, self.sign > 0)
        return replace(pair, sentence=sentence)


def _correct_together(groups: Sequence[PairTests], metric: str) -> tuple[list[list[Pair]], int]:
    """Each group's pairs, and the number of tests, in them all, that Holm's correction is for."""
    family = sum(each.family for each in groups)
    p = {(each, names): test.p for each in groups for names, (_, test, _) in each.tests.items()}
    adjusted, level = _holm(p, family)
    return [
        [
            each.pair(*names, metric, adjusted.get((each, names), math.nan), family, level)
            for names in each.names
        ]
        for each in groups
    ], family


def _holm(p: dict[Key, float], family: int) -> tuple[dict[Key, float], float]:
    """The corrected p-values, and the level at which intervals agree with them."""
    adjusted = differences.holm(np.nan_to_num([*p.values()], nan=1), family)
    return dict(zip(p, adjusted, strict=True)), differences.holm_level(adjusted, family, ALPHA)


def _rank(arm: Summary, merit: float) -> tuple[bool, float, float, str]:
    """A key that sorts the best first."""
    return math.isnan(merit), arm.failure_rate, 0 if math.isnan(merit) else -merit, arm.name


def _pairs_to_test(order: Sequence[str], baseline: str | None) -> list[Names]:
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


def _verdict(a: Summary, b: Summary, lead: float, p: float) -> Verdict:
    if p >= ALPHA:
        return "not distinguishable"
    ahead, behind = (a, b) if lead > 0 else (b, a)
    if ahead.failure_rate > behind.failure_rate:
        return "undecided"
    return "better" if lead > 0 else "worse"


def _with_tasks(
    found: Comparison, runs: list[Score], samples: dict[str, Sample], baseline: str | None
) -> Comparison:
    """Adds the verdicts on each task, and an overall one that no task's scale can sway."""
    sign, arms = 1 if found.higher_is_better else -1, found.arms
    merits = {name: [sign * s for s in sample.tasks] for name, sample in samples.items() if sample.fewest}
    chances = _against_the_rest(merits)
    # Rounding lets equal chances tie, whatever order they were summed in.
    order = sorted(arms, key=lambda name: _rank(arms[name], round(chances.get(name, NO_ESTIMATE).value, 12)))
    names = _pairs_to_test(order, baseline)

    on: dict[str, list[Score]] = {task: [] for task in found.tasks}
    for run in runs:
        on[str(run.task)].append(run)
    groups = [PairTests(_by_arm(own, [own[0].task]), sign, baseline, names) for own in on.values()]
    pairs, family = _correct_together(groups, found.metric)
    by_task = {
        task: Comparison(found.metric, found.higher_is_better, [], tested.arms, own, family, None, [])
        for task, tested, own in zip(on, groups, pairs, strict=True)
    }

    testable = {name for name in merits if samples[name].fewest > 1}
    p = {(a, b): differences.improvement_p(merits[a], merits[b]) for a, b in names if {a, b} <= testable}
    tests = len(p) if baseline is not None else math.comb(len(testable), 2)
    adjusted, level = _holm(p, tests)
    verdicts = dict(zip(on, map(_both_ways, pairs), strict=True))
    overall_pairs = []
    for a, b in names:
        chance = (
            differences.improvement(merits[a], merits[b], level) if {a, b} <= merits.keys() else NO_ESTIMATE
        )
        each = {task: its.get((a, b), "undecided") for task, its in verdicts.items()}
        pair = OverallPair(
            a, b, chance, each, p.get((a, b), math.nan), adjusted.get((a, b), math.nan), level=level
        )
        pair = replace(pair, verdict=_overall_verdict(pair, arms[a], arms[b]))
        if pair.unanimous and pair.p_holm >= ALPHA:  # The tasks' tests decided, so this isn't their interval.
            pair = replace(pair, improvement=chance._replace(low=math.nan, high=math.nan))
        overall_pairs.append(replace(pair, sentence=sentences.across_tasks(pair, arms[a], arms[b], sign > 0)))
    overall = Overall({name: chances.get(name, NO_ESTIMATE) for name in order}, overall_pairs, tests)
    return replace(found, by_task=by_task, overall=overall)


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


def _overall_verdict(pair: OverallPair, a: Summary, b: Summary) -> Verdict:
    """A rank test can't use shared seeds, so the tasks' own tests settle it too where they all agree."""
    if math.isnan(pair.p_holm):
        return "undecided"
    return pair.unanimous or _verdict(a, b, pair.improvement.value - 0.5, pair.p_holm)
