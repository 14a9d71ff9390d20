"""Reward corruptions as a Gymnasium wrapper, and the protocol for one of your own."""

from typing import Any, Protocol, SupportsFloat

import gymnasium
import numpy as np

from trustlab.tasks.gym.rewards import Corrupter, check_region
from trustlab.tasks.gym.settings import CorruptionSettings, GymSettings

__all__ = ["CorruptRewards", "Corruption"]


class CorruptRewards(gymnasium.Wrapper):
    """Corrupts an environment's rewards exactly as a spec's `env.corruption` does in training.

    Args:
        env: The environment to wrap.
        corruption: A corruption's name, such as `"phased"`, or a mapping of its settings as in a spec.
        steps: The length of training. The corruption's `window` is a share of it.
        seed: The seed of the corruption's random draws.

    Example:
        >>> import gymnasium
        >>> env = CorruptRewards(gymnasium.make("CartPole-v1"), "inverted", steps=1000)
        >>> observation, info = env.reset(seed=0)
        >>> observation, reward, terminated, truncated, info = env.step(0)
        >>> reward, info
        (-1.0, {'true_reward': 1.0, 'corrupted': True})
    """

    def __init__(
        self,
        env: gymnasium.Env,
        corruption: str | dict[str, Any] | CorruptionSettings,
        steps: int,
        seed: int = 0,
    ) -> None:
        super().__init__(env)
        spec = env.spec
        task = {"id": spec.id, **spec.kwargs} if spec and not spec.additional_wrappers else {"id": ""}
        task.pop("render_mode", None)
        settings = GymSettings.model_validate(task | {"corruption": corruption}).corruption
        features = gymnasium.spaces.flatdim(env.observation_space)
        check_region(settings.region if settings else None, features, "corruption")
        self._corrupter = Corrupter([settings], [seed], steps, copies=1)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Starts an episode. The count of steps, which places the corruption's window, goes on.

        Args:
            **kwargs: The arguments of the environment's own `reset`.

        Returns:
            The environment's observation and info.
        """
        observation, info = self.env.reset(**kwargs)
        self._latest = self._flat(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Steps the environment, and may corrupt the reward.

        Args:
            action: An action of the environment's own space.

        Returns:
            Gymnasium's five values. The info also holds the `true_reward`, and whether it was `corrupted`.
        """
        observation, reward, terminated, truncated, info = self.env.step(action)
        before, self._latest = self._latest, self._flat(observation)
        told, hit = self._corrupter(np.array([[float(reward)]]), before, np.array([[action]]), self._latest)
        info = info | {"true_reward": reward, "corrupted": hit.item()}
        return observation, told.item(), terminated, truncated, info

    def _flat(self, observation: Any) -> np.ndarray:
        return np.array([[gymnasium.spaces.flatten(self.observation_space, observation)]], float)


class Corruption(Protocol):
    """A corruption of your own: a function that a spec names as `module:function`.

    It must keep no state and draw only from `rng`, so that runs resume exactly.

    Example:
        >>> import numpy as np
        >>> def dropped(rewards, observations, actions, successors, rng, value=0.0):
        ...     return np.full_like(rewards, value)
        >>> states = np.zeros((2, 4))
        >>> dropped(np.ones(2), states, np.array([0, 1]), states, np.random.default_rng(0), value=-1)
        array([-1., -1.])
    """

    def __call__(
        self,
        rewards: np.ndarray,
        observations: np.ndarray,
        actions: np.ndarray,
        successors: np.ndarray,
        rng: np.random.Generator,
        **options: Any,
    ) -> np.ndarray:
        """Corrupts the `n` steps that the corruption's `window`, `region` and `rate` picked.

        Args:
            rewards: Their true rewards, `[n]`.
            observations: The flat observations that they began from, `[n, features]`.
            actions: Their actions, `[n]` if discrete and else `[n, dimensions]`.
            successors: The flat observations that they led to, `[n, features]`.
            rng: A generator that depends only on the run's seed and its step.
            **options: The spec's `env.corruption.options`.

        Returns:
            The rewards that the learner is given, `[n]`.
        """
