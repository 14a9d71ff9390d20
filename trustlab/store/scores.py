"""One number for a run from its metrics under each condition."""

import math
from statistics import fmean

from trustlab.state import Metrics


def score(metrics: Metrics, metric: str, condition: str | None = None) -> float:
    """A metric under one condition, or else its mean over those that are no attack (have no comma).

    `slope` is the composite at r = 0.8 less that at r = 0.2. NaN where the run has no such metric.
    """
    if metric == "slope" and "r=0.8" in metrics:
        return score(metrics, "composite", "r=0.8") - score(metrics, "composite", "r=0.2")
    plain = [name for name in metrics if "," not in name] or list(metrics)
    conditions = [metrics.get(name, {}) for name in ([condition] if condition else plain)]
    values = [found[metric] for found in conditions if metric in found]
    return fmean(values) if values and all(map(math.isfinite, values)) else math.nan
