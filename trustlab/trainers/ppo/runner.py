"""Collects a pack's rollouts."""

import math
from dataclasses import dataclass
from types import SimpleNamespace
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
    masks: np.ndarray | None
    """Which options were legal."""
    raw_observations: np.ndarray
    """Filled in only for reviewers."""
    raw_successors: np.ndarray
    """Filled in for reviewers, and otherwise only where a time limit ended an episode."""
    actions: np.ndarray
    """Those that the environment executed, in the policy's units."""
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
    reviewed = False

    def __init__(self, *, config: "PackPPOConfig", **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self._streams = [stream(run.seed, "actions") for run in config.runs]
        shape = runs, steps, copies = len(config.runs), config.shared.rollout, config.shared.num_envs
        spaces, raw = self.spaces, self.env.observe().dtype
        features, self._scales = spaces.features, config.shared.scale_actions and len(spaces.low) > 0
        action_shape = shape if spaces.discrete else (*shape, len(spaces.choices) + len(spaces.low))
        self._noise = np.zeros(action_shape, np.float32)
        self._chosen = np.zeros(action_shape, np.float32 if len(spaces.low) else np.int64)
        self._rollout = Rollout(
            observations=np.zeros((runs, steps + 1, copies, features), np.float32),
            masks=np.zeros((*shape, sum(spaces.choices)), bool) if spaces.masked else None,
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
        if self.normalizer and config.update_path == "fused":
            self.normalizer.fuse(copies)

    def sample(self, *, num_timesteps: int, **kwargs: Any) -> Rollout | None:  # type: ignore[override]
        """Takes up to that many steps of each copy, and gives the rollout if they complete it."""
        rollout, length = self._rollout, self._noise.shape[1]
        if self._filled == 0:
            self._draw_noise()
        first, stop = self._filled, min(self._filled + num_timesteps, length)
        noise = np.ascontiguousarray(self._noise[:, first:stop].swapaxes(0, 1))
        self._collect(range(first, stop), noise)
        self._filled = stop % length
        if stop < length:
            return None
        self._price_forced_actions()
        return rollout

    def _draw_noise(self) -> None:
        choices, numbers = len(self.spaces.choices), len(self.spaces.low)
        for rng, noise in zip(self._streams, self._noise, strict=True):
            (rng.standard_normal if numbers else rng.random)(dtype=np.float32, out=noise)
            if numbers and choices:
                noise[..., :choices] = rng.random((*noise.shape[:2], choices), np.float32)

    def _collect(self, steps: range, noises: np.ndarray) -> None:
        """For a small pack the time goes on this loop's calls, so it makes few."""
        env, spaces, normalizer, rollout = self.env, self.spaces, self.normalizer, self._rollout
        kept = SimpleNamespace(
            **{name: x.swapaxes(0, 1) for name, x in vars(rollout).items() if np.ndim(x) > 1}
        )
        chosen, sample, continuous = self._chosen.swapaxes(0, 1), self.module.sample, len(spaces.low) > 0
        raw, legal = spaces.split(env.observe())
        kept.observations[steps.start] = self.normalize(raw)
        for at, noise in zip(steps, noises, strict=True):
            if self.reviewed:
                kept.raw_observations[at] = raw
            if legal is not None:
                kept.masks[at] = legal
            actions, kept.log_probs[at] = sample(kept.observations[at], noise, legal)
            if continuous and not math.isfinite(np.add.reduce(actions, None)):
                rollout.broken |= ~np.isfinite(actions).all((1, 2))
                actions = np.nan_to_num(actions, posinf=0, neginf=0)
            chosen[at] = actions

            step = env.step(spaces.from_unit(actions) if self._scales else actions)
            if self.reviewed or np.count_nonzero(step.truncated):
                kept.raw_successors[at] = spaces.split(step.successors)[0]
            kept.actions[at], kept.corrupted[at] = step.actions, step.corrupted
            kept.rewards[at], kept.true_rewards[at] = step.rewards, step.true_rewards
            kept.terminated[at], kept.truncated[at] = step.terminated, step.truncated
            if (broken := getattr(env, "broken", None)) is not None and np.count_nonzero(broken):
                rollout.broken |= broken
            raw, legal = spaces.split(step.observations)
            kept.observations[at + 1] = normalizer.take(raw) if normalizer else spaces.scaled(raw)

    def _price_forced_actions(self) -> None:
        """Where the environment overrode an action, the probability must be that of the one it executed."""
        rollout, spaces = self._rollout, self.spaces
        sent = spaces.from_unit(self._chosen).astype(np.float32) if self._scales else self._chosen
        changed = rollout.actions != sent
        if self._scales:
            rollout.actions[...] = np.where(changed, spaces.to_unit(rollout.actions), self._chosen)
        if changed.any():
            forced = changed.reshape(*samples(rollout.log_probs).shape, -1).any(-1)
            masks = None if rollout.masks is None else samples(rollout.masks)
            log_probs = self.module.log_probs(
                samples(rollout.observations[:, :-1]), samples(rollout.actions), masks
            )
            np.copyto(samples(rollout.log_probs), log_probs, where=forced)

    def get_run_state(self, run: int) -> State:
        """Only between rollouts. The normaliser's statistics are stored with the policy."""
        return {"env": self.env.get_state(run), "actions": self._streams[run].bit_generator.state}

    def set_run_state(self, run: int, state: State) -> bool:
        """Whether the run's episodes go on exactly."""
        self._streams[run].bit_generator.state = state["actions"]
        return self.env.set_state(run, state["env"])
