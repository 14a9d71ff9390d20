"""What a study, or a sweep with `until`, has found so far. One left by an earlier spec doesn't count."""

import math
from typing import TYPE_CHECKING, Any

from trustlab.plugin.run import Arm
from trustlab.store.sweep import Sweep

if TYPE_CHECKING:
    from trustlab.stats.intervals import Estimate

STUDY = "study.json"
SEQUENTIAL = "until.json"
TEST_LABEL = {"seeds": "test"}
"""Marks the arms with which a study confirms its finalists."""
TASK_BEST_LABEL = {"seeds": "task-best"}
"""Marks a task's own best point, on the test seeds of that task alone."""

StudyResult = dict[str, Any]


def is_study(sweep: Sweep) -> bool:
    return bool(sweep.manifest.spec.get("search"))


def study(sweep: Sweep) -> StudyResult | None:
    return sweep.read(STUDY) if is_study(sweep) else None


def searches(study: StudyResult) -> dict[str | None, StudyResult]:
    """The study as each of its arms sees it, with its own points; or under None, as it is."""
    return {name: study | part for name, part in study["arms"].items()} if "arms" in study else {None: study}


def sequential(sweep: Sweep) -> StudyResult | None:
    return sweep.read(SEQUENTIAL) if sweep.manifest.spec.get("until") else None


def tested_arms(sweep: Sweep) -> list[Arm]:
    """A study's arms on its test seeds."""
    return [arm for arm in sweep.arms if TEST_LABEL.items() <= arm.labels.items()]


def comparable_arms(sweep: Sweep) -> list[Arm]:
    """All arms, but of a study only the tested ones, or until it has some its fully trained points."""
    if not is_study(sweep):
        return sweep.arms
    most = max((len(arm.seeds) for arm in sweep.arms), default=0)
    return tested_arms(sweep) or [arm for arm in sweep.arms if arm.fraction == 1 and len(arm.seeds) == most]


def estimate(stored: StudyResult | None) -> "Estimate":
    """From its JSON, where null stands for NaN."""
    from trustlab.stats.intervals import Estimate  # SciPy would hold up a sweep's start.

    value, low, high, n = ((stored or {}).get(name) for name in Estimate._fields)
    value, low, high = (math.nan if number is None else number for number in (value, low, high))
    return Estimate(value, low, high, n or 0)
