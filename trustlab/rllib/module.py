"""A stored run as a single-run RLlib module. Exported, it loads where trustlab is not installed."""

import copy
import io
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import tree
from gymnasium.spaces import Box
from ray import cloudpickle
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.torch_utils import convert_to_torch_tensor
from torch import Tensor, nn

from trustlab.algorithms import layers
from trustlab.algorithms.ppo import RULED_OUT
from trustlab.engine.greedy import Greedy
from trustlab.engine.normalizers import EPSILON, LIMIT
from trustlab.engine.policy import Policy
from trustlab.errors import InputError
from trustlab.plugin import Run, Snapshot, Spaces


class _StatefulModule(TorchRLModule):
    """With a memory it is stateful in RLlib's way: it takes `state_in`, and gives `state_out`.

    Observations may then be `[n, steps, features]`, and so are its results.
    """

    model_config: dict[str, Any]

    def get_initial_state(self) -> dict[str, Any]:
        size = self.model_config.get("memory_size")
        return {"memory": np.zeros(size, np.float32)} if size else {}

    def _over_steps(
        self, step: Callable[..., Any], batch: dict[str, Any]
    ) -> tuple[list[Tensor], dict[str, Any]]:
        """The results of `step`, whose last is the memory, and that as `state_out`."""
        observations = batch[Columns.OBS]
        if not self.is_stateful():
            return step(observations, None)[:-1], {}
        if Columns.STATE_IN not in batch:
            raise ValueError(
                'this policy has a memory: give it "state_in", which is its last "state_out", or at the '
                "start of an episode get_initial_state() for each row"
            )
        memory, results = torch.as_tensor(batch[Columns.STATE_IN]["memory"]), []
        timed = observations.shape[2:] == self.observation_space.shape  # type: ignore[union-attr]
        for each in observations.unbind(1) if timed else [observations]:
            *result, memory = step(each, memory.expand(len(each), -1))
            results.append(result)
        stacked = [torch.stack(each, 1) for each in zip(*results, strict=True)] if timed else result
        return stacked, {Columns.STATE_OUT: {"memory": memory}}


class GreedyModule(_StatefulModule):
    """Takes raw observations `[n, features]`, and gives greedy actions as the environment takes them."""

    def setup(self) -> None:
        greedy = self.__dict__["_greedy"] = self.model_config["make"]()
        # So weights have their networks' names.
        self._modules, self._buffers = greedy._modules, greedy._buffers

    def _step(self, observations: Tensor, memory: Tensor | None) -> Any:
        x = observations.flatten(1).float()
        return (self._greedy(x), None) if memory is None else self._greedy(x, memory)

    @torch.no_grad()
    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        (greedy,), state = self._over_steps(self._step, batch)
        actions, spaces = greedy.numpy(), self.model_config["spaces"]
        actions = spaces.own(spaces.from_unit(actions) if self.model_config["scale"] else actions)
        return {Columns.ACTIONS: tree.map_structure(torch.as_tensor, actions)} | state


class ActorCriticModule(_StatefulModule, ValueFunctionAPI):
    """PPO's, which also gives its distribution and values.

    It takes raw observations `[n, features]`, each followed by its action mask if the run had masks.

    Inference also gives the greedy actions, in the environment's own form. So does exploration, with drawn
    ones, where RLlib has no distribution for that form.
    """

    action_space: Any

    def setup(self) -> None:
        config = self.model_config
        self.spaces = Spaces.from_state(config["spaces"])
        for name in ("actor", "critic"):  # A shared trunk's last output is the value.
            self.add_module(name, self._network(config[name]) if name in config else None)
        self.log_std = nn.Parameter(torch.zeros(config["log_stds"]))
        self.register_buffer("mean", torch.zeros(self.spaces.features, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(self.spaces.features, dtype=torch.float64))
        self.eval()

    def _network(self, given: nn.Module | tuple[int, ...]) -> nn.Module:
        """From the user's module, or the built-in network's widths."""
        if isinstance(given, nn.Module):
            return copy.deepcopy(given)
        return layers.mlp(given, self.model_config["activation"])

    def _step(self, observations: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor, Any]:
        """The actor's outputs, the values and the next memory."""
        networks = [each for each in (self.actor, self.critic) if each is not None]
        outputs, memory = layers.through(networks, self._inputs(observations), memory)
        return torch.cat(outputs, 1)[:, :-1], outputs[-1][:, -1], memory

    def _inputs(self, observations: Tensor) -> Tensor:
        x = observations.flatten(1)
        if x.shape[1] != self.spaces.width:
            masks = f", the last {sum(self.spaces.choices)} of them its action mask" * self.spaces.masked
            raise ValueError(f"an observation should be {self.spaces.width} numbers{masks}, not {x.shape[1]}")
        x = self.spaces.scaled(x[:, : self.spaces.features])
        if self.model_config["normalize"]:
            x = ((x - self.mean) / (self.variance + EPSILON).sqrt()).clamp(-LIMIT, LIMIT)
        return x.float().unflatten(1, self.model_config["shape"])

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        spaces, ((outputs, _), state) = self.spaces, self._over_steps(self._step, batch)
        outputs = torch.cat([outputs, self.log_std.expand(*outputs.shape[:-1], -1)], -1)
        logits, means, log_stds = outputs.split([sum(spaces.choices), len(spaces.low), len(spaces.low)], -1)
        if spaces.masked:
            logits = logits.masked_fill(batch[Columns.OBS][..., spaces.features :] == 0, RULED_OUT)
        if self.model_config["scale"] and len(spaces.low):
            ends = spaces.from_unit(np.outer([0, 1], np.ones(len(spaces.choices) + len(spaces.low))))
            middle, top = means.new_tensor(ends[:, len(spaces.choices) :])
            means, log_stds = middle + (top - middle) * means, log_stds + (top - middle).log()
        return {Columns.ACTION_DIST_INPUTS: torch.cat([logits, means, log_stds], -1)} | state

    @torch.no_grad()
    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        outputs = self._forward(batch)
        return outputs | {Columns.ACTIONS: self._greedy_actions(outputs[Columns.ACTION_DIST_INPUTS])}

    @torch.no_grad()
    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        outputs, spaces = self._forward(batch), self.spaces
        plain = {"starts": [0], "shape": []} if spaces.choices else {"shape": [len(spaces.low)]}
        if all(spaces.form.get(key) == value for key, value in plain.items()):
            return outputs
        sizes = [sum(spaces.choices), len(spaces.low), len(spaces.low)]
        logits, means, log_stds = outputs[Columns.ACTION_DIST_INPUTS].split(sizes, -1)
        gumbel = -torch.empty_like(logits).exponential_().log()
        drawn = torch.cat([logits + gumbel, means + log_stds.exp() * torch.randn_like(means)], -1)
        return outputs | {Columns.ACTIONS: self._greedy_actions(drawn)}

    def _greedy_actions(self, inputs: Tensor) -> Any:
        actions = self.spaces.own(self.spaces.greedy(inputs.cpu().numpy()))
        return convert_to_torch_tensor(actions, str(inputs.device))

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        """In the units of the rewards that the run learned from, so scaled if they were normalised."""
        return self._over_steps(self._step, batch)[0][1]


def export(run: Run, snapshot: Snapshot, folder: Path) -> Path:
    """Writes a checkpoint that `RLModule.from_checkpoint` loads, and gives its absolute path.

    It carries this module's code, and that of the user's modules which the run loaded.
    """
    module, folder = module_of(Policy(run.settings, snapshot), standalone=True), folder.resolve()
    with ExitStack() as carried:
        for name in {__name__, layers.__name__, Spaces.__module__, *run.modules} & sys.modules.keys():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            carried.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        module.save_to_path(folder)
    return folder


def module_of(policy: Policy, standalone: bool = False) -> TorchRLModule:
    spaces, greedy = policy.spaces, policy.module
    if policy.settings.agent.kind == "ppo":
        return _actor_critic(policy)
    config = {"spaces": spaces, "scale": policy.agent.scale_actions, "memory_size": policy.memory_size}
    if standalone:
        config["make"] = _traced(greedy, spaces)
    else:
        config["make"] = partial(Greedy, type(greedy.algorithm), policy.agent, spaces, policy.stored)
    return GreedyModule(
        observation_space=spaces.observation_space, action_space=spaces.action_space, model_config=config
    )


def _traced(greedy: Greedy, spaces: Spaces) -> Any:
    """What makes it again without the algorithm's code."""
    example = tuple(torch.zeros(2, size) for size in (spaces.width, greedy.algorithm.memory_size) if size)
    any_size, program = torch.export.ShapesCollection(), io.BytesIO()
    for each in example:
        any_size[each] = {0: torch.export.Dim.DYNAMIC}
    try:
        torch.export.save(torch.export.export(greedy, example, dynamic_shapes=cast(Any, any_size)), program)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export can't follow {type(greedy.algorithm).__name__}.greedy: {cause}"
        ) from error
    return partial(_loaded, program.getvalue())


def _loaded(program: bytes) -> nn.Module:
    return torch.export.load(io.BytesIO(program)).module()


def _actor_critic(policy: Policy) -> ActorCriticModule:
    agent, spaces, greedy = policy.agent, policy.spaces, policy.module
    config: dict[str, Any]
    if greedy:
        state = {"log_std": greedy.log_std().detach().numpy()}
        config = {name: network for name, network in greedy.named_children() if name in ("actor", "critic")}
    else:
        state = policy.layout.named(policy.stored["parameters"])
        config = {"actor": policy.layout.actor.widths, "critic": policy.layout.critic.widths}
    if policy.moments is not None:
        state |= {name: policy.moments[name] for name in ("mean", "variance")}
    config |= {
        "spaces": spaces.get_state(),
        "shape": spaces.shape if agent.network else (spaces.features,),
        "log_stds": len(state["log_std"]),
        "activation": agent.activation,
        "memory_size": policy.memory_size,
        "normalize": policy.moments is not None,
        "scale": agent.scale_actions,
    }
    space = Box(-np.inf, np.inf, (spaces.width,), np.float32)
    module = ActorCriticModule(observation_space=space, action_space=spaces.action_space, model_config=config)
    module.load_state_dict(module.state_dict() | {name: torch.tensor(array) for name, array in state.items()})
    return module
