"""The loader that a trained run's `MLmodel` file names, so its name is part of the stored format."""

from pathlib import Path
from typing import Any

import numpy as np

from trustlab.errors import InputError
from trustlab.plugin import Policy, Run, Spaces, trainer_of
from trustlab.spec.resolve import restore
from trustlab.store import formats
from trustlab.store.run import checkpoint
from trustlab.store.run.records import CHECKPOINT


class PolicyModel:
    def __init__(self, policy: Policy, spaces: Spaces | None) -> None:
        self.policy, self.spaces = policy, spaces

    def predict(self, observations: Any) -> Any:
        """Greedy actions for an array or a DataFrame of raw observations, `[n, features]`.

        A policy with a memory takes `{"observations": ..., "memory": ...}`, without a memory at the start of
        episodes, and gives `{"actions": ..., "memory": ...}`. So a server keeps nothing between requests.
        """
        policy: Any = self.policy
        if not getattr(policy, "memory_size", 0):
            return self._own(policy(_rows(observations)))
        if not isinstance(observations, dict) or {*observations} - {"memory"} != {"observations"}:
            raise InputError(
                'this policy has a memory: give it {"observations": ...} at the start of episodes, and after '
                'that also the "memory" that it last gave'
            )
        actions, memory = policy.step(_rows(observations["observations"]), observations.get("memory"))
        return {"actions": self._own(actions), "memory": memory}

    def _own(self, actions: np.ndarray) -> Any:
        return self.spaces.own(actions) if self.spaces else actions

    def get_raw_model(self) -> Policy:
        return self.policy


def _rows(observations: Any) -> np.ndarray:
    return np.atleast_2d(np.asarray(observations, dtype=np.float64))


def _load_pyfunc(path: str) -> PolicyModel:
    """Called by `mlflow.pyfunc.load_model` with a run's folder."""
    record, arrays = Path(path, "record.json"), Path(path, CHECKPOINT)
    stored = formats.decode(record.read_bytes(), str(record))
    run = Run(restore(stored["settings"]), stored["seed"])
    snapshot = checkpoint.decode(arrays.read_bytes(), str(arrays))
    spaces = Spaces.from_state(snapshot.state["spaces"]) if "spaces" in snapshot.state else None
    return PolicyModel(trainer_of(run.settings).policy(run, snapshot), spaces)
