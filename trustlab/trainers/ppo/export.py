"""Writes a stored PPO run as a single-run RLlib module, which loads where trustlab is not installed."""

import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ray import cloudpickle
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from trustlab.packed.native.layout import Layout
from trustlab.packed.normalizers import EPSILON, LIMIT
from trustlab.plugin import RunSettings, Snapshot
from trustlab.trainers.ppo.policy import Policy


class ExportedPolicy(TorchRLModule, ValueFunctionAPI):
    """Takes raw observations `[n, features]`. Inference also gives the greedy actions."""

    model_config: dict[str, Any]
    observation_space: Any
    action_space: Any

    def setup(self) -> None:
        config, features = self.model_config, self.observation_space.shape
        self.actor, self.critic = self._network(config["actor"]), self._network(config["critic"])
        self.log_std = nn.Parameter(torch.zeros(config["log_stds"]))
        self.register_buffer("mean", torch.zeros(features, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(features, dtype=torch.float64))

    def _network(self, widths: tuple[int, ...]) -> nn.Sequential:
        activation = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}[self.model_config["activation"]]
        layers = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), activation())]
        return nn.Sequential(*layers[:-1])

    def _inputs(self, batch: dict[str, Any]) -> Tensor:
        x = batch[Columns.OBS]
        if self.model_config["normalize"]:
            x = ((x - self.mean) / (self.variance + EPSILON).sqrt()).clamp(-LIMIT, LIMIT)
        return x.float()

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        outputs = self.actor(self._inputs(batch))
        return {Columns.ACTION_DIST_INPUTS: torch.cat([outputs, self.log_std.expand(len(outputs), -1)], 1)}

    @torch.no_grad()
    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        outputs, space = self._forward(batch), self.action_space
        inputs = outputs[Columns.ACTION_DIST_INPUTS]
        if not space.shape:
            return outputs | {Columns.ACTIONS: inputs.argmax(1)}
        low, high = inputs.new_tensor(space.low), inputs.new_tensor(space.high)
        return outputs | {Columns.ACTIONS: inputs.chunk(2, 1)[0].clamp(low, high)}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        """In the units of the rewards that the run learned from, so scaled if they were normalised."""
        return self.critic(self._inputs(batch))[:, 0]


def export(settings: RunSettings, snapshot: Snapshot, folder: Path) -> Path:
    """Writes a checkpoint that `RLModule.from_checkpoint` loads, and gives its absolute path."""
    module, folder = module_of(Policy(settings, snapshot)), folder.resolve()
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        module.save_to_path(folder)
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    return folder


def module_of(policy: Policy) -> ExportedPolicy:
    layout = policy.layout
    state = {"log_std": policy.parameters[layout.log_std]}
    for name, mlp in (("actor", layout.actor), ("critic", layout.critic)):
        for depth, (weights, bias) in enumerate(mlp.layers(policy.parameters)):
            state |= {f"{name}.{2 * depth}.weight": weights.T, f"{name}.{2 * depth}.bias": bias}
    if policy.moments is not None:
        state |= {name: policy.moments[name] for name in ("mean", "variance")}
    module = ExportedPolicy(
        observation_space=policy.spaces.observation_space,
        action_space=policy.spaces.action_space,
        model_config={
            "actor": layout.actor.widths,
            "critic": layout.critic.widths,
            "log_stds": len(state["log_std"]),
            "activation": policy.activation,
            "normalize": policy.moments is not None,
        },
    )
    module.load_state_dict(module.state_dict() | {name: torch.tensor(array) for name, array in state.items()})
    return module


def vector_of(layout: Layout, weights: dict[str, np.ndarray]) -> np.ndarray:
    """A run's flat parameters, from the state of its module."""
    vector = np.zeros(layout.size, np.float32)
    vector[layout.log_std] = weights["log_std"]
    for name, mlp in (("actor", layout.actor), ("critic", layout.critic)):
        for depth, (matrix, bias) in enumerate(mlp.layers(vector)):
            matrix[:], bias[:] = weights[f"{name}.{2 * depth}.weight"].T, weights[f"{name}.{2 * depth}.bias"]
    return vector
