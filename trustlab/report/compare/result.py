"""What a comparison finds, and its form as strict JSON."""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal

import numpy as np

from trustlab.stats.intervals import LEVEL, Estimate, FloatArray, Student
from trustlab.store.formats import strict

ALPHA = 0.05
FORMAT = 1
ARM = "arm"
"""The factor whose levels are the named arms."""
NO_ESTIMATE = Estimate(math.nan, math.nan, math.nan, 0)

Verdict = Literal["better", "worse", "not distinguishable", "undecided"]
"""`undecided`: an arm has under two seeds, or the one that scores better also fails more often."""


@dataclass(frozen=True)
class Summary:
    """One arm. `n` counts its finished runs, which the figures are of. A figure that can't be had is NaN."""

    name: str
    n: int
    failed_seeds: list[int | str | None]
    mean: Estimate = NO_ESTIMATE
    iqm: Estimate = NO_ESTIMATE
    median: Estimate = NO_ESTIMATE
    sd: float = math.nan
    worst: float = math.nan
    worst_seed: int | str | None = None
    by_iqm: bool = False

    @property
    def score(self) -> Estimate:
        """What it is ranked by."""
        return self.iqm if self.by_iqm else self.mean

    @property
    def failed(self) -> int:
        return len(self.failed_seeds)

    @property
    def failure_rate(self) -> float:
        return self.failed / (self.n + self.failed)


@dataclass(frozen=True)
class Pair:
    """Arm `a` against arm `b`."""

    a: str
    b: str
    paired: bool
    difference: Estimate
    """a − b, in means, or over several tasks in IQMs."""
    p: float
    welch: Student
    improvement: Estimate
    """The chance that a run of `a` is better than a run of `b`."""
    variance_ratio: Estimate
    p_holm: float = math.nan
    verdict: Verdict = "undecided"
    seeds_to_tell: int | None = None
    sentence: str = ""
    level: float = LEVEL
    """Of the difference's interval, which is raised to match the correction of `p_holm`."""


@dataclass(frozen=True)
class OverallPair:
    """Arm `a` against arm `b` over several tasks, from the order of their runs within each task alone."""

    a: str
    b: str
    improvement: Estimate
    """The chance that a run of `a` is better than a run of `b` on the same task."""
    tasks: dict[str, Verdict]
    p: float
    p_holm: float
    verdict: Verdict = "undecided"
    sentence: str = ""
    level: float = LEVEL

    @property
    def unanimous(self) -> Verdict | None:
        """`better` or `worse`, if that is every task's verdict."""
        first, *others = set(self.tasks.values())
        return first if first in ("better", "worse") and not others else None


@dataclass(frozen=True)
class Overall:
    """What several tasks say together, whatever their scales."""

    arms: dict[str, Estimate]
    """From the best to the worst: the chance that a run beats another arm's run on the same task."""
    pairs: list[OverallPair]
    tests: int


@dataclass(frozen=True)
class Profiles:
    """For each arm, the share of its finished runs that score above each threshold."""

    thresholds: FloatArray
    arms: dict[str, Estimate]


@dataclass(frozen=True)
class Effect:
    """One factor of a grid, or the interaction of two. Its arrays have an axis for each."""

    factors: tuple[str, ...]
    task: str | None
    """With several tasks, the one that it is on."""
    within: tuple[str, ...]
    """The named arms that have these factors, unless all do."""
    levels: tuple[list[str], ...]
    means: Estimate
    failed: np.ndarray
    left_out: list[str]
    """Levels at which some arm has under two finished seeds."""
    share: float
    p: float
    bound: float
    """How far apart two levels' true means can be; in an interaction, two such gaps. NaN without noise."""
    p_holm: float = math.nan
    sentence: str = ""

    @property
    def matters(self) -> bool:
        return self.p_holm < ALPHA

    def mean(self, index: Any) -> Estimate:
        return Estimate(*(part[index] for part in self.means))


@dataclass(frozen=True)
class Comparison:
    metric: str
    higher_is_better: bool
    tasks: list[str]
    """Empty unless there are several."""
    arms: dict[str, Summary]
    """From the best to the worst: over several tasks by their pooled IQM, which `pairs` also go by."""
    pairs: list[Pair]
    tests: int
    """How many tests Holm's correction is for."""
    profiles: Profiles | None
    warnings: list[str]
    meaning: str = ""
    """A sentence on what a run's score is, where that is known."""
    task: str | None = None
    """The one that was asked for."""
    by_task: dict[str, "Comparison"] = field(default_factory=dict)
    """With several tasks. One correction covers the pairs of them all."""
    overall: Overall | None = None
    effects: list[Effect] = field(default_factory=list)
    """Of a grid, those that matter first."""

    @property
    def ranking(self) -> list[str]:
        """The order to go by: with several tasks, the one that is free of their scales."""
        return list(self.overall.arms if self.overall else self.arms)

    @property
    def verdicts(self) -> list[Pair] | list[OverallPair]:
        """The pairs to go by, likewise."""
        return self.overall.pairs if self.overall else self.pairs

    @property
    def best(self) -> str | None:
        """The top arm, unless even that has a failed seed or no score."""
        return _name_if_complete(next(iter(self.arms.values())))

    def _standings(self) -> dict[str, Any]:
        return {
            "best": self.best,
            "order": list(self.arms),
            "arms": {name: _arm(arm) for name, arm in self.arms.items()},
            "pairs": [_pair(pair) for pair in self.pairs],
            "tests": self.tests,
        }

    def to_json(self) -> dict[str, Any]:
        document = {
            "format": FORMAT,
            "metric": self.metric,
            "meaning": self.meaning or None,
            "higher_is_better": self.higher_is_better,
            "level": LEVEL,
            "ranked_by": "iqm" if self.tasks else "mean",
            "tasks": self.tasks,
            "task": self.task,
            "effects": [_effect(effect) for effect in self.effects],
            "overall": None,
            "by_task": {task: found._standings() for task, found in self.by_task.items()},
            **self._standings(),
            "profiles": None,
            "warnings": self.warnings,
        }
        if overall := self.overall:
            document["overall"] = {
                "best": _name_if_complete(self.arms[self.ranking[0]]),
                "order": self.ranking,
                "arms": {name: _fields({"improvement": chance}) for name, chance in overall.arms.items()},
                "pairs": [_fields(vars(pair)) for pair in overall.pairs],
                "tests": overall.tests,
            }
        if self.profiles:
            shares = {name: _fields({"share": share}) for name, share in self.profiles.arms.items()}
            document["profiles"] = {"thresholds": self.profiles.thresholds, "arms": shares}
        return strict(document)


def _name_if_complete(arm: Summary) -> str | None:
    return None if arm.failed or math.isnan(arm.score.value) else arm.name


def _fields(fields: dict[str, Any]) -> dict[str, Any]:
    """An estimate becomes NAME and NAME_interval, which is null or its two ends."""
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, Estimate):
            ends = [value.low, value.high]
            flat |= {name: value.value, f"{name}_interval": ends if np.isfinite(ends).all() else None}
        else:
            flat[name] = value
    return flat


def _arm(arm: Summary) -> dict[str, Any]:
    names = ("n", "failed", "failed_seeds", "mean", "iqm", "median", "sd", "worst", "worst_seed")
    return _fields({name: getattr(arm, name) for name in names})


def _effect(effect: Effect) -> dict[str, Any]:
    names = ("factors", "task", "within", "share", "p", "p_holm", "matters", "bound", "sentence")
    columns = zip(product(*effect.levels), effect.failed.flat, *map(np.ravel, effect.means), strict=True)
    levels = [
        _fields({"values": values, "mean": Estimate(*mean), "n": mean[-1], "failed": failed})
        for values, failed, *mean in columns
    ]
    return {name: getattr(effect, name) for name in names} | {"levels": levels}


def _pair(pair: Pair) -> dict[str, Any]:
    return _fields(vars(pair) | {"welch": {"t": pair.welch.t, "df": pair.welch.df, "p": pair.welch.p}})
