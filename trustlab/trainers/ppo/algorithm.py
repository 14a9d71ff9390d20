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
from trustlab.trainers.ppo.export import module_of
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
        self.learner = pack.learner_of_pack()(config=pack, module_spec=module_spec)
        self.learner.build()
        self.networks = self.runner.module = self.learner.networks
        gamma = pack.each("gamma")
        self._scaler = RewardNormalizer(gamma, agent.num_envs) if agent.normalize_rewards else None
        self._reviews = Reviews(pack.runs, self.runner.env, self.networks)
        self.runner.reviewed = bool(self._reviews.reviewers)
        self._episode_returns = np.zeros((len(pack.runs), agent.num_envs))

    def _update(self) -> Iterator[None]:
        self._sound = self.networks.keep(), copy.copy(self.runner.normalizer)

        while (rollout := self.runner.sample(num_timesteps=_STEPS_A_PAUSE)) is None:
            yield
        self._retire(rollout.broken, "its actions or its simulation")

        rewards, weights = yield from self._regulate(rollout)
        watch = self._reviews.watch if self.pack.shared.watches_minibatches else None
        progress = min(self.steps / self._span, 1)
        losses = self.learner.update(
            self._prepare(rollout, rewards, weights, progress), progress=progress, watch=watch
        )
        for notes in self._notes:
            notes += [note for note in self.learner.notes if note not in notes]
        loss = losses["loss"] if "loss" in losses else losses["policy_loss"] + losses["value_loss"]
        finite = np.isfinite(loss) & np.isfinite(self.networks.vectors()).all(1)
        self._retire(~finite, "its loss or its parameters")
        if watch is None:
            self._reviews.watch()
        self._record(rollout, losses)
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
            self._hear(run, verdict)
            yield
        return rewards, list(weights)

    def _prepare(
        self, rollout: Rollout, rewards: np.ndarray, weights: Sequence[np.ndarray], progress: float
    ) -> Samples:
        gamma, lam = (self.learner.numbers.at(name, progress) for name in ("gamma", "gae_lambda"))
        if self._scaler:
            self._scaler.gamma = gamma
            rewards = self._scaler(rewards, rollout.terminated | rollout.truncated)
        values = self.networks.values(samples(rollout.observations)).reshape(rollout.observations.shape[:3])
        successor_values = values[:, 1:].copy()
        if rollout.truncated.any():  # The next observation belongs to a new episode.
            steps = rollout.truncated.any((0, 2)) if self.networks.rows_are_independent else slice(None)
            cut = rollout.truncated[:, steps]
            ends = self.runner.normalize(
                samples(np.where(cut[..., None], rollout.raw_successors[:, steps], 0))
            )
            successor_values[rollout.truncated] = self.networks.values(ends).reshape(cut.shape)[cut]
        estimates = self.learner.estimate_advantages(
            rewards, values[:, :-1], successor_values, rollout.terminated, rollout.truncated, gamma, lam
        )
        columns = rollout.observations[:, :-1], rollout.actions, rollout.log_probs, *estimates
        masks = None if rollout.masks is None else samples(rollout.masks)
        return Samples(*map(samples, columns), *weights)._replace(values=samples(values[:, :-1]), masks=masks)

    def _record(self, rollout: Rollout, losses: dict[str, np.ndarray]) -> None:
        total, episodes, self._episode_returns = finished_episodes(
            rollout.true_rewards, rollout.terminated | rollout.truncated, self._episode_returns
        )
        self._curves.add("train_return", total, episodes)
        self._curves.add("train_reward", samples(rollout.rewards).sum(1), self.pack.batch)
        for name, value in losses.items():
            self._curves.add(name, value)

    def _greedy(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spaces, scale = self.runner.spaces, self.pack.shared.scale_actions
        features, legal = spaces.split(observations)
        outputs = self.networks.actor_outputs(self.runner.normalize(features))
        broken = ~np.isfinite(outputs).all((1, 2))
        return spaces.greedy(
            np.nan_to_num(outputs, neginf=0) if broken.any() else outputs, legal, scale
        ), broken

    def _freeze(self, run: int) -> State:
        return self._policy(run, self._sound[0](run), self._sound[1])

    def _idle(self, run: int) -> None:
        self._reviews.reviewers.pop(run, None)

    def _policy(self, run: int, weights: State, normalizer: Any) -> State:
        """All that is kept of a run whether or not it can train on."""
        reviewer = self._reviews.reviewers.get(run)
        return {
            "spaces": copy.deepcopy(self.runner.spaces.get_state()),
            "update": self.pack.update_path,
            "policy": weights | {"observations": normalizer and normalizer.get_state(run)},
            "trust": reviewer and reviewer.get_state(),
        }

    def _get_run(self, run: int) -> State:
        return self._policy(run, self.networks.get_policy(run), self.runner.normalizer) | {
            "learner": self.learner.get_run_state(run),
            "runner": self.runner.get_run_state(run),
            "rewards": self._scaler and self._scaler.get_state(run),
            "episode_returns": self._episode_returns[run].copy(),
        }

    def _set_run(self, run: int, state: State) -> bool:
        self.networks.set_policy(run, state["policy"])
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
        self.networks.set_exported(0, weights)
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
