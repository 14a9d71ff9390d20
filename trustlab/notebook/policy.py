"""A stored policy in the environment's own terms."""

from typing import Any

import numpy as np

from trustlab.plugin import Run, Snapshot, Spaces, begin_episodes, task_of, trainer_of


class StoredPolicy:
    """Call it with one observation as the environment gives it, for the greedy action as the environment
    takes it. With `env.action_mask`, also give the `mask`, unless the observation holds it.

    One with a memory needs `reset()` at the start of each episode.
    """

    def __init__(self, run: Run, snapshot: Snapshot) -> None:
        self._policy, task = trainer_of(run.settings).policy(run, snapshot), task_of(run.settings)
        stored = snapshot.state.get("spaces")
        self._spaces = Spaces.from_state(stored) if stored else task.spaces(run.settings)
        self._flatten = task.flatten(run.settings)

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        action = self._spaces.own(self._policy(np.asarray(self._flatten(observation, mask), float)[None])[0])
        return (
            action.item()
            if self._spaces.discrete and np.ndim(action) == 0 and hasattr(action, "item")
            else action
        )

    def reset(self) -> None:
        begin_episodes(self._policy)

    def batch(self, observations: Any) -> Any:
        """The actions for flattened `observations`, `[n, features]`."""
        return self._spaces.own(self._policy(np.asarray(observations, float)))
