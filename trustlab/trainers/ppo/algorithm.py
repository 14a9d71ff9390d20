"""PPO (Schulman, Wolski, Dhariwal, Radford and Klimov) on all the runs of a pack at once."""

import copy
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from trustlab.packed.algorithm import PackAlgorithm
from trustlab.packed.curves import finished_episodes
from trustlab.packed.native.arguments import Samples
from trustlab.packed.normalizers import RewardNormalizer
from trustlab.plugin import Snapshot, State
from trustlab.trainers.ppo.config import PackPPOConfig
from trustlab.trainers.ppo.export import module_of, vector_of
from trustlab.trainers.ppo.learner import FusedLearner
from trustlab.trainers.ppo.network import initial_parameters
from trustlab.trainers.ppo.policy import Policy
from trustlab.trainers.ppo.reviews import Reviews
from trustlab.trainers.ppo.runner import Rollout, RolloutRunner, samples

_STEPS_A_PAUSE = 128


class PackPPO(PackAlgorithm):
    config_class = PackPPOConfig
    pack: PackPPOConfig
    runner: RolloutRunner

    def _build(self) -> None:
        pack, agent = self.pack, self.pack.shared
        self.runner = RolloutRunner(config=pack)
        module_spec = pack.module_spec(self.runner.spaces).as_multi_rl_module_spec()
        learner: Any = FusedLearner if pack.update_path == "fused" else pack.learner_class
        self.learner = learner(config=pack, module_spec=module_spec)
        self.learner.build()
        self.networks = self.runner.module = self.learner.networks
        for index, (run, own) in enumerate(zip(pack.runs, pack.agents, strict=True)):
            self.networks.load(index, initial_parameters(self.networks.layout, run.seed, own.initial_log_std))

        self._gamma, self._lambda = pack.each("gamma"), pack.each("gae_lambda")
        self._scaler = RewardNormalizer(self._gamma, agent.num_envs) if agent.normalize_rewards else None
        self._reviews = Reviews(pack.runs, self.runner.env, self.networks)
        self._episode_returns = np.zeros((len(pack.runs), agent.num_envs))

    def _update(self) -> Iterator[None]:
        self._sound = self.networks.vectors().copy(), copy.copy(self.runner.normalizer)

        while (rollout := self.runner.sample(num_timesteps=_STEPS_A_PAUSE)) is None:
            yield
        self._retire(rollout.broken, "its actions or its simulation")

        rewards, weights = yield from self._regulate(rollout)
        watch = self._reviews.watch if self.pack.shared.watches_minibatches else None
        losses = self.learner.update(
            self._prepare(rollout, rewards, weights), progress=self.steps / self._end, watch=watch
        )
        finite = np.isfinite(losses.policy_loss + losses.value_loss) & np.isfinite(
            self.networks.vectors()
        ).all(1)
        self._retire(~finite, "its loss or its parameters")
        if watch is None:
            self._reviews.watch()
        self._record(rollout, losses._asdict())
        yield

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
        self._curves.add("train_reward", samples(rollout.rewards).sum(1), self.pack.batch)
        for name, value in losses.items():
            self._curves.add(name, value)

    def _greedy(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        module = self.networks
        outputs = module.outputs(module.layout.actor, module.vectors(), self.runner.normalize(observations))
        broken = ~np.isfinite(outputs).all((1, 2))
        return self.runner.spaces.greedy(np.nan_to_num(outputs) if broken.any() else outputs), broken

    def _freeze(self, run: int) -> State:
        reviewer = self._reviews.reviewers.get(run)
        return {
            "policy": self._policy(run, self._sound[0][run], self._sound[1]),
            "trust": reviewer and reviewer.get_state(),
        }

    def _idle(self, run: int) -> None:
        self._reviews.reviewers.pop(run, None)

    def _policy(self, run: int, vector: np.ndarray, normalizer: Any) -> State:
        return {
            "spaces": self.runner.spaces._asdict(),
            "parameters": vector.copy(),
            "observations": normalizer and normalizer.get_state(run),
        }

    def _get_run(self, run: int) -> State:
        reviewer = self._reviews.reviewers.get(run)
        return {
            "policy": self._policy(run, self.networks.vector(run), self.runner.normalizer),
            "learner": self.learner.get_run_state(run),
            "runner": self.runner.get_run_state(run),
            "rewards": self._scaler and self._scaler.get_state(run),
            "trust": reviewer and reviewer.get_state(),
            "episode_returns": self._episode_returns[run].copy(),
        }

    def _set_run(self, run: int, state: State) -> bool:
        self.networks.load(run, state["policy"]["parameters"])
        self.learner.set_run_state(run, state["learner"])
        for part, stored in (
            (self.runner.normalizer, state["policy"]["observations"]),
            (self._scaler, state["rewards"]),
        ):
            if part:
                part.set_state(run, stored)
        if run in self._reviews.reviewers and state["trust"]:
            self._reviews.reviewers[run].set_state(state["trust"])
        if exact := self.runner.set_run_state(run, state["runner"]):
            self._episode_returns[run] = state["episode_returns"]
        return exact

    def _policy_module(self, snapshot: Snapshot) -> TorchRLModule:
        return module_of(Policy(self.pack.runs[0].settings, snapshot))

    def _load_weights(self, weights: dict[str, np.ndarray]) -> None:
        self.networks.load(0, vector_of(self.networks.layout, weights))
        if normalizer := self.runner.normalizer:
            normalizer.set_state(0, weights | {"count": normalizer.count})

    def _loggers(self) -> dict[str, MetricsLogger]:
        return super()._loggers() | {"learners": self.learner.metrics}

    def _results(self, steps: int) -> dict[str, Any]:
        results = super()._results(steps)
        for losses in results["learners"].values():
            if "value_loss" in losses:
                losses |= {"vf_loss": 2 * losses["value_loss"], "mean_kl_loss": losses["approx_kl"]}
        return results
