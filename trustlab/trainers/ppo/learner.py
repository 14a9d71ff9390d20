"""The PPO update of a pack: by autograd, or by the fused kernel."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from trustlab.packed.native import kernels
from trustlab.packed.native.arguments import Adam, Hyper, Losses, Samples
from trustlab.plugin import State
from trustlab.streams import stream
from trustlab.trainers.ppo import advantages, objective
from trustlab.trainers.ppo.module import PackModule

if TYPE_CHECKING:
    from trustlab.trainers.ppo.config import PackPPOConfig

ADAM_EPSILON = 1e-5


class PPOLearner(TorchLearner):
    """Each run has its own loss, gradient norm, learning rates and order of minibatches.

    Tensors have a leading runs axis. A subclass always trains by autograd, so that its methods are called.
    """

    config: "PackPPOConfig"
    estimate_advantages = staticmethod(advantages.gae)

    def build(self) -> None:
        super().build()
        config = self.config
        self._streams = [stream(run.seed, "shuffling") for run in config.runs]
        self._indices = np.tile(np.arange(config.shared.batch), (config.shared.epochs, 1))
        self._order = np.zeros((len(config.runs), *self._indices.shape), np.int64)
        self._minibatches = -(-config.shared.batch // config.shared.minibatch)
        self._decays = config.each("lr_decay")
        self._hyper = Hyper(
            actor_lr=config.each("lr"),
            critic_lr=np.array([agent.critic_lr or agent.lr for agent in config.agents]),
            clip=config.each("clip"),
            value_weight=config.each("value_weight"),
            entropy_weight=config.each("entropy_weight"),
            max_grad_norm=config.each("max_grad_norm"),
            adam_eps=ADAM_EPSILON,
        )

    def _make_module(self) -> Any:
        """The module was made on its device, so it is not moved."""
        assert self._module_spec is not None
        return self._module_spec.build()

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self.networks = cast(PackModule, self.module[module_id])
        self._first_moment = torch.zeros_like(self.networks.flat)
        self._second_moment = torch.zeros_like(self.networks.flat)
        self._steps = np.zeros(len(self.networks.flat), np.int64)

    def update(  # type: ignore[override]
        self, batch: Samples, *, progress: float, watch: Callable[[], None] | None = None
    ) -> Losses:
        """All epochs on one rollout, `progress` of the way through training.

        `watch` is called after each minibatch step.
        """
        for rng, order in zip(self._streams, self._order, strict=True):
            rng.permuted(self._indices, axis=1, out=order)
        decay = 1 - progress * self._decays
        hyper = self._hyper._replace(
            actor_lr=self._hyper.actor_lr * decay, critic_lr=self._hyper.critic_lr * decay
        )
        steps = range(self._order.shape[1] * self._minibatches)
        if watch is None:
            return self._descend(batch, hyper, steps)
        losses = []
        for step in steps:
            losses.append(np.array(self._descend(batch, hyper, steps[step : step + 1])))
            watch()
        return Losses(*np.cumsum(losses, 0)[-1] / len(losses))

    def _descend(self, batch: Samples, hyper: Hyper, steps: range) -> Losses:
        """Takes those minibatch steps, counted through the epochs."""
        tensor, size = self.networks.tensor, self.config.shared.minibatch
        ones = np.ones_like(batch.returns)
        columns = {name: tensor(ones if array is None else array) for name, array in batch._asdict().items()}
        self._settings = {name: tensor(np.asarray(value, "f")) for name, value in hyper._asdict().items()}
        self._rates = self._settings["actor_lr"][:, None].repeat(1, self.networks.layout.size)
        self._rates[:, self.networks.layout.critic.span] = self._settings["critic_lr"][:, None]
        order, rows = tensor(self._order), tensor(np.arange(len(ones))[:, None])

        self._totals = torch.zeros(len(Losses._fields), len(ones), device=order.device)
        for step in steps:
            epoch, part = divmod(step, self._minibatches)
            chosen = order[:, epoch, part * size : (part + 1) * size]
            minibatch = {name: column[rows, chosen] for name, column in columns.items()}
            minibatch[Columns.OBS] = minibatch.pop("observations")
            minibatch[Columns.ACTION_LOGP] = minibatch["log_probs"]
            minibatch[Columns.VALUE_TARGETS] = minibatch["returns"]
            by_module = {DEFAULT_MODULE_ID: minibatch}
            self._terms: dict[str, Tensor] = {}
            outputs = self.module.forward_train(by_module)
            losses = self.compute_losses(fwd_out=outputs, batch=by_module)
            terms = self._terms or self._ppo_terms(minibatch, outputs[DEFAULT_MODULE_ID])  # A user's loss.
            self._totals += torch.stack([terms[name].detach() for name in Losses._fields])
            self.apply_gradients(self.postprocess_gradients(self.compute_gradients(losses)))
        return Losses(*self._totals.cpu().numpy() / len(steps))

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: Any) -> Tensor:
        """A mean over samples but a sum over runs, so that a run's gradient is what it would be alone."""
        settings = self._settings
        terms = self._terms = self._ppo_terms(batch, fwd_out)
        value, entropy = terms["value_loss"], terms["entropy"]
        loss = terms["policy_loss"] + settings["value_weight"] * value - settings["entropy_weight"] * entropy
        return loss.sum()

    def _ppo_terms(self, batch: Any, fwd_out: Any) -> dict[str, Tensor]:
        inputs, values = fwd_out[Columns.ACTION_DIST_INPUTS], fwd_out[Columns.VF_PREDS]
        return objective.ppo_losses(inputs, values, batch, self._settings["clip"])

    def compute_gradients(self, loss_per_module: dict[str, Any], **kwargs: Any) -> dict[Any, Tensor]:
        return {"flat": torch.autograd.grad(loss_per_module[DEFAULT_MODULE_ID], self.networks.flat)[0]}

    def postprocess_gradients(self, gradients_dict: dict[Any, Tensor]) -> dict[Any, Tensor]:
        return {"flat": objective.clip_each_run(gradients_dict["flat"], self._settings["max_grad_norm"])}

    def apply_gradients(self, gradients_dict: dict[Any, Tensor]) -> None:
        self._steps += 1
        moments, step = (self._first_moment, self._second_moment), int(self._steps.max())
        change = objective.adam_step(gradients_dict["flat"], *moments, step, self._rates, ADAM_EPSILON)
        self.networks.flat.data += change

    def get_run_state(self, run: int) -> State:
        return {
            "first_moment": self._first_moment[run].cpu().numpy().copy(),
            "second_moment": self._second_moment[run].cpu().numpy().copy(),
            "steps": int(self._steps[run]),
            "shuffling": self._streams[run].bit_generator.state,
        }

    def set_run_state(self, run: int, state: State) -> None:
        self._first_moment[run] = self.networks.tensor(state["first_moment"])
        self._second_moment[run] = self.networks.tensor(state["second_moment"])
        self._steps[run] = state["steps"]
        self._streams[run].bit_generator.state = state["shuffling"]


class FusedLearner(PPOLearner):
    """The same update, with all of a run's minibatch steps in one compiled call."""

    estimate_advantages = staticmethod(kernels.gae)

    def build(self) -> None:
        super().build()
        moments = self._first_moment.numpy(), self._second_moment.numpy()
        self._adam = Adam(self.networks.vectors(), *moments, self._steps)

    def _descend(self, batch: Samples, hyper: Hyper, steps: range) -> Losses:
        size = self.config.shared.minibatch
        return kernels.ppo_update(self.networks.layout, self._adam, batch, self._order, size, hyper, steps)
