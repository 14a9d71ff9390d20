"""The loop that all algorithms with replay share: step, store, draw a minibatch, update."""

from collections.abc import Iterator, Sequence

import numpy as np
from ray.rllib.core.rl_module.torch import TorchRLModule

from trustlab.packed import replay_files
from trustlab.packed.algorithm import PackAlgorithm
from trustlab.packed.curves import finished_episodes
from trustlab.packed.stack import Stack
from trustlab.plugin import Snapshot, State
from trustlab.trainers.offpolicy.choice import keeps_buffer
from trustlab.trainers.offpolicy.config import PackOffPolicyConfig
from trustlab.trainers.offpolicy.export import module_of
from trustlab.trainers.offpolicy.learner import PackLearner
from trustlab.trainers.offpolicy.policy import Policy
from trustlab.trainers.offpolicy.reviews import ReplayReviews
from trustlab.trainers.offpolicy.runner import ReplayRunner

_ROUNDS_A_CHECK = 256
"""How often the weights are looked at. Losses and actions are, every time."""


class PackOffPolicy(PackAlgorithm):
    config_class = PackOffPolicyConfig
    pack: PackOffPolicyConfig
    runner: ReplayRunner

    def _build(self) -> None:
        pack = self.pack
        self.runner = ReplayRunner(config=pack)
        stack = Stack([run.seed for run in pack.runs], pack.device, kernels=pack.update_path == "fused")
        self.learner = self.runner.learner = PackLearner(
            pack.algorithm_class, pack.agents, self.runner.spaces, stack, pack.runs[0].settings.train.span
        )
        self._files = [
            replay_files.ReplayFiles(self.runner.replay, index, run.folder)
            for index, run in enumerate(pack.runs)
        ]
        self._reviews = ReplayReviews(pack, self.runner, self.learner)
        self._gamma = pack.each("gamma")
        self._episode_returns = np.zeros((len(pack.runs), pack.shared.num_envs))

    def _update(self) -> Iterator[None]:
        agent, learner, sampled = self.pack.shared, self.learner, self.runner.sample()
        self._retire(self.runner.broken, "its actions or its simulation")
        total, episodes, self._episode_returns = finished_episodes(
            sampled.true_rewards, sampled.ended, self._episode_returns
        )
        self._curves.add("train_return", total, episodes)
        self._curves.add("train_reward", sampled.rewards.reshape(len(total), -1).sum(1), agent.batch)

        for run, verdict in self._reviews.review():
            self._hear(run, verdict)
        for _ in range(agent.updates if learner.steps > agent.warmup else 0):
            logged = learner.update(self.runner.replay.sample(agent.minibatch, self._gamma, agent.n_step))
            for name, values in logged.items():
                self._curves.add(name, values)
                if name.endswith("loss"):
                    self._retire(~np.isfinite(values), "its loss")
            self._reviews.watch_minibatch()
        if learner.steps // agent.batch % _ROUNDS_A_CHECK == 0 or learner.steps >= self._end:
            self._retire(~learner.finite(), "its parameters")
        yield

    def _stand_ins(self) -> None:
        """A snapshot writes replay, so only the sweep may take one."""

    def _greedy(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        actions, broken = self.runner.finite(self.learner.actions(observations, explore=False))
        return self.runner.for_environment(actions), broken

    def _freeze(self, run: int) -> State:
        networks = {name: network.get_state(run) for name, network in self.learner.networks.items()}
        frozen = {"spaces": self.runner.spaces.get_state(), "learner": {"networks": networks}, "replay": None}
        return frozen | self._reviews.get_state(run, with_rows=False)

    def _idle(self, run: int) -> None:
        replay_files.drop(self.pack.runs[run].folder)
        self._reviews.forget(run)

    def _get_run(self, run: int) -> State:
        for note in self.learner.stack.notes:
            self.note(note)
        dropped = (
            self.steps >= self._end and self.config.runs and not keeps_buffer(self.pack.runs[0].settings)
        )
        return {
            "spaces": self.runner.spaces.get_state(),
            "learner": self.learner.get_state(run),
            "runner": self.runner.get_run_state(run),
            "replay": None if dropped else self._files[run].save(),
            "episode_returns": self._episode_returns[run].copy(),
        } | self._reviews.get_state(run, with_rows=not dropped)

    def _set_run(self, run: int, state: State) -> bool:
        self.learner.set_state(run, state["learner"])
        self.learner.steps = self.steps
        if exact := self.runner.set_run_state(run, state["runner"]):
            self._episode_returns[run] = state["episode_returns"]
        return exact

    def resume(self, snapshots: Sequence[Snapshot]) -> bool:
        """Replay comes last, once every run's copies stand where they go on from."""
        exact, observations = super().resume(snapshots), self.runner.env.observe()
        for run, snapshot in enumerate(snapshots):
            if not snapshot.diverged:
                steps = self.steps // self.pack.shared.num_envs
                self._files[run].load(snapshot.state["replay"], steps, observations[run])
                self._reviews.set_state(run, snapshot.state)
        return exact

    def _policy_snapshot(self) -> Snapshot:
        return self._diverged.get(0) or Snapshot(self.steps, self._freeze(0))

    def _policy_module(self, snapshot: Snapshot) -> TorchRLModule:
        return module_of(Policy(self.pack.given, snapshot))

    def _load_weights(self, weights: dict[str, np.ndarray]) -> None:
        for name, network in self.learner.networks.items():
            own = network.get_state(0)
            network.set_state(0, {key: weights.get(f"{name}.{key}", own[key]) for key in own})
