"""The advisor task as an ordinary Gymnasium environment: `trustlab/Advisor-v0`."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from trustlab.papers.advisor.settings import AdvisorSettings
from trustlab.papers.advisor.task.dynamics import (
    EpisodeStepper,
    Shaping,
    observation_space,
    precompute,
    visible,
)
from trustlab.papers.advisor.task.sources import training_source
from trustlab.streams import stream


class AdvisorEnv(gymnasium.Env):
    """The advisor task, which Gymnasium also knows as `trustlab/Advisor-v0`.

    Args:
        config: The keywords as one dictionary, which is how RLlib passes them.
        **keywords: Any key of the `env` section, and PPO's `advisor_save_bonus`, `early_consult_bonus`,
            `early_consult_steps` and `force_first_disagree`. `curriculum_steps` is how many of this copy's
            steps the curriculum is spread over. Without that, it is at its last stage from the start.

    Example:
        >>> env = AdvisorEnv(mask=["tone"])
        >>> observation, _ = env.reset(seed=0)
        >>> observation.shape, env.step(1)[-1]["took_advice"]
        ((8,), True)
    """

    def __init__(self, config: Mapping[str, Any] | None = None, /, **keywords: Any) -> None:
        keys = {**(config or {}), **keywords}
        shaping = {field.name: keys.pop(field.name) for field in fields(Shaping) if field.name in keys}
        self._shaping = Shaping(**shaping)
        self._curriculum_steps, self._steps = keys.pop("curriculum_steps", 0), 0
        self.settings = AdvisorSettings(**keys)
        self.observation_space = observation_space(self.settings)
        self.action_space = Discrete(2)
        self._source = training_source(self.settings)
        self._stepper: EpisodeStepper | None = None

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """Starts an episode with a new advisor, and gives the first observation and an empty info.

        Args:
            seed: Decides this episode and the later ones.
            options: Unused.
        """
        super().reset(seed=seed)
        progress = self._steps / self._curriculum_steps if self._curriculum_steps else 1.0
        rng = stream(int(self.np_random.integers(2**63)), "advisor episodes")
        episodes = self._source.training_episodes(np.array([progress]), rng)
        self._stepper = EpisodeStepper(
            precompute(episodes, self.settings, self._shaping),
            visible(self.settings),
            self.settings.features,
        )
        return self._stepper.observe()[0].copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Answers one question.

        Args:
            action: 0 keeps the agent's own answer, and 1 takes the advice.

        Returns:
            Gymnasium's five values. The info has `took_advice`, which forcing may make differ from the
            action, and `right`, the reward without shaping.
        """
        stepper = self._stepper
        if stepper is None or stepper.done == stepper.steps:
            raise gymnasium.error.ResetNeeded("no episode is under way: call reset()")
        if action not in (0, 1):
            raise ValueError(f"the action must be 0 (keep the own answer) or 1 (take advice), not {action!r}")
        (took,), (reward,), (right,) = stepper.step(np.array([action]).ravel())
        self._steps += 1
        info = {"took_advice": bool(took), "right": bool(right)}
        return stepper.observe()[0].copy(), float(reward), stepper.done == stepper.steps, False, info
