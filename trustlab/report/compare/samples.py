"""From a long table of scores to each arm's runs, by task and seed, and their summary."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trustlab.report.compare.result import NO_ESTIMATE, Summary
from trustlab.report.compare.scores import Score
from trustlab.stats import differences, intervals, pooled
from trustlab.stats.intervals import FloatArray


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


def one_score_a_run(rows: Sequence[Score]) -> tuple[list[Score], list[str]]:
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


def normalised(runs: list[Score]) -> list[Score]:
    ranges = _ranges(runs)
    bounds = [ranges.get(run.task, (0, 1)) for run in runs]
    return [
        run._replace(value=(run.value - low) / (high - low or 1))
        for run, (low, high) in zip(runs, bounds, strict=True)
    ]


def scales_differ(runs: list[Score]) -> bool:
    ranges = _ranges(runs).values()
    sizes = [max(abs(low), abs(high)) for low, high in ranges]
    signs_differ = any(high < 0 for _, high in ranges) and any(low > 0 for low, _ in ranges)
    return bool(sizes) and (signs_differ or max(sizes) > 3 * min(sizes))


def by_arm(runs: list[Score], tasks: list[str | None]) -> dict[str, Sample]:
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


def summary(sample: Sample, sign: int) -> Summary:
    n, several_tasks = sum(map(len, sample.finished)), len(sample.finished) > 1
    if not sample.fewest:
        return Summary(
            sample.name, n, sample.failed, NO_ESTIMATE, NO_ESTIMATE, NO_ESTIMATE, math.nan, math.nan, None
        )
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
        worst_seed=_shown(seed),
        by_iqm=several_tasks,
    )
