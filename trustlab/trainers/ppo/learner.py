"""The PPO update of a pack: by autograd, or by the fused kernel."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from trustlab.packed.native import kernels
from trustlab.packed.native.arguments import Adam, Hyper, Samples
from trustlab.plugin import State
from trustlab.streams import stream
from trustlab.trainers.ppo import advantages, objective
from trustlab.trainers.ppo.module import PackModule
from trustlab.trainers.ppo.schedules import Numbers, Schedules

if TYPE_CHECKING:
    from trustlab.trainers.ppo.config import PackPPOConfig

Figures = dict[str, np.ndarray]
"""By a curve's name, its mean over an update's minibatches, `[runs]`."""

_AS_IN_HYPER = Hyper._fields & Schedules.model_fields.keys()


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
        self.numbers = Numbers(config.agents)
        self._betas = np.array([agent.adam_betas for agent in config.agents]).T
        self._stopped = np.zeros(len(config.runs), bool)
        """The runs for which `target_kl` has ended the present update."""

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
    ) -> Figures:
        """All epochs on one rollout, `progress` of the way through training.

        `watch` is called after each minibatch step.
        """
        for rng, order in zip(self._streams, self._order, strict=True):
            rng.permuted(self._indices, axis=1, out=order)
        scheduled = {name: self.numbers.at(name, progress) for name in _AS_IN_HYPER}
        betas = dict(zip(("beta_1", "beta_2"), self._betas, strict=True))
        hyper = Hyper(actor_lr=self.numbers.at("lr", progress), **scheduled, **betas)
        steps, self._stopped[:] = range(self._order.shape[1] * self._minibatches), False
        if watch is None:
            return self._descend(batch, hyper, steps)
        totals: Figures = {}
        seen = np.zeros(len(self._stopped), np.float32)
        for step in steps:
            seen += ~self._stopped
            for name, figure in self._descend(batch, hyper, steps[step : step + 1]).items():
                totals[name] = totals.get(name, 0) + figure
            watch()
        return {name: total / seen for name, total in totals.items()}

    def _descend(self, batch: Samples, hyper: Hyper, steps: range) -> Figures:
        """Takes those minibatch steps, counted through the epochs."""
        self._take_settings(hyper)
        totals: dict[tuple[str, ...], Any] = {}
        seen = np.zeros(len(self._stopped), np.float32)
        for minibatch in self._minibatches_of(batch, steps):
            looking = self.networks.tensor(~self._stopped) if self._stopped.any() else None
            seen += ~self._stopped
            measured = self._learn(minibatch)
            figures, names = torch.stack([figure.detach() for figure in measured.values()]), tuple(measured)
            totals[names] = totals.get(names, 0) + (figures if looking is None else figures.where(looking, 0))
        means: Figures = {}
        for names, total in totals.items():
            for name, mean in zip(names, total.cpu().numpy() / np.maximum(seen, 1), strict=True):
                means[name] = means.get(name, 0) + mean
        return means

    def _minibatches_of(self, batch: Samples, steps: range) -> Iterator[dict[str, Tensor]]:
        """Those of an epoch are gathered together, which costs a small network less than one by one."""
        size, (runs, count), ones = (
            self.config.shared.minibatch,
            batch.returns.shape,
            np.ones_like(batch.returns),
        )
        given = {name: array for name, array in batch._asdict().items() if array is not None}
        arrays = {"policy_weights": ones, "value_weights": ones, "values": ones} | given
        arrays[Columns.OBS] = arrays.pop("observations")
        columns = {
            name: torch.as_tensor(x, device=self.networks.flat.device).flatten(0, 1)
            for name, x in arrays.items()
        }
        for epoch, together in groupby(steps, lambda step: step // self._minibatches):
            order = self._order[:, epoch] + count * np.arange(runs)[:, None]
            chosen = [
                order[:, (at := step % self._minibatches * size) : at + size].ravel() for step in together
            ]
            rows, sizes = self.networks.tensor(np.concatenate(chosen)), [len(each) for each in chosen]
            for parts in zip(
                *(column.index_select(0, rows).split(sizes) for column in columns.values()), strict=True
            ):
                minibatch = {
                    name: x.view(runs, -1, *x.shape[1:]) for name, x in zip(columns, parts, strict=True)
                }
                yield minibatch | {
                    Columns.ACTION_LOGP: minibatch["log_probs"],
                    Columns.VALUE_TARGETS: minibatch["returns"],
                }

    def _take_settings(self, hyper: Hyper) -> None:
        tensor, layout, self._hyper = self.networks.tensor, self.networks.layout, hyper
        self._settings = {name: tensor(np.asarray(value, "f")) for name, value in hyper._asdict().items()}
        self._rates = self._settings["actor_lr"][:, None].repeat(1, layout.size)
        self._rates[:, layout.critic.span] = self._settings["critic_lr"][:, None]

    def _learn(self, minibatch: dict[str, Tensor]) -> dict[str, Tensor]:
        """One step of the runs that have not stopped. Gives what it measured, each `[runs]`."""
        by_module = {DEFAULT_MODULE_ID: minibatch}
        self._terms: dict[str, Tensor] = {}
        outputs = self.module.forward_train(by_module)
        losses = self.compute_losses(fwd_out=outputs, batch=by_module)
        if not self._terms:  # A subclass has a loss of its own.
            self._loss_of_outputs(minibatch, outputs[DEFAULT_MODULE_ID])
        self._stop_if_far()
        held = (
            (self.networks.flat.data, self._first_moment, self._second_moment) if self._stopped.any() else ()
        )
        before = [tensor[self._stopped] for tensor in held]
        self.apply_gradients(self.postprocess_gradients(self.compute_gradients(losses)))
        for tensor, rows in zip(held, before, strict=True):
            tensor[self._stopped] = rows
        return self._terms

    def _stop_if_far(self) -> None:
        if np.isfinite(self._hyper.target_kl).any():
            self._stopped |= self._terms["approx_kl"].detach().cpu().numpy() > 1.5 * self._hyper.target_kl

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: Any) -> Tensor:
        """A mean over samples but a sum over runs, so that a run's gradient is what it would be alone."""
        return self._loss_of_outputs(batch, fwd_out).sum()

    def _loss_of_outputs(self, batch: dict[str, Tensor], outputs: dict[str, Tensor]) -> Tensor:
        inputs, options = outputs[Columns.ACTION_DIST_INPUTS], self.networks.layout.options
        prices = objective.log_prob_and_entropy(inputs, batch["actions"], options)
        return self._built_in_loss(batch, *prices, outputs[Columns.VF_PREDS])

    def _built_in_loss(
        self, batch: dict[str, Tensor], log_probs: Tensor, entropy: Tensor, values: Tensor
    ) -> Tensor:
        settings = self._settings
        value_clip = settings["value_clip"] if np.isfinite(self._hyper.value_clip).any() else None
        self._terms = terms = objective.ppo_losses(
            log_probs, entropy, values, batch, settings["clip"], value_clip
        )
        value, entropy = terms["value_loss"], terms["entropy"]
        return terms["policy_loss"] + settings["value_weight"] * value - settings["entropy_weight"] * entropy

    def compute_gradients(self, loss_per_module: dict[str, Any], **kwargs: Any) -> dict[Any, Tensor]:
        return {"flat": torch.autograd.grad(loss_per_module[DEFAULT_MODULE_ID], self.networks.flat)[0]}

    def postprocess_gradients(self, gradients_dict: dict[Any, Tensor]) -> dict[Any, Tensor]:
        return {"flat": objective.clip_each_run(gradients_dict["flat"], self._settings["max_grad_norm"])}

    def apply_gradients(self, gradients_dict: dict[Any, Tensor]) -> None:
        self._steps += ~self._stopped
        moments, steps = (self._first_moment, self._second_moment), np.maximum(self._steps, 1)
        change = objective.adam_step(gradients_dict["flat"], *moments, steps, self._rates, self._hyper)
        self.networks.flat.data += change

    @property
    def notes(self) -> list[str]:
        """What a reader of every run's results should know."""
        return []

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

    def _descend(self, batch: Samples, hyper: Hyper, steps: range) -> Figures:
        arguments = batch, self._order, self.config.shared.minibatch, hyper, steps, self._stopped
        return kernels.ppo_update(self.networks.layout, self._adam, *arguments)._asdict()
