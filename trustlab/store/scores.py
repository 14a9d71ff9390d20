"""One number for a run from its metrics under each condition."""

import math
from collections.abc import Container
from statistics import fmean

from trustlab.plugin import Contrast, installed
from trustlab.plugin.state import Metrics


def contrasts(conditions: Container[str]) -> dict[str, Contrast]:
    """The metrics that can be worked out for runs with these conditions."""
    return {name: each for name, each in installed().contrasts.items() if each.high in conditions}


def score(metrics: Metrics, metric: str, condition: str | None = None) -> float:
    """A metric under one condition, or else its mean over those without a comma in their name.

    It may be a plugin's contrast of two conditions. NaN where the run has no such metric.
    """
    if contrast := contrasts(metrics).get(metric):
        return score(metrics, contrast.metric, contrast.high) - score(metrics, contrast.metric, contrast.low)
    plain = [name for name in metrics if "," not in name] or list(metrics)
    conditions = [metrics.get(name, {}) for name in ([condition] if condition else plain)]
    values = [found[metric] for found in conditions if metric in found]
    return fmean(values) if values and all(map(math.isfinite, values)) else math.nan
