"""Steps the training environments of a pack, as RLlib's runner."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np
from gymnasium import Space
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.env_runner import EnvRunner

from trustlab.algorithms.settings import OffPolicySettings
from trustlab.engine.experience import Experiences
from trustlab.engine.normalizers import ObservationNormalizer
from trustlab.engine.replay import Replay
from trustlab.engine.resolve import action_size, hook_settings
from trustlab.plugin import BatchedEnv, Spaces, State, task_of
from trustlab.rllib.config import PackConfig
from trustlab.streams import stream


class PackEnvRunner(EnvRunner):
    """Holds every copy of every run, and steps them all at once."""

    env: BatchedEnv  # type: ignore[assignment]
    config: PackConfig

    def __init__(self, *, config: PackConfig, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        agent, seeds = config.shared, [run.seed for run in config.runs]
        self.env = task_of(config.runs[0].settings).batch(config.runs, agent.num_envs)
        self.spaces, first = Spaces.of(self.env).seen_by(agent), self.env.observe()
        self.normalizer = None
        if agent.normalizes(self.spaces):
            self.spaces = replace(self.spaces, pixels=())  # Standardising scales them too.
            self.normalizer = ObservationNormalizer(len(seeds), self.spaces.features)
            self.normalizer.update(self.spaces.split(first)[0])
            if config.update_path == "fused":
                self.normalizer.fuse(agent.num_envs)
        self.steps, self._copies, self._filled = 0, agent.num_envs, 0
        self.broken = np.zeros(len(seeds), bool)
        """The runs whose actions or simulation have not been finite."""
        self._has_hooks = any(hook_settings(run.settings).hook_requirements() for run in config.given_runs)
        scales = agent.scale_actions and len(self.spaces.low)
        self._stretch = self.spaces.middle_and_radius(len(self.spaces.choices)) if scales else None
        self.replay: Replay | None = None
        self._warmup, self._streams = 0, list[np.random.Generator]()

    def attach(self, agents: Any) -> None:
        """Acts with the learner's own agents, so there are no weights to synchronise."""
        config, agent, first, size = self.config, self.config.shared, self.env.observe(), agents.memory_size
        self._explore, self._memory = agents.explore, agents.memory("act", self._copies) if size else None
        seeds = [run.seed for run in config.runs]
        self.experiences = Experiences(
            agent.batch // agent.num_envs, len(seeds), agent.num_envs, self.spaces, first.dtype, size
        )
        if isinstance(agent, OffPolicySettings):
            kept = min(agent.buffer, config.updates * config.batch) // agent.num_envs
            first = first.astype(np.uint8 if self.spaces.in_bytes else np.float32)
            exponents = config.each("priority_exponent") if agent.prioritized else None
            self.replay = Replay(
                seeds, first, action_size(self.spaces), kept, self._has_hooks, size, exponents
            )
            self._warmup, self._streams = agent.warmup, [stream(seed, "warm-up") for seed in seeds]

    def inputs(self, observations: np.ndarray, run: int | slice = slice(None)) -> np.ndarray:
        """Raw observations `[runs, n, width]`, or one run's, as the networks take them with any mask."""
        features, legal = self.spaces.split(observations)
        features = self.normalizer(features, run) if self.normalizer else self.spaces.scaled(features)
        features = np.ascontiguousarray(features, "f")
        return features if legal is None else np.concatenate([features, legal], -1)

    def to_environment(self, actions: np.ndarray) -> np.ndarray:
        return self._stretch[0] + self._stretch[1] * actions if self._stretch else actions

    def sample(self, *, num_timesteps: int, **kwargs: Any) -> Experiences | None:  # type: ignore[override]
        """Takes up to that many steps of each copy, and gives the experiences if they complete an update's.

        For a small pack the time goes on this loop's calls, so it makes few.
        """
        seen, env, spaces, replay = self.experiences, self.env, self.spaces, self.replay
        explore, memory, memories = self._explore, self._memory, cast(Any, ())
        continuous, take = len(spaces.low) > 0, self.normalizer.take if self.normalizer else spaces.scaled
        plain, raw = not (self.normalizer or spaces.pixels or spaces.masked), env.observe()
        first, stop = self._filled, min(self._filled + num_timesteps, len(seen.rewards))
        if not first:
            seen.observations[0], legal = (raw, None) if plain else spaces.split(self.inputs(raw))
            if seen.masks is not None:
                seen.masks[0] = legal
        for at in range(first, stop):
            if self._has_hooks:
                seen.raw_observations[at] = raw
            if memory is None:
                actions = self._random(raw) if self.steps < self._warmup else explore(seen, at, self.steps)
            else:  # It moves on during the warm-up too.
                seen.memories[at] = memory
                actions = explore(seen, at, self.steps)
                actions = self._random(raw) if self.steps < self._warmup else actions
                seen.successor_memories[at] = memory
                memories = seen.memories[at], seen.successor_memories[at]
            if continuous and not math.isfinite(np.vdot(actions, actions)):
                self.broken |= ~np.isfinite(actions).all((1, 2))
                actions = np.nan_to_num(actions, posinf=0, neginf=0)
            step = env.step(sent := self.to_environment(actions) if continuous else actions)
            raw, seen.raw_successors[at], executed, seen.rewards[at], seen.true_rewards[at] = step[:5]
            if executed is not sent and self._stretch:
                actions = np.where(executed != sent, spaces.to_unit(executed), actions)
            elif executed is not sent:
                actions = executed
            seen.actions[at] = actions
            seen.terminated[at], seen.truncated[at] = step.terminated, step.truncated
            if self._has_hooks:
                seen.corrupted[at] = step.corrupted
            if memory is not None:
                memory[step.terminated | step.truncated] = 0
            if replay:
                replay.add(actions, step, memories)
            if plain:
                seen.observations[at + 1] = raw
            else:
                features, legal = spaces.split(raw)
                seen.observations[at + 1] = take(features)
                if seen.masks is not None:
                    seen.masks[at + 1] = legal
            self.steps += self._copies
        self._filled = stop % len(seen.rewards)
        self.broken |= getattr(env, "broken", False)
        return None if self._filled else seen

    def _random(self, observations: np.ndarray) -> np.ndarray:
        spaces = self.spaces
        shape = self._copies, sum(spaces.choices) + len(spaces.low)
        drawn = np.array([rng.uniform(-1, 1, shape) for rng in self._streams], np.float32)
        return spaces.greedy(drawn, spaces.split(observations)[1]) if spaces.discrete else drawn

    def get_run_state(self, run: int) -> State:
        """Only between updates. The normaliser's statistics are stored with the policy."""
        streams = {"warmup": self._streams[run], "sampling": self.replay.streams[run]} if self.replay else {}
        state: State = {"env": self.env.get_state(run)}
        state |= {name: rng.bit_generator.state for name, rng in streams.items()}
        return state if self._memory is None else state | {"memory": self._memory[run].copy()}

    def set_run_state(self, run: int, state: State) -> bool:
        """Whether the run's episodes go on exactly."""
        if self.replay:
            self._streams[run].bit_generator.state = state["warmup"]
            self.replay.streams[run].bit_generator.state = state["sampling"]
        if (exact := self.env.set_state(run, state["env"])) and self._memory is not None:
            self._memory[run] = state["memory"]
        return exact

    def get_spaces(self) -> dict[str, tuple[Space, Space]]:
        return {DEFAULT_MODULE_ID: (self.env.observation_space, self.env.action_space)}

    def assert_healthy(self) -> None:
        assert self.env is not None

    def stop(self) -> None:
        self.env.close()
