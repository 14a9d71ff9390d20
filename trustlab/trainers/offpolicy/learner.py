"""Runs an algorithm that is written for one run on all the runs of a pack."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from trustlab.errors import InputError
from trustlab.packed.adam import Adam
from trustlab.packed.network import Network
from trustlab.packed.replay import Transitions
from trustlab.packed.stack import Stack
from trustlab.plugin import Spaces, State
from trustlab.trainers.offpolicy.interface import Batch, OffPolicy
from trustlab.trainers.offpolicy.settings import OffPolicySettings
from trustlab.trainers.offpolicy.view import SettingsView


class PackLearner:
    """The algorithm's `Host`. Its own methods take and give arrays `[runs, ...]`."""

    def __init__(
        self,
        algorithm: type[OffPolicy],
        agents: Sequence[OffPolicySettings],
        spaces: Spaces,
        stack: Stack,
        total_steps: int,
    ) -> None:
        self.stack, self.spaces, self.total_steps = stack, spaces, total_steps
        self.steps = self.steps_before = self.updates = 0
        self.networks: dict[str, Network] = {}
        self._tensors: dict[str, torch.Tensor] = {}
        self._making: str | None = None
        self.read: set[str] = set()
        """The dotted keys of the settings that have been read."""
        self.settings: Any = SettingsView(agents, self._real, self.read)
        self._name, own = algorithm.__name__, algorithm(self)
        self._act, self._greedy, self._update = (
            stack.map(own.act),
            stack.map(own.greedy),
            stack.map(own.update),
        )

    def _real(self, key: str, values: list[float]) -> Any:
        if self.stack.axis or self.stack.run is not None:
            if key not in self._tensors:
                with self.stack.outside():
                    self._tensors[key] = torch.tensor(values, dtype=torch.float32, device=self.stack.device)
            return self.stack.own(self._tensors[key])
        if len(set(values)) == 1:
            return values[0]
        if self._making:  # The sweep then parts the pack.
            raise InputError(f'the {self._making} is made from "{key}", so a pack\'s runs must agree on that')
        return np.array(values)

    def network(self, name: str, make: Callable[[], nn.Module]) -> Network:
        def made() -> nn.Module:
            self._making = name
            try:
                return make()
            finally:
                self._making = None

        self.networks[name] = Network(self.stack, name, made)
        return self.networks[name]

    def holds(self, module: nn.Module) -> bool:
        return any(module in network.module.modules() for network in self.networks.values())

    def target(self, network: Network) -> Network:
        name = f"{network.name}_target"
        self.networks[name] = network.frozen_copy(name)
        return self.networks[name]

    def adam(self, rates: Sequence[tuple[Network, Any]], **tuning: Any) -> Adam:
        if not rates or not all(isinstance(pair, tuple) and isinstance(pair[0], Network) for pair in rates):
            raise InputError(
                "self.adam takes pairs of a network and its rate, as in self.adam((actor, 3e-4))"
            )
        longest = self.settings.max_grad_norm
        tuning.setdefault("max_grad_norm", math.inf if longest is None else longest)
        lr = {network.name: self.settings.lr if rate is None else rate for network, rate in rates}
        name = str(len(self.stack.parts["optimizers"]))
        return Adam(self.stack, name, [network for network, _ in rates], lr, **tuning)

    def actions(self, observations: np.ndarray, explore: bool) -> np.ndarray:
        """For `[runs, n, width]`. They may not be finite."""
        inputs = self._tensor(self.spaces.scaled(observations.astype(np.float32)))
        with torch.no_grad():
            actions = (self._act if explore else self._greedy)(inputs)
        shape = observations.shape[:2] + (() if self.spaces.discrete else self.spaces.low.shape)
        if getattr(actions, "shape", None) != shape or actions.is_floating_point() == self.spaces.discrete:
            found = (
                f"{actions.dtype} {list(actions.shape[1:])}" if torch.is_tensor(actions) else repr(actions)
            )
            raise InputError(
                f"{self._name}.{'act' if explore else 'greedy'} must give a tensor of "
                f"{'integers' if self.spaces.discrete else 'real numbers'} {list(shape[1:])}, not {found:.60}"
            )
        return actions.cpu().numpy()

    def update(self, drawn: Transitions) -> dict[str, np.ndarray]:
        """One step on a minibatch. Gives what the algorithm logs, each `[runs]`."""
        if self.spaces.discrete:
            drawn = drawn._replace(actions=drawn.actions[..., 0].astype(np.int64))
        if self.spaces.pixels:
            scaled = self.spaces.scaled
            drawn = drawn._replace(
                observations=scaled(drawn.observations), successors=scaled(drawn.successors)
            )
        self.updates += 1
        if self.settings.lr_decay:
            for optimizer in cast(dict[str, Adam], self.stack.parts["optimizers"]).values():
                optimizer.lr_factor = max(0.0, 1 - self.steps_before / self.total_steps)
        logged = self._update(Batch(*(self._tensor(each) for each in drawn if each is not None))) or {}
        self.steps_before = self.steps
        for name, value in logged.items():
            if getattr(value, "shape", None) != (self.stack.runs,):
                raise InputError(f'{self._name}.update logs "{name}", which is not one number: take a mean')
        return {name: value.detach().cpu().numpy() for name, value in logged.items()}

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.stack.device)

    def finite(self) -> np.ndarray:
        """Whether all of a run's weights are, `[runs]`."""
        flat = [network.flat.isfinite().all(1).cpu().numpy() for network in self.networks.values()]
        return np.logical_and.reduce(flat)

    def get_state(self, run: int) -> State:
        return self.stack.get_state(run) | {"updates": self.updates, "steps_before": self.steps_before}

    def set_state(self, run: int, state: State) -> None:
        self.stack.set_state(run, state)
        self.updates, self.steps_before = state["updates"], state["steps_before"]
