"""From a long table of scores to a ranking of arms, and a verdict on each pair."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from trustlab.errors import InputError
from trustlab.report import compare_words as words
from trustlab.report.compare_result import ALPHA, Comparison, Pair, Profiles, Summary, Verdict
from trustlab.report.compare_scores import Score, Scores
from trustlab.stats import differences, intervals, pooled
from trustlab.stats.intervals import Estimate, FloatArray, Student
from trustlab.wording import suggestion

ALL_PAIRS_UP_TO = 6
PAIR_WHEN_SHARING = 0.8
NOTHING = Estimate(math.nan, math.nan, math.nan, 0)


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


@dataclass(frozen=True)
class Unseeded:
    """Stands for the seed of a run that names none. It sorts by score, so the rows' order doesn't matter."""

    value: float
    row: int


def compare(scores: Scores, baseline: str | None = None, normalize: bool = False) -> Comparison:
    """Ranks arms by their mean, or over several tasks by their pooled IQM.

    Every pair is judged if there are few arms; else the best, or the `baseline`, against each other arm.
    `normalize` first puts each task's scores on a scale from its worst run to its best, 0 to 1.
    """
    if not scores.rows:
        raise InputError("there are no finished runs to compare")
    runs, warnings = _one_score_a_run(scores.rows)
    runs = _normalised(runs) if normalize else runs
    tasks = sorted({run.task for run in runs}, key=str)
    samples = _samples(runs, tasks)
    if baseline is not None and baseline not in samples:
        raise InputError(f'there is no arm "{baseline}"{suggestion(baseline, samples)}')
    sign = 1 if scores.higher_is_better else -1
    with np.errstate(all="ignore"):
        summaries = [_summary(sample, sign, len(tasks) > 1) for sample in samples.values()]
        arms = {arm.name: arm for arm in sorted(summaries, key=lambda arm: _rank(arm, sign))}
        pairs, family = _pairs(arms, samples, baseline, sign)
    several = [str(task) for task in tasks] if len(tasks) > 1 else []
    warnings += words.cautions(list(arms.values()), [sample.fewest for sample in samples.values()])
    if several and not normalize and _scales_differ(runs):
        warnings.append(words.SCALES_DIFFER)
    return Comparison(
        metric=f"{scores.metric} (normalised)" if normalize else scores.metric,
        higher_is_better=scores.higher_is_better,
        tasks=several,
        arms=arms,
        pairs=pairs,
        tests=family,
        profiles=_profiles([samples[name] for name in arms]) if several else None,
        warnings=[*scores.warnings, *warnings],
    )


def _one_score_a_run(rows: Sequence[Score]) -> tuple[list[Score], list[str]]:
    """Rows with the same seed are episodes of one run: they say nothing of the spread between seeds."""
    episodes: dict[tuple[str, Any, str | None], list[float]] = defaultdict(list)
    for index, (arm, seed, value, task) in enumerate(rows):
        episodes[arm, Unseeded(value, index) if seed is None else seed, task].append(value)
    runs = [
        Score(arm, seed, sum(values) / len(values), task) for (arm, seed, task), values in episodes.items()
    ]
    if len(runs) == len(rows):
        return runs, []
    arm, seed, _ = max(episodes, key=lambda run: len(episodes[run]))
    return runs, [f"Rows that share a seed are averaged as episodes of one run, as for seed {seed} of {arm}."]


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
    sizes = [max(abs(low), abs(high)) for low, high in _ranges(runs).values()]
    return bool(sizes) and max(sizes) > 3 * min(sizes)


def _samples(runs: list[Score], tasks: list[str | None]) -> dict[str, Sample]:
    place = {task: index for index, task in enumerate(tasks)}
    samples = {arm: Sample(arm, [{} for _ in tasks], []) for arm in dict.fromkeys(run.arm for run in runs)}
    for run in runs:
        if math.isfinite(run.value):
            samples[run.arm].finished[place[run.task]][run.seed] = run.value
        else:
            samples[run.arm].failed.append(_shown(run.seed))
    return samples


def _shown(seed: Any) -> int | str | None:
    return None if isinstance(seed, Unseeded) else seed


def _summary(sample: Sample, sign: int, several_tasks: bool) -> Summary:
    n = sum(map(len, sample.finished))
    if not sample.fewest:
        return Summary(sample.name, n, sample.failed, NOTHING, NOTHING, NOTHING, math.nan, math.nan, None)
    values = np.concatenate(sample.tasks)
    seed, worst = min(
        (run for runs in sample.finished for run in runs.items()), key=lambda run: sign * run[1]
    )
    median = intervals.median_interval(values)
    return Summary(
        name=sample.name,
        n=n,
        failed_seeds=sample.failed,
        mean=differences.task_mean(sample.tasks).interval(),
        iqm=sample.pool.student().interval() if several_tasks else intervals.iqm_interval(values),
        median=median if sample.fewest > 1 else median._replace(low=math.nan, high=math.nan),
        sd=np.sqrt(differences.seed_variance(sample.tasks)),
        worst=worst,
        worst_seed=_shown(seed),
        by_iqm=several_tasks,
    )


def _rank(arm: Summary, sign: int) -> tuple[Any, ...]:
    unscored = math.isnan(arm.score.value)
    return unscored, arm.failure_rate, 0 if unscored else -sign * arm.score.value, arm.name


def _pairs(
    arms: dict[str, Summary], samples: dict[str, Sample], baseline: str | None, sign: int
) -> tuple[list[Pair], int]:
    """The pairs, and the number of tests that Holm's correction is for."""
    best, *others = arms
    if baseline is not None:
        names = [(name, baseline) for name in arms if name != baseline]
    else:
        names = list(combinations(arms, 2)) if len(arms) <= ALL_PAIRS_UP_TO else [(best, b) for b in others]
    testable = {name for name in arms if samples[name].fewest > 1}
    tests = {(a, b): _test(samples[a], samples[b], sign) for a, b in names if {a, b} <= testable}
    # The best arm was picked by its scores, so any of the pairs could have been one of these.
    family = len(tests) if baseline is not None else math.comb(len(testable), 2)
    p = np.nan_to_num([test.p for _, test, _ in tests.values()], nan=1)
    adjusted = dict(zip(tests, differences.holm(p, family), strict=True))
    pairs = []
    for a, b in names:
        if (a, b) in tests:
            pair, test, seeds = tests[a, b]
            verdict = _verdict(arms[a], arms[b], sign * test.value, adjusted[a, b])
            pair = replace(pair, p_holm=adjusted[a, b], verdict=verdict)
            if verdict == "not distinguishable":
                needed = max(differences.seeds_to_tell(test, seeds, ALPHA / family), seeds + 1)
                pair = replace(pair, seeds_to_tell=int(needed) if needed < 1e9 else None)
        else:
            gap = NOTHING._replace(value=arms[a].score.value - arms[b].score.value)
            pair = Pair(a, b, False, gap, math.nan, Student(*[math.nan] * 4), NOTHING, NOTHING)
        pairs.append(replace(pair, sentence=words.sentence(pair, arms[a], arms[b])))
    return pairs, family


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
    ratio = differences.variance_ratio(a.tasks, b.tasks)
    seeds = round(2 / (1 / x.fewest + 1 / y.fewest))
    return Pair(a.name, b.name, paired, test.interval(), test.p, welch, improvement, ratio), test, seeds


def _verdict(a: Summary, b: Summary, lead: float, p: float) -> Verdict:
    if p >= ALPHA:
        return "not distinguishable"
    ahead, behind = (a, b) if lead > 0 else (b, a)
    if ahead.failure_rate > behind.failure_rate:
        return "undecided"
    return "better" if lead > 0 else "worse"


def _profiles(samples: list[Sample]) -> Profiles | None:
    scored = [sample for sample in samples if sample.fewest]
    if not scored:
        return None
    values = np.concatenate([scores for sample in scored for scores in sample.tasks])
    thresholds = np.linspace(values.min(), values.max(), 51)
    return Profiles(thresholds, {sample.name: pooled.profile(sample.tasks, thresholds) for sample in scored})
