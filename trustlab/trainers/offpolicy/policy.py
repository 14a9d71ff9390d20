"""A stored run's networks as ordinary torch modules, and its greedy actions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trustlab.errors import InputError
from trustlab.packed.network import built, restored
from trustlab.plugin import RunSettings, Snapshot, Spaces, State
from trustlab.trainers.offpolicy.choice import agent_of, algorithm_of
from trustlab.trainers.offpolicy.interface import OffPolicy
from trustlab.trainers.offpolicy.settings import OffPolicySettings
from trustlab.trainers.offpolicy.view import SettingsView


class _Plain:
    """Answers to what a pack's `Network` does when it acts."""

    def __init__(self, name: str, make: Callable[[], nn.Module], module: nn.Module) -> None:
        self.name, self.make, self.module = name, make, module

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


class _Host:
    """Without stored `networks`, they have first weights."""

    def __init__(self, agent: OffPolicySettings, spaces: Spaces, networks: State | None) -> None:
        self.spaces, self.acting, self._stored = spaces, False, networks
        self.settings: Any = SettingsView(
            [agent], lambda _, x: torch.tensor(x[0]) if self.acting else x[0], set()
        )
        self.steps = self.steps_before = self.updates = self.total_steps = 1
        self.modules: dict[str, nn.Module] = {}

    def network(self, name: str, make: Callable[[], nn.Module]) -> _Plain:
        if self._stored is not None and name not in self._stored:
            raise InputError(f'the stored run has no network "{name}"; restore the code that trained it')
        module = built(make, 0, name).eval() if self._stored is None else restored(make, self._stored[name])
        self.modules[name] = module
        return _Plain(name, make, module)

    def holds(self, module: nn.Module) -> bool:
        return True

    def target(self, network: _Plain) -> _Plain:
        return self.network(f"{network.name}_target", network.make)

    def adam(self, rates: Sequence[tuple[Any, Any]], **tuning: Any) -> None:
        """Nothing is trained here."""


class Greedy(nn.Module):
    """The algorithm's `greedy`, with each of its networks as a submodule."""

    def __init__(
        self, algorithm: type[OffPolicy], agent: OffPolicySettings, spaces: Spaces, networks: State | None
    ) -> None:
        super().__init__()
        host = _Host(agent, spaces, networks)
        self.algorithm, host.acting = algorithm(host), True
        for name, module in host.modules.items():
            self.add_module(name, module)

    def forward(self, observations: Tensor) -> Tensor:
        return self.algorithm.greedy(self.algorithm.spaces.scaled(observations))


class Policy:
    """Maps raw observations `[n, features]` to greedy actions, `[n]` or `[n, dimensions]`."""

    def __init__(self, settings: RunSettings, snapshot: Snapshot) -> None:
        self.algorithm, self.agent = algorithm_of(settings), agent_of(settings)
        self.spaces = Spaces.from_state(snapshot.state["spaces"])
        self.module = Greedy(self.algorithm, self.agent, self.spaces, snapshot.state["learner"]["networks"])

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        x = np.asarray(observations, np.float32)
        if x.shape[-1:] != (self.spaces.width,):
            raise InputError(f"this policy takes observations [n, {self.spaces.width}], not {x.shape}")
        with torch.no_grad():
            actions = self.module(torch.tensor(x.reshape(-1, x.shape[-1]))).numpy()
        actions = actions.reshape(x.shape[:-1] + actions.shape[1:])
        if self.spaces.discrete:
            return actions
        return self.spaces.greedy(actions, scale=self.agent.scale_actions)
