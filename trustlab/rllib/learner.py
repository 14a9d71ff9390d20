"""From a pack's latest steps to its updates, as RLlib's learner."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from trustlab.algorithms.parts import clip_norm
from trustlab.algorithms.ppo import PPO
from trustlab.algorithms.review import Verdict
from trustlab.algorithms.schedules import Numbers
from trustlab.engine.agents import Agents
from trustlab.engine.experience import Experiences, by_run, samples
from trustlab.engine.fused import FusedPPO
from trustlab.engine.normalizers import RewardNormalizer
from trustlab.engine.reviews import Reviews
from trustlab.errors import InputError
from trustlab.plugin import Engine

if TYPE_CHECKING:
    from trustlab.rllib.config import PackConfig
    from trustlab.rllib.runner import PackEnvRunner

Hear = Callable[[int, Verdict], None]


class _Networks(TorchRLModule):
    """Holds the first run's networks while they train. `rllib.module` has the one that acts."""


class PackLearner(TorchLearner):
    """Passes experience through any reviewers, and hands it to the runs' `agents`."""

    config: "PackConfig"

    def __init__(self, *, config: "PackConfig", runner: "PackEnvRunner", fused: bool) -> None:
        spec = RLModuleSpec(_Networks, runner.env.observation_space, runner.env.action_space, model_config={})
        super().__init__(
            config=config, module_spec=MultiRLModuleSpec(rl_module_specs={DEFAULT_MODULE_ID: spec})
        )
        self.build()
        self._networks: Any = self.module[DEFAULT_MODULE_ID]
        self._runner, self._agent, seeds = runner, config.shared, [run.seed for run in config.runs]
        given, engine = (config.agents, seeds, runner.spaces), Engine(config.update_path, config.device)
        self.agents: Any = (
            FusedPPO(*given) if fused else Agents(self._algorithm(), *given, config.given.train.span, engine)
        )
        self.reviews = Reviews(
            config.given_runs, self.agents, runner.env, runner.spaces, runner.to_environment
        )
        self._gamma, self.scaler = config.each("gamma"), None
        if not runner.replay:
            self._numbers = Numbers(config.agents)
            self.scaler = (
                RewardNormalizer(self._gamma, self._agent.num_envs) if self._agent.normalize_rewards else None
            )

    def _algorithm(self) -> Any:
        return self.config.algorithm_class

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """An algorithm makes its own."""

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: Any) -> Tensor:
        raise InputError("this algorithm has no one loss: its losses are in its `update`")

    def update(self, seen: Experiences, progress: float, hear: Hear) -> Iterator[None]:  # type: ignore[override]
        """Learns, with pauses, from the steps that began `progress` of the way through training."""
        runner, agent, agents, reviews = self._runner, self._agent, self.agents, self.reviews
        before, watchers = (
            runner.steps - agent.batch,
            reviews.watchers(minibatches=True) if reviews.runs else {},
        )
        agents.set_steps(runner.steps)
        if replay := runner.replay:
            for run, verdict in reviews.of_replay(replay, before, runner.steps, learnt=before > agent.warmup):
                hear(run, verdict)
            for _ in range(agent.updates if runner.steps > agent.warmup else 0):
                drawn, scaled = (
                    replay.sample(agent.minibatch, self._gamma, agent.n_step),
                    runner.spaces.scaled,
                )
                if runner.spaces.pixels:
                    drawn = drawn._replace(
                        observations=scaled(drawn.observations), successors=scaled(drawn.successors)
                    )
                agents.update(drawn)
                for watch in watchers.values():
                    watch()
            return

        rollout = {name: by_run(getattr(seen, name)) for name in ("actions", "terminated", "truncated")}
        rewards, weights = by_run(seen.rewards).copy(), np.ones((2, *rollout["truncated"].shape), np.float32)
        for run, verdict in reviews.of_rollout(seen, before) if reviews.runs else ():
            samples(rewards)[run] = verdict.rewards
            samples(weights[:, run])[:] = verdict.policy_weights, verdict.value_weights
            hear(run, verdict)
            yield
        ended = rollout["terminated"] | rollout["truncated"]
        if self.scaler:
            self.scaler.gamma = self._numbers.at("gamma", progress)
            rewards = self.scaler(rewards, ended)
        inputs = by_run(seen.inputs(slice(None)))
        later = inputs[:, 1:].copy()
        if (steps := ended.any((0, 2))).any():  # The next observation belongs to a new episode.
            last = runner.inputs(samples(by_run(seen.raw_successors[steps])))
            later[ended] = last[samples(ended[:, steps])]
        rollout |= {"inputs": inputs[:, :-1], "next_inputs": later, "rewards": rewards}
        rollout["policy_weights"], rollout["value_weights"] = weights
        yield from agents.learn(rollout, self._numbers, progress, watchers)


class PPOLearner(PackLearner):
    """Subclass this to change PPO's loss or its step through RLlib's methods.

    A subclass trains in eager torch. The tensors that it is given have a leading runs axis, of length 1.
    """

    def _algorithm(self) -> Any:
        learner = self

        class Overridden(PPO):
            def build(self) -> None:
                super().build()
                self.optimizer.max_grad_norm, learner._ppo = np.inf, self
                for name, network in self.networks().items():
                    learner._networks.add_module(name, network)

            def loss(self, batch: Any, policy: Tensor, values: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
                columns = {name: x[None] for name, x in batch._asdict().items()}
                columns |= {theirs: columns[ours] for ours, theirs in _COLUMNS.items()}
                outputs, learner._batch = (
                    {Columns.ACTION_DIST_INPUTS: policy[None], Columns.VF_PREDS: values[None]},
                    batch,
                )
                losses = learner.compute_losses(
                    fwd_out={DEFAULT_MODULE_ID: outputs}, batch={DEFAULT_MODULE_ID: columns}
                )
                return losses[DEFAULT_MODULE_ID], super().loss(batch, policy.detach(), values.detach())[1]

            def descend(self, loss: Tensor) -> None:
                gradients = learner.compute_gradients({DEFAULT_MODULE_ID: loss})
                learner.apply_gradients(learner.postprocess_gradients(gradients))

        return super()._algorithm() if type(self) is PPOLearner else Overridden

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: Any) -> Tensor:
        given = self._batch._make(batch[_COLUMNS.get(name, name)][0] for name in self._batch._fields)
        return PPO.loss(
            self._ppo, given, fwd_out[Columns.ACTION_DIST_INPUTS][0], fwd_out[Columns.VF_PREDS][0]
        )[0]

    def compute_gradients(self, loss_per_module: dict[str, Any], **kwargs: Any) -> dict[Any, Tensor]:
        """By the weights' names."""
        weights = dict(self._networks.named_parameters())
        found = torch.autograd.grad(
            loss_per_module[DEFAULT_MODULE_ID], [*weights.values()], allow_unused=True
        )
        return {
            name: each.contiguous() for name, each in zip(weights, found, strict=True) if each is not None
        }

    def postprocess_gradients(self, gradients_dict: dict[Any, Tensor]) -> dict[Any, Tensor]:
        clip_norm([*gradients_dict.values()], self._ppo.settings.max_grad_norm)
        return gradients_dict

    def apply_gradients(self, gradients_dict: dict[Any, Tensor]) -> None:
        for name, weights in self._networks.named_parameters():
            weights.grad = gradients_dict[name].contiguous() if name in gradients_dict else None
        self._ppo.optimizer.step()
        self._ppo.optimizer.zero_grad()

    _ppo: PPO
    _batch: Any


_COLUMNS = {"observations": Columns.OBS, "log_prob": Columns.ACTION_LOGP, "returns": Columns.VALUE_TARGETS}
