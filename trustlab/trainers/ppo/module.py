"""The actors and critics of a pack, as one RLlib module."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from trustlab.packed.native import kernels
from trustlab.packed.native.layout import Layout, Mlp
from trustlab.trainers.ppo import objective

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    # Torch's own ELU rounds the tail of a tensor differently.
    "elu": lambda x: torch.where(x > 0, x, x.clamp(max=0).exp() - 1),
}


class PackModule(TorchRLModule):
    """Holds the parameters as `[runs, P]`, and takes normalised observations `[runs, n, features]`.

    The `_forward` methods work on tensors, and the others on float32 arrays.
    """

    model_config: dict[str, Any]

    def setup(self) -> None:
        self.layout: Layout = self.model_config["layout"]
        self.activation = ACTIVATIONS[self.model_config["activation"]]
        shape = self.model_config["runs"], self.layout.size
        self.flat = torch.nn.Parameter(torch.zeros(shape, device=self.model_config["device"]))

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        inputs = objective.forward(self.layout.actor, self.flat, batch[Columns.OBS], self.activation)
        if self.layout.head == "gaussian":
            inputs = torch.cat([inputs, self.flat[:, None, self.layout.log_std].expand_as(inputs)], -1)
        return {Columns.ACTION_DIST_INPUTS: inputs}

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        values = objective.forward(self.layout.critic, self.flat, batch[Columns.OBS], self.activation)
        return self._forward(batch) | {Columns.VF_PREDS: values[..., 0]}

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.array(array), device=self.flat.device)

    def vectors(self) -> np.ndarray:
        """The parameters, `[runs, P]`. On a CPU this is a view, so copy what must be kept."""
        return self.flat.detach().cpu().numpy()

    def vector(self, run: int) -> np.ndarray:
        """One run's alone, so that a pack's snapshots don't each fetch the whole pack from a GPU."""
        return self.flat[run].detach().cpu().numpy()

    def load(self, run: int, vector: np.ndarray) -> None:
        self.flat.data[run] = self.tensor(vector)

    def outputs(self, mlp: Mlp, parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Of either network with any parameters `[k, P]`, on `[k, n, inputs]` or shared `[n, inputs]`."""
        inputs = self.tensor(x).expand(len(parameters), -1, -1)
        return objective.forward(mlp, self.tensor(parameters), inputs, self.activation).cpu().numpy()

    def values(self, observations: np.ndarray) -> np.ndarray:
        return self.outputs(self.layout.critic, self.vectors(), observations)[..., 0]

    def sample(self, observations: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Actions and their log probabilities, valid until the next call."""
        inputs = self._distribution(observations)
        actions = objective.draw(inputs, self.tensor(noise), self.layout.head == "categorical")
        return actions.cpu().numpy(), objective.log_prob_and_entropy(inputs, actions)[0].cpu().numpy()

    def log_probs(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        inputs = self._distribution(observations)
        return objective.log_prob_and_entropy(inputs, self.tensor(actions))[0].cpu().numpy()

    def _distribution(self, observations: np.ndarray) -> Tensor:
        with torch.no_grad():
            return self.forward_exploration({Columns.OBS: self.tensor(observations)})[
                Columns.ACTION_DIST_INPUTS
            ]


class FusedModule(PackModule):
    """The same module, with the array methods done by the compiled kernels."""

    def setup(self) -> None:
        super().setup()
        self._vectors = super().vectors()
        self._sampler = kernels.Sampler(self.layout, self._vectors, self.model_config["copies"])

    def vectors(self) -> np.ndarray:
        return self._vectors

    def outputs(self, mlp: Mlp, parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        return kernels.forward(mlp, parameters, x)

    def sample(self, observations: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._sampler(observations, noise)

    def log_probs(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return kernels.log_probs(self.layout, self._vectors, observations, actions)
