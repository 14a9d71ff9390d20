"""Reward repair as a Gymnasium wrapper, for any learner."""

from typing import Any, SupportsFloat, cast

import gymnasium
import numpy as np
from gymnasium.spaces import Box, flatten, flatten_space

from trustlab.errors import InputError
from trustlab.papers.mtr.trust import diagnostics
from trustlab.papers.mtr.trust.parts import Context, Experience
from trustlab.papers.mtr.trust.recurrence import Recurrence
from trustlab.papers.mtr.trust.reward_model import inputs_of
from trustlab.papers.mtr.trust.settings import NAMED, TrustSettings
from trustlab.plugin import State


class RepairRewards(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Replaces corrupted rewards, as `repair-ppo` does, and passes all others on untouched.

    Wrap each copy of a vector environment, inside any wrapper that normalises, and evaluate without it.

    Args:
        env: The environment whose rewards may be corrupted.
        repair: If false, no reward is changed, and they are only reported on.
        every: Steps between fits. A reward is judged at once by the latest fit, so corruption passes until a
            fit has seen it.
        history: How many of the latest steps a fit covers.
        seed: Decides the model's random features.

    Example:
        >>> import gymnasium as gym
        >>> env = RepairRewards(gym.make("Pendulum-v1"))
        >>> _ = env.reset(seed=0)
        >>> env.step([0.0])[-1]["suspicion"], env.report()
        (0.0, {'rewards_changed': 0.0, 'suspect_share': 0.0})
    """

    def __init__(
        self, env: gymnasium.Env, repair: bool = True, every: int = 512, history: int = 2048, seed: int = 0
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, repair=repair, every=every, history=history, seed=seed
        )
        gymnasium.Wrapper.__init__(self, env)
        if not (isinstance(every, int) and isinstance(history, int) and 16 <= every <= history):
            raise InputError(f'"every" must be a whole number from 16 to "history" ({history}), not {every}')
        if not (env.observation_space.is_np_flattenable and env.action_space.is_np_flattenable):
            raise InputError("RepairRewards needs observations and actions of a fixed size")
        settings = TrustSettings.model_validate(NAMED["repair"]).model_copy(update={"history": history})
        actions = flatten_space(env.action_space)
        self._context = Context(settings, seed, env.observation_space, actions, cast(Any, None))
        self._monitor, self._repair, self._every = Recurrence(self._context), repair, every
        self._pending: list[tuple[np.ndarray, np.ndarray, np.ndarray, float]] = []
        self._fitted = self._changed = 0
        self._totals: State = {}

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Starts an episode. The model of the rewards is kept.

        Args:
            **kwargs: The environment's own arguments.
        """
        observation, info = self.env.reset(**kwargs)
        self._latest = _flat(self.observation_space, observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Steps the environment. The info gains `observed_reward`, and `suspicion` from 0 to 1.

        Args:
            action: As the environment takes it.
        """
        taken = _flat(self.action_space, action)
        observation, observed, terminated, truncated, info = self.env.step(action)
        before, self._latest = self._latest, _flat(self.observation_space, observation)
        self._pending.append((before, self._latest, taken, float(observed)))
        reward, suspicion = observed, 0.0
        if self._monitor.alarmed:
            last = self._experience(self._pending[-1:])
            judged = self._monitor.describe_at_once(inputs_of(last, self._context), last.rewards)
            suspicion = judged["suspicion"].item()
            if self._repair and suspicion > 0.5:
                reward, self._changed = float(observed) - judged["residual"].item(), self._changed + 1
        if len(self._pending) == self._every:
            self._fit()
        info = info | {"observed_reward": observed, "suspicion": suspicion}
        return observation, reward, terminated, truncated, info

    def report(self) -> dict[str, float]:
        """Gives `rewards_changed`, `suspect_share` and, with suspects, `suspect_from` and `suspect_until`.

        The suspects are counted as of the latest fit.
        """
        changed = self._changed / max(1, self._fitted + len(self._pending))
        return {"rewards_changed": changed, "suspect_share": 0.0} | diagnostics.metrics(self._totals)

    def _experience(self, steps: list[Any]) -> Experience:
        observations, successors, actions, rewards = map(np.array, zip(*steps, strict=True))
        return Experience(self._fitted, observations, observations, successors, actions, rewards)

    def _fit(self) -> None:
        suspicion = self._monitor.describe(self._experience(self._pending))["suspicion"]
        diagnostics.count_suspects(self._totals, suspicion, self._fitted + np.arange(self._every))
        self._fitted, self._pending = self._fitted + self._every, []


def _flat(space: gymnasium.Space, value: Any) -> np.ndarray:
    """A copy, since an environment may write its next observation over this one."""
    return np.array(value if isinstance(space, Box) else flatten(space, value), np.float64).ravel()
