"""From a long table of scores to a ranking of arms, and a verdict on each pair."""

from dataclasses import replace

import numpy as np

from trustlab.errors import InputError
from trustlab.goal import unclear
from trustlab.report.compare import effects
from trustlab.report.compare import sentences as words
from trustlab.report.compare.pairs import PairTests, correct_together, with_tasks
from trustlab.report.compare.result import Comparison, Profiles
from trustlab.report.compare.samples import Sample, by_arm, normalised, one_score_a_run, scales_differ
from trustlab.report.compare.scores import Scores
from trustlab.stats import pooled
from trustlab.wording import suggestion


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
    scores = scores if task is None else _on(scores, task)
    raw, warnings = one_score_a_run(scores.rows)
    runs = normalised(raw) if normalize else raw
    tasks = sorted({run.task for run in runs}, key=str)
    samples = by_arm(runs, tasks)
    if baseline is not None and baseline not in samples:
        raise InputError(f'there is no arm "{baseline}"{suggestion(baseline, samples)}')
    several = [str(each) for each in tasks] if len(tasks) > 1 else []
    with np.errstate(all="ignore"):
        contest = PairTests(samples, 1 if higher_is_better else -1, baseline)
        [pairs], family = correct_together([contest], scores.metric)
        warnings += words.sample_warnings(
            [*contest.arms.values()], [sample.fewest for sample in samples.values()]
        )
        if several and not normalize and scales_differ(runs):
            warnings.append(words.SCALES_DIFFER)
        factors, left_out = effects.find(scores)
        found = Comparison(
            metric=scores.metric,
            higher_is_better=higher_is_better,
            tasks=several,
            arms=contest.arms,
            pairs=pairs,
            tests=family,
            profiles=_profiles([samples[name] for name in contest.arms]) if several else None,
            warnings=[*scores.warnings, *warnings, *left_out],
            meaning=scores.meaning,
            task=task,
            effects=factors,
        )
        found = with_tasks(found, raw, samples, baseline) if several else found
    return replace(found, metric=f"{scores.metric} (normalised)") if normalize else found


def _on(scores: Scores, task: str) -> Scores:
    tasks = {row.task for row in scores.rows if row.task}
    if not tasks:
        raise InputError(f'these scores name no task, so there is no "{task}" to choose')
    if task not in tasks:
        raise InputError(f'there are no scores on the task "{task}"{suggestion(task, tasks)}')
    alone = f"These p-values are for {task} alone. If you picked it by its scores, go by those of all tasks."
    rows = [row for row in scores.rows if row.task == task]
    return replace(scores, rows=rows, warnings=scores.warnings + (alone,) * (len(tasks) > 1))


def _profiles(samples: list[Sample]) -> Profiles | None:
    scored = [sample for sample in samples if sample.fewest]
    if not scored:
        return None
    values = np.concatenate([scores for sample in scored for scores in sample.tasks])
    thresholds = np.linspace(values.min(), values.max(), 51)
    return Profiles(thresholds, {sample.name: pooled.profile(sample.tasks, thresholds) for sample in scored})
