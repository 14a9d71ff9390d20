"""The PPO update with a user's loss or network: layers and Adam in the kernels, and the loss in torch."""

from typing import Any, cast

import numpy as np
import torch
from ray.rllib.core import Columns
from torch import Tensor

from trustlab.packed.adam import Adam
from trustlab.packed.native import kernels
from trustlab.packed.native.arguments import Hyper, Samples
from trustlab.plugin import State
from trustlab.trainers.ppo import objective
from trustlab.trainers.ppo.learner import Figures, PPOLearner
from trustlab.trainers.ppo.module import PackModule
from trustlab.trainers.ppo.own import Batch, Now, OwnLoss


class OwnLearner(PPOLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self.networks = cast(PackModule, self.module[module_id])
        self._own, agent = self.networks.own, self.config.shared
        self._adam = Adam(self._own.stack, "adam", self._own.all, 0.0)
        self._first_moment, self._second_moment = self._adam.first, self._adam.second
        self._steps = self._adam.steps.numpy()
        self._loss = OwnLoss(self._own.stack, agent) if agent.loss else None
        if self._own.stack.kernels:
            self.estimate_advantages = kernels.gae

    def update(self, batch: Samples, *, progress: float, watch: Any = None) -> Figures:  # type: ignore[override]
        if self._loss:
            self._loss.set_numbers(self.numbers.params(progress))
        self._own.train(True)
        figures = super().update(batch, progress=progress, watch=watch)
        self._own.train(False)
        return figures

    def _take_settings(self, hyper: Hyper) -> None:
        adam, tensor, self._hyper = self._adam, self.networks.tensor, hyper
        self._settings = {name: tensor(np.asarray(value, "f")) for name, value in hyper._asdict().items()}
        adam.lr = {"actor": hyper.actor_lr, "critic": hyper.critic_lr, "log_std": hyper.actor_lr}
        adam.betas, adam.eps, adam.max_grad_norm = (
            (hyper.beta_1, hyper.beta_2),
            hyper.adam_eps,
            hyper.max_grad_norm,
        )

    def _learn(self, minibatch: dict[str, Tensor]) -> dict[str, Tensor]:
        observations = minibatch[Columns.OBS]
        prices = self._own.prices(observations, minibatch["actions"], minibatch.get("masks"))
        now, named = Now(*prices, self._own.values(observations)), {}
        if self._loss is None:
            loss = self._built_in_loss(minibatch, *now)
        else:
            batch = Batch(
                observations.unflatten(2, self.networks.spaces.shape),
                minibatch["actions"],
                minibatch["log_probs"],
                minibatch["values"],
                objective.standardized(minibatch["advantages"]),
                *(minibatch[name] for name in ("returns", "policy_weights", "value_weights")),
            )
            self._terms, named = _diagnostics(batch, now), self._loss(batch, now)
            loss = named["loss"]
        self._stop_if_far()
        self._adam.minimize(loss, where=~self._stopped if self._stopped.any() else None)
        return self._terms | named

    @property
    def notes(self) -> list[str]:
        return self._own.stack.notes

    def get_run_state(self, run: int) -> State:
        return super().get_run_state(run) | self._own.stack.get_own_state(run)

    def set_run_state(self, run: int, state: State) -> None:
        super().set_run_state(run, state)
        if "noise" in state:
            self._own.stack.set_own_state(run, state)


def _cheap(tensor: Tensor) -> Any:
    """As an array if that is free, since a call of NumPy's costs a fraction of one of torch's."""
    return tensor.numpy(force=True) if tensor.is_cpu else tensor.detach()


def _diagnostics(batch: Batch, now: Now) -> dict[str, Tensor]:
    log_ratio, error = (
        _cheap(now.log_prob) - _cheap(batch.log_prob),
        _cheap(now.values) - _cheap(batch.returns),
    )
    ratio = np.exp(log_ratio) if now.values.is_cpu else log_ratio.exp()
    terms = {
        "value_loss": 0.5 * error * error,
        "entropy": _cheap(now.entropy),
        "approx_kl": ratio - 1 - log_ratio,
    }
    return {name: torch.as_tensor(term.sum(1) / term.shape[1]) for name, term in terms.items()}
