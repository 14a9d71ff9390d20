"""One number for a run from its metrics under each condition."""

import math
from collections.abc import Container, Iterable
from statistics import fmean

from trustlab.plugin import Contrast, installed
from trustlab.plugin.score import ambiguity, matches, short_name
from trustlab.plugin.state import Metrics, scored_conditions


def contrasts(conditions: Container[str]) -> dict[str, Contrast]:
    """The metrics that can be worked out for runs with these conditions."""
    return {name: each for name, each in installed().contrasts.items() if each.high in conditions}


def score(metrics: Metrics, metric: str, condition: str | None = None) -> float:
    """A metric under one condition, or else its mean over those that count towards a score.

    It may be a plugin's contrast of two conditions. NaN where the run has no such metric.
    """
    if contrast := contrasts(metrics).get(metric):
        return score(metrics, contrast.metric, contrast.high) - score(metrics, contrast.metric, contrast.low)
    conditions = [metrics.get(name, {}) for name in scored_conditions(metrics, condition)]
    values = [found[metric] for found in conditions if metric in found]
    return fmean(values) if values and all(map(math.isfinite, values)) else math.nan


def named(metrics: Metrics, wanted: str) -> Metrics:
    """A run's stored metrics, with `wanted` if it means one of them, and no long name that isn't needed."""
    shown = {}
    for condition, values in metrics.items():
        kept = {n: x for n, x in values.items() if short_name(n) == n or short_name(n) not in values}
        if len(found := matches(wanted, values)) == 1:
            kept[wanted] = values[found[0]]
        shown[condition] = kept
    return shown


def ambiguous(runs: Iterable[Metrics], wanted: str) -> str | None:
    """The refusal of a name that could mean several of a run's metrics."""
    found = (matches(wanted, values) for metrics in runs for values in metrics.values())
    rivals = {name for names in found if len(names) > 1 for name in names}
    return ambiguity(wanted, rivals) if rivals else None
