"""Steps a pack's environments, and puts what happens in its replay."""

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from trustlab.packed.replay import Replay
from trustlab.packed.review import ReviewedSettings
from trustlab.packed.runner import PackEnvRunner
from trustlab.plugin import State
from trustlab.streams import stream
from trustlab.trainers.offpolicy.choice import action_size
from trustlab.trainers.offpolicy.learner import PackLearner

if TYPE_CHECKING:
    from trustlab.trainers.offpolicy.config import PackOffPolicyConfig


class Sampled(NamedTuple):
    """Arrays `[runs, steps, copies]`, which the next call overwrites."""

    rewards: np.ndarray
    true_rewards: np.ndarray
    ended: np.ndarray


class ReplayRunner(PackEnvRunner):
    learner: PackLearner
    spaces: Any

    def __init__(self, *, config: "PackOffPolicyConfig", **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self._agent, seeds = config.shared, [run.seed for run in config.runs]
        self._scales = self._agent.scale_actions and not self.spaces.discrete
        kept = min(self._agent.buffer, config.updates * config.batch) // self._agent.num_envs
        judged = any(cast(ReviewedSettings, run.settings.agent).reviewer_needs() for run in config.given_runs)
        self.replay = Replay(seeds, self.env.observe(), action_size(self.spaces), kept, judged)
        self.broken = np.zeros(len(seeds), bool)
        """The runs whose actions or simulation have not been finite."""
        self._streams = [stream(seed, "warm-up") for seed in seeds]
        shape = len(seeds), self._agent.update_every, self._agent.num_envs
        self._sampled = Sampled(np.zeros(shape), np.zeros(shape), np.zeros(shape, bool))

    def sample(self, **kwargs: Any) -> Sampled:
        """Takes `update_every` steps of each copy."""
        sampled = self._sampled
        for at in range(self._agent.update_every):
            actions = self._explore(self.env.observe())
            sent = self.for_environment(actions)
            step = self.env.step(sent)
            if step.actions is not sent and (forced := step.actions != sent).any():
                actions = np.where(forced, self._from_environment(step.actions), actions)
            self.replay.add(actions, step)
            self.learner.steps += self._agent.num_envs
            sampled.rewards[:, at], sampled.true_rewards[:, at] = step.rewards, step.true_rewards
            sampled.ended[:, at] = step.terminated | step.truncated
        self.broken |= getattr(self.env, "broken", False)
        return sampled

    def _explore(self, observations: np.ndarray) -> np.ndarray:
        if self.learner.steps >= self._agent.warmup:
            actions, broken = self.finite(self.learner.actions(observations, explore=True))
            self.broken |= broken
            return actions
        shape = observations.shape[1], sum(self.spaces.choices) + len(self.spaces.low)
        drawn = np.array([rng.uniform(-1, 1, shape) for rng in self._streams], np.float32)
        return (
            self.spaces.greedy(drawn, self.spaces.split(observations)[1]) if self.spaces.discrete else drawn
        )

    def finite(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The actions with zeros for what is not finite, and the runs that had any such."""
        if self.spaces.discrete or np.isfinite(actions).all():
            return actions, np.zeros(len(actions), bool)
        return np.nan_to_num(actions, posinf=0, neginf=0), ~np.isfinite(actions).all((1, 2))

    def for_environment(self, actions: np.ndarray) -> np.ndarray:
        return self.spaces.from_unit(actions) if self._scales else actions

    def _from_environment(self, actions: np.ndarray) -> np.ndarray:
        return self.spaces.to_unit(actions) if self._scales else actions

    def get_run_state(self, run: int) -> State:
        return {
            "env": self.env.get_state(run),
            "warmup": self._streams[run].bit_generator.state,
            "sampling": self.replay.streams[run].bit_generator.state,
        }

    def set_run_state(self, run: int, state: State) -> bool:
        """Whether the run's episodes go on exactly."""
        self._streams[run].bit_generator.state = state["warmup"]
        self.replay.streams[run].bit_generator.state = state["sampling"]
        return self.env.set_state(run, state["env"])
