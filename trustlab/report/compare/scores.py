"""The long table that a comparison starts from, and how a stored sweep becomes one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trustlab.errors import InputError
from trustlab.goal import usual_goal
from trustlab.plugin.run import Arm
from trustlab.report.summary import display_name
from trustlab.spec.document import as_document, flatten
from trustlab.store.results import studies
from trustlab.store.results.descriptions import describe_score
from trustlab.store.results.scores import ambiguous, contrasts
from trustlab.store.sweep import Sweep
from trustlab.wording import suggestion

Labels = Mapping[str, Mapping[str, str]]
"""Each arm's level of each factor."""


class Score(NamedTuple):
    """One run. A value that isn't finite marks a failed or diverged seed; a seed of None pairs with none."""

    arm: str
    seed: int | str | None
    value: float
    task: str | None = None


@dataclass(frozen=True)
class Scores:
    rows: Sequence[Score]
    metric: str = "value"
    higher_is_better: bool | None = True
    """None where the metric's name reads both ways, or sweeps disagree."""
    warnings: tuple[str, ...] = ()
    meaning: str = ""
    """A sentence on what a run's score is."""
    labels: Labels = field(default_factory=dict)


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


def higher_by_name(metric: str) -> bool | None:
    goal = usual_goal(metric)
    return None if goal is None else goal == "max"


def _higher_is_better(sweep: Sweep, metric: str) -> bool | None:
    """As the spec says for its own metric, as the environment does for its headline, or else by the name."""
    if metric == sweep.manifest.metric:
        return sweep.manifest.higher_is_better
    if envs := [arm.settings.env for arm in sweep.arms if arm.settings.env.headline == metric]:
        return all(env.higher_is_better for env in envs)
    return higher_by_name(metric)


def check_metric(sweep: Sweep, arms: Sequence[Arm], metric: str, condition: str | None) -> None:
    """Refuses a metric or condition that finished runs don't have, lest they all read as failed."""
    found = [sweep.metrics(arm, run, bool(condition), metric) for arm in arms for run in arm.runs]
    if problem := ambiguous(found, metric):
        raise InputError(f"in {sweep.name}, {problem}")
    conditions = {name: None for metrics in found for name in metrics}
    if condition and conditions and condition not in conditions:
        raise InputError(f'{sweep.name} has no condition "{condition}"{suggestion(condition, conditions)}')
    names = {name for metrics in found for at in metrics if condition in (None, at) for name in metrics[at]}
    if conditions and metric not in names and metric not in contrasts(conditions):
        raise InputError(f'{sweep.name} has no metric "{metric}"; it has {", ".join(sorted(names))}')


def sweep_scores(
    sweep: Sweep, metric: str | None = None, condition: str | None = None, arms: Sequence[Arm] | None = None
) -> Scores:
    """The scores of `arms`: by default all, or for a study those on its test seeds."""
    warnings: list[str] = []
    labels: Labels = {}
    if arms is None:
        arms, warnings, labels = studies.comparable_arms(sweep), _caveats(sweep), grid_labels(sweep)
    metric = metric or sweep.manifest.metric
    check_metric(sweep, arms, metric, condition)
    rows, unfinished = [], 0
    # Arms that set their own environment are rivals on one task, which then has no name.
    ids = {arm.settings.env.id for arm in arms}
    only = next(iter(ids)) if len(ids) == 1 and ids != {"none"} else None
    if len(ids - {"none"}) > 1 and not any(arm.task for arm in arms):
        warnings.append(
            'These arms are on different environments. A list under "env" would judge each apart.'
        )
    for arm in arms:
        scores = sweep.scores(arm, metric, condition)
        name, task = display_name(arm), arm.task or only
        if not _measures(sweep, arm, metric, condition):
            warnings.append(f"{arm.name} is left out: its runs don't measure {metric}.")
            continue
        rows += [Score(name, seed, value, task) for seed, value in scores.items()]
        unfinished += len(arm.runs) - len(scores)
    if unfinished:
        warnings.append(f"Runs that have not finished are left out: {unfinished:,}.")
    name = f"{metric} at {condition}" if condition else metric
    said = describe_score(sweep, arms, metric, condition)
    higher = _studied(sweep).get(name, _higher_is_better(sweep, metric))
    return Scores(rows, name, higher, tuple(warnings), said, labels)


def grid_labels(sweep: Sweep) -> Labels:
    """Empty without a grid. Named arms that set one key and no other are levels of that key."""
    axes = {axis for arm in sweep.arms for axis in arm.labels}
    if studies.is_study(sweep) or axes <= {"task", "arm"}:
        return {}
    named = (sweep.manifest.spec.get("arms") or {}).values()
    keys = {key for arm in named for key in flatten(as_document(arm or {}, ""))}
    only = len(keys) == 1 and not keys & axes and not any("grid" in (arm or ()) for arm in named)
    renamed = {"arm": min(keys)} if only else {}
    return {
        display_name(arm): {renamed.get(axis, axis): at for axis, at in arm.labels.items() if axis != "task"}
        for arm in sweep.arms
    }


def _studied(sweep: Sweep) -> dict[str, bool]:
    """Whether higher is better for each objective of a study, which may have its own `goal`."""
    objectives = (sweep.read(studies.STUDY) or {}).get("objectives", ()) if studies.is_study(sweep) else ()
    return {each["name"]: each["higher_is_better"] for each in objectives}


def _measures(sweep: Sweep, arm: Arm, metric: str, condition: str | None) -> bool:
    done = [metrics for run in arm.runs if (metrics := sweep.metrics(arm, run, bool(condition), metric))]
    cells = (values for metrics in done for at, values in metrics.items() if condition in (None, at))
    return not done or any(metric in values for values in cells) or any(metric in contrasts(m) for m in done)


def _caveats(sweep: Sweep) -> list[str]:
    if studies.is_study(sweep):
        if studies.tested_arms(sweep):
            return ["These are the study's test seeds. Its tuning seeds would flatter the winner."]
        return ["The study has not reached its test seeds. Tuning scores flatter the best points."]
    if decision := studies.sequential(sweep):
        looked = "Seeds were added after looking at the scores, which these p-values don't allow for."
        return [f"{looked} Go by the sequential test: {decision['sentence']}"]
    return []
