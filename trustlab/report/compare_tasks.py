"""Several tasks: the verdicts on each, and an overall one that no task's scale can sway."""

import math
from dataclasses import replace

import numpy as np

from trustlab.report import compare_words as words
from trustlab.report.compare_pairs import Contest, judge, meeting, rank, verdict
from trustlab.report.compare_result import ALPHA, NOTHING, Comparison, Edge, Overall, Pair, Summary, Verdict
from trustlab.report.compare_samples import Sample, by_arm
from trustlab.report.compare_scores import Score
from trustlab.stats import differences
from trustlab.stats.intervals import Estimate

REVERSED: dict[Verdict, Verdict] = {"better": "worse", "worse": "better"}


def with_tasks(
    pooled: Comparison, runs: list[Score], samples: dict[str, Sample], baseline: str | None
) -> Comparison:
    """Adds `by_task` and `overall`."""
    sign, arms = 1 if pooled.higher_is_better else -1, pooled.arms
    merits = {name: [sign * s for s in sample.tasks] for name, sample in samples.items() if sample.fewest}
    chances = _against_the_rest(merits)
    # Rounding lets equal chances tie, whatever order they were summed in.
    order = sorted(arms, key=lambda name: rank(arms[name], round(chances.get(name, NOTHING).value, 12)))
    names = meeting(order, baseline)

    on: dict[str, list[Score]] = {task: [] for task in pooled.tasks}
    for run in runs:
        on[str(run.task)].append(run)
    contests = [Contest(by_arm(own, [own[0].task]), sign, baseline, names) for own in on.values()]
    pairs, family = judge(contests, pooled.metric)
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
        chance = differences.improvement(merits[a], merits[b], level) if {a, b} <= merits.keys() else NOTHING
        each = {task: found.get((a, b), "undecided") for task, found in verdicts.items()}
        edge = Edge(a, b, chance, each, p.get((a, b), math.nan), adjusted.get((a, b), math.nan), level=level)
        edge = replace(edge, verdict=_overall_verdict(edge, arms[a], arms[b]))
        if edge.unanimous and edge.p_holm >= ALPHA:  # The tasks' tests decided, so this isn't their interval.
            edge = replace(edge, improvement=chance._replace(low=math.nan, high=math.nan))
        edges.append(replace(edge, sentence=words.across_tasks(edge, arms[a], arms[b], sign > 0)))
    overall = Overall({name: chances.get(name, NOTHING) for name in order}, edges, tests)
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


def _overall_verdict(edge: Edge, a: Summary, b: Summary) -> Verdict:
    """A rank test can't use shared seeds, so the tasks' own tests settle it too where they all agree."""
    if math.isnan(edge.p_holm):
        return "undecided"
    return edge.unanimous or verdict(a, b, edge.improvement.value - 0.5, edge.p_holm)
