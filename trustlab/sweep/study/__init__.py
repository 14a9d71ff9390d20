"""Studies: Optuna proposes points, every point trains on the same seeds, and new seeds confirm the best."""

from trustlab.sweep.study.planning import check_starts, plan

__all__ = ["check_starts", "plan"]
