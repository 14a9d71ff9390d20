"""The actors and critics of a pack, as one RLlib module."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from trustlab.packed.native import kernels
from trustlab.packed.native.layout import Mlp
from trustlab.packed.network import Network
from trustlab.packed.stack import Stack
from trustlab.plugin import State
from trustlab.trainers.ppo import objective
from trustlab.trainers.ppo.network import initial_parameters, layout_of
from trustlab.trainers.ppo.own import Networks

Masks = np.ndarray | None
"""Which options are legal, `[runs, n, options]`."""

_SAMPLES_AT_ONCE = 256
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

    rows_are_independent = False
    """Whether a sample's outputs are the same to the bit whatever other samples come with it."""

    def setup(self) -> None:
        config = self.model_config
        agents, self.spaces = config["agents"], config["spaces"]
        self.layout, self.activation = layout_of(self.spaces, agents[0]), ACTIVATIONS[agents[0].activation]
        self._firsts = [
            (seed, agent.first_log_std, agent.critic_gain)
            for seed, agent in zip(config["seeds"], agents, strict=True)
        ]
        flat = torch.zeros(len(agents), self.layout.size, device=config["device"])
        if agents[0].loss or agents[0].network:
            stack = Stack(config["seeds"], config["device"], config["kernels"])
            self.own = Networks(stack, agents[0], self.spaces, [agent.first_log_std for agent in agents])
            flat = self.own.flat
        self.flat = torch.nn.Parameter(flat)
        self._initialize()

    def _initialize(self) -> None:
        for run, first in enumerate(self._firsts):
            self.load(run, initial_parameters(self.layout, *first))

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        inputs = objective.forward(self.layout.actor, self.flat, batch[Columns.OBS], self.activation)
        inputs = objective.with_log_std(inputs, self.flat[:, self.layout.log_std])
        return {Columns.ACTION_DIST_INPUTS: objective.masked(inputs, batch.get("masks"))}

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        values = objective.forward(self.layout.critic, self.flat, batch[Columns.OBS], self.activation)
        return self._forward(batch) | {Columns.VF_PREDS: values[..., 0]}

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.array(array), device=self.flat.device)

    def vectors(self) -> np.ndarray:
        """The parameters, `[runs, P]`. On a CPU this is a view, so copy what must be kept."""
        return self.flat.detach().cpu().numpy()

    def get_policy(self, run: int) -> State:
        """It fetches one run's weights alone, so that a pack's snapshots don't each fetch all from a GPU."""
        return {"parameters": self.flat[run].detach().cpu().numpy().copy()}

    def set_policy(self, run: int, state: State) -> None:
        self.load(run, state["parameters"])

    def keep(self) -> Callable[[int], State]:
        """A `get_policy` that goes on giving the weights as they are now."""
        vectors = self.vectors().copy()
        return lambda run: {"parameters": vectors[run].copy()}

    def set_exported(self, run: int, weights: dict[str, np.ndarray]) -> None:
        """Takes the state of an exported module."""
        vector = np.zeros(self.layout.size, np.float32)
        vector[self.layout.log_std] = weights["log_std"]
        for name, mlp in (("actor", self.layout.actor), ("critic", self.layout.critic)):
            for depth, (matrix, bias) in enumerate(mlp.layers(vector)):
                matrix[:], bias[:] = (
                    weights[f"{name}.{2 * depth}.weight"].T,
                    weights[f"{name}.{2 * depth}.bias"],
                )
        self.load(run, vector)

    def load(self, run: int, vector: np.ndarray) -> None:
        self.flat.data[run] = self.tensor(vector)

    def outputs(self, mlp: Mlp, parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Of either network with any parameters `[k, P]`, on `[k, n, inputs]` or shared `[n, inputs]`."""
        inputs = self.tensor(x).expand(len(parameters), -1, -1)
        return objective.forward(mlp, self.tensor(parameters), inputs, self.activation).cpu().numpy()

    def actor_outputs(self, observations: np.ndarray) -> np.ndarray:
        return self.outputs(self.layout.actor, self.vectors(), observations)

    def values(self, observations: np.ndarray) -> np.ndarray:
        return self.outputs(self.layout.critic, self.vectors(), observations)[..., 0]

    def sample(
        self, observations: np.ndarray, noise: np.ndarray, masks: Masks = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions and their log probabilities, valid until the next call."""
        legal, options = None if masks is None else self.tensor(masks), self.layout.options
        inputs = objective.masked(self._distribution(observations), legal)
        actions = objective.draw(inputs, self.tensor(noise), options, legal)
        return actions.cpu().numpy(), objective.log_prob_and_entropy(inputs, actions, options)[
            0
        ].cpu().numpy()

    def log_probs(self, observations: np.ndarray, actions: np.ndarray, masks: Masks = None) -> np.ndarray:
        inputs = objective.masked(
            self._distribution(observations), None if masks is None else self.tensor(masks)
        )
        return (
            objective.log_prob_and_entropy(inputs, self.tensor(actions), self.layout.options)[0].cpu().numpy()
        )

    @torch.no_grad()
    def _distribution(self, observations: np.ndarray) -> Tensor:
        return self.forward_exploration({Columns.OBS: self.tensor(observations)})[Columns.ACTION_DIST_INPUTS]


class FusedModule(PackModule):
    """The same module, with the array methods done by the compiled kernels."""

    rows_are_independent = True

    def setup(self) -> None:
        super().setup()
        self._vectors, copies = super().vectors(), self.model_config["agents"][0].num_envs
        self._sampler = kernels.Sampler(self.layout, self._vectors, copies, self.spaces.masked)

    def vectors(self) -> np.ndarray:
        return self._vectors

    def outputs(self, mlp: Mlp, parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        return kernels.forward(mlp, parameters, x)

    def sample(
        self, observations: np.ndarray, noise: np.ndarray, masks: Masks = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._sampler(observations, noise, masks)

    def log_probs(self, observations: np.ndarray, actions: np.ndarray, masks: Masks = None) -> np.ndarray:
        return kernels.log_probs(self.layout, self._vectors, observations, actions, masks)


class OwnModule(PackModule):
    """The user's networks. Of `layout`, only what it says of actions holds."""

    def _initialize(self) -> None:
        """The user's code has done it. The kernels can still draw the actions, if they are there."""
        copies = self.model_config["agents"][0].num_envs
        self._draw = (
            kernels.Drawer(self.layout, len(self.flat), copies, self.spaces.masked)
            if self.own.stack.kernels
            else None
        )

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        inputs = self.own.distribution(batch[Columns.OBS])
        return {Columns.ACTION_DIST_INPUTS: objective.masked(inputs, batch.get("masks"))}

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._forward(batch) | {Columns.VF_PREDS: self.own.values(batch[Columns.OBS])}

    def get_policy(self, run: int) -> State:
        return self._policy(*(network.get_state(run) for network in self.own.all))

    def set_policy(self, run: int, state: State) -> None:
        parts = state["actor"], state["critic"], {"value": state["log_std"]}
        for network, part in zip(self.own.all, parts, strict=True):
            network.set_state(run, part)

    def keep(self) -> Callable[[int], State]:
        kept = [network.keep() for network in self.own.all]
        return lambda run: self._policy(*(get_state(run) for get_state in kept))

    @staticmethod
    def _policy(actor: State, critic: State, log_std: State) -> State:
        return {"actor": actor, "critic": critic, "log_std": log_std["value"]}

    def set_exported(self, run: int, weights: dict[str, np.ndarray]) -> None:
        state: State = self.get_policy(run) | {"log_std": weights["log_std"]}
        for name in ("actor", "critic"):
            state[name] = {key: weights.get(f"{name}.{key}", array) for key, array in state[name].items()}
        self.set_policy(run, state)

    def actor_outputs(self, observations: np.ndarray) -> np.ndarray:
        return self._aside(self.own.actor, observations)

    def values(self, observations: np.ndarray) -> np.ndarray:
        """In parts, since a convolution's results for a whole rollout may be large."""
        parts = np.split(observations, range(_SAMPLES_AT_ONCE, observations.shape[1], _SAMPLES_AT_ONCE), 1)
        return np.concatenate([self._aside(self.own.critic, part)[..., 0] for part in parts], 1)

    def sample(
        self, observations: np.ndarray, noise: np.ndarray, masks: Masks = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._draw is None:
            return super().sample(observations, noise, masks)
        with torch.no_grad():
            outputs = self.own.outputs(self.own.actor, self.tensor(observations))
        return self._draw(outputs.numpy(), self.own.log_std.flat.numpy(), noise, masks)

    def log_probs(self, observations: np.ndarray, actions: np.ndarray, masks: Masks = None) -> np.ndarray:
        with self.own.stack.noise.marked() as rewind:
            log_probs = super().log_probs(observations, actions, masks)
            rewind()
        return log_probs

    @torch.no_grad()
    def _aside(self, network: Network, observations: np.ndarray) -> np.ndarray:
        """How often this is called depends on the pack, so it uses up none of a run's noise."""
        with self.own.stack.noise.marked() as rewind:
            outputs = self.own.outputs(network, self.tensor(observations))
            rewind()
        return outputs.cpu().numpy()
