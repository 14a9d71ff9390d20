"""Collects a pack's rollouts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from trustlab.packed.runner import PackEnvRunner
from trustlab.plugin import State
from trustlab.streams import stream
from trustlab.trainers.ppo.module import PackModule

if TYPE_CHECKING:
    from trustlab.trainers.ppo.config import PackPPOConfig


@dataclass
class Rollout:
    """Arrays `[runs, steps, copies, ...]`, which the next rollout overwrites."""

    observations: np.ndarray
    """Normalised. They have one more step: where the next rollout begins."""
    raw_observations: np.ndarray
    raw_successors: np.ndarray
    actions: np.ndarray
    """Those that the environment executed."""
    log_probs: np.ndarray
    rewards: np.ndarray
    true_rewards: np.ndarray
    corrupted: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    broken: np.ndarray
    """`[runs]`: whether an action or the simulation was not finite."""


def samples(array: np.ndarray) -> np.ndarray:
    """`[runs, steps, copies, ...]` as `[runs, n, ...]`, in the order that things happened."""
    return array.reshape(len(array), -1, *array.shape[3:])


class RolloutRunner(PackEnvRunner):
    """Steps every copy of every run at once."""

    module: PackModule
    """The learner's own, so there are no weights to synchronise."""

    def __init__(self, *, config: "PackPPOConfig", **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self._streams = [stream(run.seed, "actions") for run in config.runs]
        shape = runs, steps, copies = len(config.runs), config.shared.rollout, config.shared.num_envs
        features, raw = self.spaces.features, self.env.observe().dtype
        action_shape = shape if self.spaces.discrete else (*shape, self.spaces.actions)
        self._noise = np.zeros(action_shape, np.float32)
        self._chosen = np.zeros(action_shape, np.int64 if self.spaces.discrete else np.float32)
        self._rollout = Rollout(
            observations=np.zeros((runs, steps + 1, copies, features), np.float32),
            raw_observations=np.zeros((*shape, features), raw),
            raw_successors=np.zeros((*shape, features), raw),
            actions=np.zeros_like(self._chosen),
            log_probs=np.zeros(shape, np.float32),
            rewards=np.zeros(shape),
            true_rewards=np.zeros(shape),
            corrupted=np.zeros(shape, bool),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            broken=np.zeros(runs, bool),
        )
        self._filled = 0

    def sample(self, *, num_timesteps: int, **kwargs: Any) -> Rollout | None:  # type: ignore[override]
        """Takes up to that many steps of each copy, and gives the rollout if they complete it."""
        rollout, length = self._rollout, self._noise.shape[1]
        if self._filled == 0:
            self._draw_noise()
        first, stop = self._filled, min(self._filled + num_timesteps, length)
        noise = np.ascontiguousarray(self._noise[:, first:stop].swapaxes(0, 1))
        raw = self.env.observe()
        for at in range(first, stop):
            raw = self._step(at, raw, noise[at - first])
        self._filled = stop % length
        if stop < length:
            return None
        rollout.observations[:, -1] = self.normalize(raw)
        self._price_forced_actions()
        return rollout

    def _draw_noise(self) -> None:
        for rng, noise in zip(self._streams, self._noise, strict=True):
            (rng.random if self.spaces.discrete else rng.standard_normal)(dtype=np.float32, out=noise)

    def _step(self, at: int, raw: np.ndarray, noise: np.ndarray) -> np.ndarray:
        rollout, now = self._rollout, (slice(None), at)
        rollout.raw_observations[now] = raw
        rollout.observations[now] = observations = self.normalize(raw)
        actions, rollout.log_probs[now] = self.module.sample(observations, noise)
        if not self.spaces.discrete and not np.isfinite(actions).all():
            rollout.broken |= ~np.isfinite(actions).all((1, 2))
            actions = np.nan_to_num(actions, posinf=0, neginf=0)
        self._chosen[now] = actions

        step = self.env.step(actions)
        rollout.raw_successors[now] = step.successors
        rollout.actions[now] = step.actions
        rollout.rewards[now] = step.rewards
        rollout.true_rewards[now] = step.true_rewards
        rollout.corrupted[now] = step.corrupted
        rollout.terminated[now] = step.terminated
        rollout.truncated[now] = step.truncated
        if (broken := getattr(self.env, "broken", None)) is not None:
            rollout.broken |= broken
        if self.normalizer:
            self.normalizer.update(step.observations)
        return step.observations

    def _price_forced_actions(self) -> None:
        """Where the environment overrode an action, the probability must be that of the one it executed."""
        rollout = self._rollout
        forced = (rollout.actions != self._chosen).reshape(*samples(rollout.log_probs).shape, -1).any(-1)
        if forced.any():
            log_probs = self.module.log_probs(samples(rollout.observations[:, :-1]), samples(rollout.actions))
            np.copyto(samples(rollout.log_probs), log_probs, where=forced)

    def get_run_state(self, run: int) -> State:
        """Only between rollouts. The normaliser's statistics are stored with the policy."""
        return {"env": self.env.get_state(run), "actions": self._streams[run].bit_generator.state}

    def set_run_state(self, run: int, state: State) -> bool:
        """Whether the run's episodes go on exactly."""
        self._streams[run].bit_generator.state = state["actions"]
        return self.env.set_state(run, state["env"])
