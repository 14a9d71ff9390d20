"""PPO (Schulman, Wolski, Dhariwal, Radford and Klimov) on all the runs of a pack at once."""

import copy
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ray.rllib.algorithms import Algorithm
from ray.rllib.utils.checkpoints import Checkpointable

from trustlab.packed.native.arguments import Samples
from trustlab.plugin import Snapshot, State
from trustlab.trainers.ppo.config import PackConfig
from trustlab.trainers.ppo.curves import CurveRecorder, finished_episodes
from trustlab.trainers.ppo.evaluations import Evaluations
from trustlab.trainers.ppo.network import initial_parameters
from trustlab.trainers.ppo.normalizers import RewardNormalizer
from trustlab.trainers.ppo.reviews import Reviews
from trustlab.trainers.ppo.runner import Rollout, samples

SECONDS_A_TRAIN = 1.0
_STEPS_A_PAUSE = 128


class PackPPO(Algorithm):
    """One `train()` makes updates until `until` steps are reached or its second is over.

    An update is a generator that pauses often, so that a slow one can be left half done. Meanwhile the
    snapshots taken before it stand for the pack.
    """

    config: PackConfig

    @classmethod
    def get_default_config(cls) -> PackConfig:
        return PackConfig(cls)

    def setup(self, config: Any) -> None:
        """Builds one runner and one learner in this process. RLlib's groups of them would start Ray."""
        config, agent = self.config, self.config.shared
        self.runner = config.env_runner_cls(config=config)
        module_spec = config.module_spec(self.runner.spaces).as_multi_rl_module_spec()
        self.learner = config.learner_class(config=config, module_spec=module_spec)
        self.learner.build()
        self.networks = self.runner.module = self.learner.networks
        for index, (run, own) in enumerate(zip(config.runs, config.agents, strict=True)):
            self.networks.load(index, initial_parameters(self.networks.layout, run.seed, own.initial_log_std))

        self._gamma, self._lambda = config.each("gamma"), config.each("gae_lambda")
        self._scaler = RewardNormalizer(self._gamma, agent.num_envs) if agent.normalize_rewards else None
        self._reviews = Reviews(config.runs, self.runner.env, self.networks)
        self._evaluations = Evaluations(config, self.runner)
        self._curves = CurveRecorder(len(config.runs), config.updates)
        self._episode_returns = np.zeros((len(config.runs), agent.num_envs))
        self._notes: list[list[str]] = [[] for _ in config.runs]
        self._diverged: dict[int, Snapshot] = {}
        self._under_way: Iterator[None] | None = None
        self._before: list[Snapshot] | None = None
        self._last_seconds = np.inf
        self.steps = 0
        self.until = self._end = config.updates * agent.batch

    def step(self) -> dict[str, Any]:
        with np.errstate(all="ignore"):  # A run that overflows is marked diverged.
            self.training_step()
        return {"num_env_steps_sampled_lifetime": self.steps, "done": self.steps >= self._end}

    def training_step(self) -> None:
        deadline = time.monotonic() + SECONDS_A_TRAIN
        while self.steps < min(self.until, self._end):
            if self._under_way is None:
                self._began = time.monotonic()
                if self._last_seconds > SECONDS_A_TRAIN / 2:
                    self._before = [self.snapshot(run) for run in range(len(self.config.runs))]
                self._under_way = self._update()
            for _ in self._under_way:
                if self._before and time.monotonic() > deadline:
                    return
            self._under_way = self._before = None
            self._last_seconds = time.monotonic() - self._began
            if time.monotonic() > deadline:
                return

    def _update(self) -> Iterator[None]:
        agent, after = self.config.shared, self.steps + self.config.shared.batch
        if len(self._diverged) == len(self.config.runs):
            self.steps = after
            return
        self._sound = self.networks.vectors().copy(), copy.copy(self.runner.normalizer)

        while (rollout := self.runner.sample(num_timesteps=_STEPS_A_PAUSE)) is None:
            yield
        self._retire(rollout.broken, "its actions or its simulation")

        rewards, weights = yield from self._regulate(rollout)
        watch = self._reviews.watch if agent.watches_minibatches else None
        losses = self.learner.update(
            self._prepare(rollout, rewards, weights), progress=self.steps / self._end, watch=watch
        )
        finite = np.isfinite(losses.policy_loss + losses.value_loss) & np.isfinite(
            self.networks.vectors()
        ).all(1)
        self._retire(~finite, "its loss or its parameters")
        if watch is None:
            self._reviews.watch()
        yield

        if self._evaluations.due(after):
            returns = self._evaluations.returns(after)
            self._retire(~np.isfinite(returns), "its evaluation")
            for run, value in enumerate(returns):
                self._curves.mark(run, "return", after, value)
        self._record(rollout, losses._asdict())
        self._curves.close_update(after // agent.batch, after)
        self.steps = after

    def _regulate(self, rollout: Rollout) -> Generator[None, None, tuple[np.ndarray, Sequence[np.ndarray]]]:
        """The rewards to learn from, and the weights in the policy loss and in the value loss, if any."""
        if not self._reviews.reviewers:
            return rollout.rewards, ()
        rewards = rollout.rewards.copy()
        weights = np.ones((2, *samples(rewards).shape), np.float32)
        for run, verdict in self._reviews.review(rollout, self.steps):
            samples(rewards)[run] = verdict.rewards
            weights[:, run] = verdict.policy_weights, verdict.value_weights
            for name, value in verdict.logged.items():
                self._curves.add_to_run(run, name, value)
            yield
        return rewards, list(weights)

    def _prepare(self, rollout: Rollout, rewards: np.ndarray, weights: Sequence[np.ndarray]) -> Samples:
        if self._scaler:
            rewards = self._scaler(rewards, rollout.terminated | rollout.truncated)
        values = self.networks.values(samples(rollout.observations)).reshape(rollout.observations.shape[:3])
        successor_values = values[:, 1:]
        if rollout.truncated.any():  # The next observation belongs to a new episode.
            last = self.networks.values(self.runner.normalize(samples(rollout.raw_successors)))
            successor_values = np.where(rollout.truncated, last.reshape(rewards.shape), successor_values)
        ends = rollout.terminated, rollout.truncated
        estimates = self.learner.estimate_advantages(
            rewards, values[:, :-1], successor_values, *ends, self._gamma, self._lambda
        )
        columns = rollout.observations[:, :-1], rollout.actions, rollout.log_probs, *estimates
        return Samples(*map(samples, columns), *weights)

    def _record(self, rollout: Rollout, losses: dict[str, np.ndarray]) -> None:
        total, episodes, self._episode_returns = finished_episodes(
            rollout.true_rewards, rollout.terminated | rollout.truncated, self._episode_returns
        )
        self._curves.add("train_return", total, episodes)
        self._curves.add("train_reward", samples(rollout.rewards).sum(1), self.config.shared.batch)
        for name, value in losses.items():
            self._curves.add(name, value)

    def _retire(self, broken: np.ndarray, what: str) -> None:
        """Freezes those runs with their policies from before this update. Their places idle on, unread."""
        for run in np.flatnonzero(broken).tolist():
            if run not in self._diverged:
                reviewer = self._reviews.reviewers.pop(run, None)
                state = {
                    "policy": self._policy(run, self._sound[0][run], self._sound[1]),
                    "trust": reviewer and reviewer.get_state(),
                }
                note = f"Diverged in the update after step {self.steps}: {what} stopped being finite."
                notes = [*self._notes[run], note]
                self._diverged[run] = Snapshot(self.steps, state, self._curves.curves(run), True, notes)

    def _policy(self, run: int, vector: np.ndarray, normalizer: Any) -> State:
        return {
            "spaces": self.runner.spaces._asdict(),
            "parameters": vector.copy(),
            "observations": normalizer and normalizer.get_state(run),
        }

    def snapshot(self, run: int) -> Snapshot:
        """One run as it was after the last whole update."""
        if self._under_way and self._before:
            return copy.deepcopy(self._before[run])
        if run in self._diverged:
            return replace(copy.deepcopy(self._diverged[run]), steps=self.steps)
        reviewer = self._reviews.reviewers.get(run)
        state = {
            "policy": self._policy(run, self.networks.vector(run), self.runner.normalizer),
            "learner": self.learner.get_run_state(run),
            "runner": self.runner.get_run_state(run),
            "rewards": self._scaler and self._scaler.get_state(run),
            "trust": reviewer and reviewer.get_state(),
            "averages": self._curves.get_state(run),
            "episode_returns": self._episode_returns[run].copy(),
        }
        return Snapshot(self.steps, state, self._curves.curves(run), notes=list(self._notes[run]))

    def _restore(self, run: int, snapshot: Snapshot) -> None:
        state = snapshot.state
        if snapshot.diverged:
            self._diverged[run] = snapshot
            self._reviews.reviewers.pop(run, None)
            return
        self.networks.load(run, state["policy"]["parameters"])
        self.learner.set_run_state(run, state["learner"])
        for part, stored in (
            (self.runner.normalizer, state["policy"]["observations"]),
            (self._scaler, state["rewards"]),
        ):
            if part:
                part.set_state(run, stored)
        if run in self._reviews.reviewers:
            self._reviews.reviewers[run].set_state(state["trust"])
        self._curves.set_state(run, state["averages"], snapshot.curves)
        self._notes[run] = list(snapshot.notes)
        if self.runner.set_run_state(run, state["runner"]):
            self._episode_returns[run] = state["episode_returns"]
        else:
            self._notes[run].append(
                f"Episodes restarted on resuming at step {snapshot.steps}: the environment can't be restored."
            )

    def get_state(self, *args: Any, **kwargs: Any) -> State:
        return {"snapshots": [self.snapshot(run) for run in range(len(self.config.runs))]}

    def set_state(self, state: State) -> None:
        """For an algorithm that has not trained yet."""
        snapshots = state["snapshots"]
        if len(snapshots) != len(self.config.runs) or len({each.steps for each in snapshots}) != 1:
            raise ValueError("a pack resumes from one snapshot for each run, all at the same step")
        self.steps = snapshots[0].steps
        for run, snapshot in enumerate(snapshots):
            self._restore(run, snapshot)

    def get_checkpointable_components(self) -> list[Any]:
        return []

    def restore_from_path(self, *args: Any, **kwargs: Any) -> None:
        Checkpointable.restore_from_path(self, *args, **kwargs)

    def cleanup(self) -> None:
        self.runner.stop()
        self._evaluations.close()

    def log_result(self, result: dict[str, Any]) -> None:
        """Curves travel in snapshots, so there are no callbacks to tell."""

    def _setup_logdir(self) -> None:
        """Nothing is written there, and Tune's default is a new folder in the home directory."""
