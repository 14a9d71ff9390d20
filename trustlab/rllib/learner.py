"""From a pack's latest steps to its updates, as RLlib's learner."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from trustlab.algorithms.components import clip_norm
from trustlab.algorithms.hooks import HookResult
from trustlab.algorithms.ppo import PPO
from trustlab.algorithms.ppo_settings import PPOSettings
from trustlab.algorithms.schedules import ScheduledValues
from trustlab.engine.agents import Agents
from trustlab.engine.experience import Experiences, by_run, samples
from trustlab.engine.fused import FusedPPO
from trustlab.engine.hooks import ExperienceHooks
from trustlab.engine.normalizers import RewardNormalizer
from trustlab.engine.replay import Replay
from trustlab.errors import InputError
from trustlab.plugin import Engine

if TYPE_CHECKING:
    from trustlab.rllib.config import PackConfig
    from trustlab.rllib.runner import PackEnvRunner

OnResult = Callable[[int, HookResult], None]
_COLUMNS = {"observations": Columns.OBS, "log_prob": Columns.ACTION_LOGP, "returns": Columns.VALUE_TARGETS}


class _Networks(TorchRLModule):
    """Holds the first run's networks while they train. `rllib.module` has the one that acts."""


class PackLearner(TorchLearner):
    """Passes experience through any hooks, and hands it to the runs' `agents`."""

    config: "PackConfig"

    def __init__(self, *, config: "PackConfig", runner: "PackEnvRunner") -> None:
        env, agent, seeds = runner.env, config.shared, [run.seed for run in config.runs]
        spec = RLModuleSpec(_Networks, env.observation_space, env.action_space, model_config={})
        super().__init__(config=config, module_spec=spec.as_multi_rl_module_spec())
        self.build()
        self._networks: Any = self.module[DEFAULT_MODULE_ID]
        self._runner, self._agent, self._gamma = runner, agent, config.each("gamma")
        given, span = (config.agents, seeds, runner.spaces), config.given.train.span
        engine = Engine(config.update_path, config.device)
        fuses = config.may_fuse and isinstance(agent, PPOSettings) and agent.fuses(runner.spaces)
        self.agents: Any = FusedPPO(*given) if fuses else Agents(self._algorithm(), *given, span, engine)
        runner.attach(self.agents)
        self.hooks = ExperienceHooks(config.given_runs, self.agents, runner)
        self.scaler = None
        if runner.replay:
            self._importance = config.each("importance_exponent")
        else:
            self._numbers = ScheduledValues(config.agents)
            self.scaler = RewardNormalizer(self._gamma, agent.num_envs) if agent.normalize_rewards else None

    def _algorithm(self) -> Any:
        return self.config.algorithm_class

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """An algorithm makes its own."""

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: Any) -> Tensor:
        raise InputError("this algorithm has no one loss: its losses are in its `update`")

    def update(self, seen: Experiences, progress: float, log: OnResult) -> Iterator[None]:  # type: ignore[override]
        """Learns, with pauses, from the steps that began `progress` of the way through training."""
        self.agents.set_steps(self._runner.steps)
        if self._runner.replay:
            self._from_replay(self._runner.replay, progress, log)
        else:
            yield from self._from_rollout(seen, progress, log)

    def _from_replay(self, replay: Replay, progress: float, log: OnResult) -> None:
        agent, runner, priorities = self._agent, self._runner, replay.priorities
        steps, before = runner.steps, runner.steps - agent.batch
        for run, result in self.hooks.of_replay(replay, before, steps, learnt=before > agent.warmup):
            log(run, result)
        for _ in range(agent.updates if steps > agent.warmup else 0):
            drawn = replay.sample(
                agent.minibatch, self._gamma, agent.n_step, indexed=agent.kind == "algorithm"
            )
            if runner.normalizer or runner.spaces.pixels:
                observations, successors = map(runner.inputs, (drawn.observations, drawn.successors))
                drawn = drawn._replace(observations=observations, successors=successors)
            if priorities:
                exponents = self._importance + progress * (1 - self._importance)
                weights = priorities.weights(cast(Any, drawn.indices), exponents)
                trust = 1 if drawn.value_weights is None else drawn.value_weights
                drawn = drawn._replace(value_weights=weights * trust)
            self.agents.update(drawn)
            if priorities:
                replay.prioritize(self.agents.priorities[:, 0].astype(np.int64), self.agents.priorities[:, 1])
            for watch in self.hooks.watchers(minibatches=True).values():
                watch()

    def _from_rollout(self, seen: Experiences, progress: float, log: OnResult) -> Iterator[None]:
        runner, hooks = self._runner, self.hooks
        rollout = {name: by_run(getattr(seen, name)) for name in ("actions", "terminated", "truncated")}
        rewards, weights = by_run(seen.rewards).copy(), np.ones((2, *rollout["truncated"].shape), np.float32)
        for run, result in hooks.of_rollout(seen, runner.steps - self._agent.batch) if hooks.runs else ():
            samples(rewards)[run] = result.rewards
            samples(weights[:, run])[:] = result.policy_weights, result.value_weights
            log(run, result)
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
        rollout |= {"observations": inputs[:, :-1], "successors": later, "rewards": rewards}
        rollout["policy_weights"], rollout["value_weights"] = weights
        if self.agents.memory_size:
            rollout |= {name: by_run(getattr(seen, name)) for name in ("memories", "successor_memories")}
        yield from self.agents.learn(rollout, self._numbers, progress, hooks.watchers(minibatches=True))


class PPOLearner(PackLearner):
    """Subclass this to change PPO's loss or its step through RLlib's methods.

    A subclass trains in eager torch. The tensors that it is given have a leading runs axis, of length 1.

    Example:
        >>> from trustlab.rllib import AdaptiveConfig
        >>> class CriticOnly(PPOLearner):
        ...     def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        ...         return (fwd_out["vf_preds"] - batch["value_targets"]).square().mean()
        >>> AdaptiveConfig().learners(learner_class=CriticOnly).build_algo().train()["training_iteration"]
        1
    """

    _ppo: PPO
    _batch: Any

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
                outputs = {Columns.ACTION_DIST_INPUTS: policy[None], Columns.VF_PREDS: values[None]}
                learner._batch = batch
                losses = learner.compute_losses(
                    fwd_out={DEFAULT_MODULE_ID: outputs}, batch={DEFAULT_MODULE_ID: columns}
                )
                return losses[DEFAULT_MODULE_ID], super().loss(batch, policy.detach(), values.detach())[1]

            def descend(self, loss: Tensor) -> None:
                gradients = learner.compute_gradients({DEFAULT_MODULE_ID: loss})
                learner.apply_gradients(learner.postprocess_gradients(gradients))

        return super()._algorithm() if type(self) is PPOLearner else Overridden

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: Any) -> Tensor:
        """Gives the loss of one minibatch.

        Args:
            module_id: Always `default_policy`.
            config: The configuration, with its `learner_config_dict`.
            batch: Has `obs` (normalised), `actions`, `action_logp`, `advantages` and `value_targets`.
            fwd_out: Has `action_dist_inputs` and `vf_preds`.
        """
        given = self._batch._make(batch[_COLUMNS.get(name, name)][0] for name in self._batch._fields)
        policy, values = fwd_out[Columns.ACTION_DIST_INPUTS][0], fwd_out[Columns.VF_PREDS][0]
        return PPO.loss(self._ppo, given, policy, values)[0]

    def compute_gradients(self, loss_per_module: dict[str, Any], **kwargs: Any) -> dict[Any, Tensor]:
        """Gives the gradients, by the weights' names.

        Args:
            loss_per_module: The loss, under `default_policy`.
            **kwargs: Unused.
        """
        weights, loss = dict(self._networks.named_parameters()), loss_per_module[DEFAULT_MODULE_ID]
        found = torch.autograd.grad(loss, [*weights.values()], allow_unused=True)
        return {name: x.contiguous() for name, x in zip(weights, found, strict=True) if x is not None}

    def postprocess_gradients(self, gradients_dict: dict[Any, Tensor]) -> dict[Any, Tensor]:
        """Clips the gradients to `max_grad_norm`, and gives them back.

        Args:
            gradients_dict: As `compute_gradients` gives them.
        """
        clip_norm([*gradients_dict.values()], self._ppo.settings.max_grad_norm)
        return gradients_dict

    def apply_gradients(self, gradients_dict: dict[Any, Tensor]) -> None:
        """Takes one step of the optimiser.

        Args:
            gradients_dict: As `postprocess_gradients` gives them.
        """
        for name, weights in self._networks.named_parameters():
            weights.grad = gradients_dict[name].contiguous() if name in gradients_dict else None
        self._ppo.optimizer.step()
        self._ppo.optimizer.zero_grad()
