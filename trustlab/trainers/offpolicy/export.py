"""A stored run as a single-run RLlib module. Exported, it loads without trustlab or the algorithm's code."""

import io
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
import tree
from ray import cloudpickle
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn

from trustlab.errors import InputError
from trustlab.plugin import RunSettings, Snapshot, Spaces
from trustlab.trainers.offpolicy.policy import Greedy, Policy


class ExportedPolicy(TorchRLModule):
    """Takes raw observations `[n, features]`, and gives greedy actions in the environment's units."""

    model_config: dict[str, Any]

    def setup(self) -> None:
        greedy = self.__dict__["_greedy"] = self.model_config["make"]()
        for name, network in greedy.named_children():  # So that weights have the names of their networks.
            self.add_module(name, network)

    @torch.no_grad()
    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        actions, spaces = self._greedy(batch[Columns.OBS].float()), self.model_config["spaces"]
        flat = actions.numpy()
        flat = flat if spaces.discrete else spaces.greedy(flat, scale=self.model_config["scale"])
        return {Columns.ACTIONS: tree.map_structure(torch.as_tensor, spaces.own(flat))}


def module_of(policy: Policy, make: Any = None) -> ExportedPolicy:
    make = make or partial(Greedy, policy.algorithm, policy.agent, policy.spaces, None)
    module = ExportedPolicy(
        observation_space=policy.spaces.observation_space,
        action_space=policy.spaces.action_space,
        model_config={"make": make, "spaces": policy.spaces, "scale": policy.agent.scale_actions},
    )
    module.load_state_dict(policy.module.state_dict())
    return module


def export(settings: RunSettings, snapshot: Snapshot, folder: Path) -> Path:
    """Writes a checkpoint that `RLModule.from_checkpoint` loads, and gives its absolute path."""
    policy, program = Policy(settings, snapshot), io.BytesIO()
    try:
        example, any_size = (torch.zeros(2, policy.spaces.width),), ({0: torch.export.Dim.DYNAMIC},)
        torch.export.save(torch.export.export(policy.module, example, dynamic_shapes=any_size), program)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"torch.export can't follow {policy.algorithm.__name__}.greedy: {cause}") from error
    module, folder = module_of(policy, partial(_loaded, program.getvalue())), folder.resolve()
    carried = sys.modules[__name__], sys.modules[Spaces.__module__]
    for each in carried:
        cloudpickle.register_pickle_by_value(each)
    try:
        module.save_to_path(folder)
    finally:
        for each in carried:
            cloudpickle.unregister_pickle_by_value(each)
    return folder


def _loaded(program: bytes) -> nn.Module:
    return torch.export.load(io.BytesIO(program)).module()
