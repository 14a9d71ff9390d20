"""Sweeps whose results decide what trains next: studies (`planning`) and seeds until decided (`sequential`).

In a study, `sampling` proposes `points`, `tuning` trains each on the same seeds, and `finalists` confirms the
best on new ones. `outcome` and `database` record it.
"""

from trustlab.sweep.study.planning import check_starts, plan

__all__ = ["check_starts", "plan"]
