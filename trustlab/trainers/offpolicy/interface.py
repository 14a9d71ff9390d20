"""How an algorithm that learns from replay is written: for one run, in plain torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from trustlab.errors import InputError
from trustlab.plugin import Spaces
from trustlab.trainers.offpolicy.settings import OffPolicySettings

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU}


class Batch(NamedTuple):
    """A minibatch of transitions. Its one-step target is `rewards + discounts * value(successors)`."""

    observations: Tensor
    """`[n, features]`."""
    actions: Tensor
    """`[n]` choices, or `[n, dimensions]` numbers from -1 to 1."""
    rewards: Tensor
    """`[n]`: the discounted sum over the `n_step` steps, or the fewer that the episode had left."""
    successors: Tensor
    """What those steps led to, before any reset."""
    discounts: Tensor
    """`[n]`: gamma to the power of those steps. It is 0 after a true end, but not after a time limit."""
    policy_weights: Tensor | None = None
    """`[n]` from `agent.trust`, for the actor's loss, or None for all 1. See `weighted_mean`."""
    value_weights: Tensor | None = None
    """The same for the critics' loss."""


def weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    """Of losses `[..., n]`. The weights are not renormalised."""
    return (losses if weights is None else losses * weights).mean()


class Host(Protocol):
    """What runs an algorithm: a pack in training, or a stored policy."""

    spaces: Spaces
    settings: Any
    steps: int
    steps_before: int
    total_steps: int
    updates: int

    def network(self, name: str, make: Callable[[], nn.Module]) -> Any: ...

    def holds(self, module: nn.Module) -> bool:
        """Whether it is one of the networks, or a part of one."""

    def target(self, network: Any) -> Any: ...

    def adam(self, rates: Sequence[tuple[Any, Any]], **tuning: Any) -> Any: ...


class OffPolicy(ABC):
    """Subclass this, or one of the built-in algorithms, and name the class in `agent.algorithm`.

    All that changes in training must live in its networks, so that checkpoints hold it.
    """

    Settings: ClassVar[type[OffPolicySettings]] = OffPolicySettings
    """Its keys under `agent`, and which actions it can take."""

    reads_weights: ClassVar[bool] = False
    """Whether `update` applies a batch's weights. A class that writes its own `update` must say so anew."""

    def __init_subclass__(cls) -> None:
        if "update" in vars(cls) and "reads_weights" not in vars(cls):
            cls.reads_weights = False

    def __init__(self, host: Host) -> None:
        self._host = host
        self.spaces: Any = host.spaces
        """`features`, `shape`, `low` and `high` (for their length), `choices` and `split`."""
        self.settings = host.settings
        """The run's. Inside `act`, `greedy` and `update`, a real number is a tensor."""
        self.build()
        self._built = True

    @abstractmethod
    def build(self) -> None:
        """Makes the networks and optimisers, with `network`, `target` and `adam`."""

    @abstractmethod
    def greedy(self, observations: Tensor) -> Tensor:
        """The actions to be evaluated by, for `[n, features]`: `[n]` choices, or numbers from -1 to 1."""

    @abstractmethod
    def act(self, observations: Tensor) -> Tensor:
        """The actions to explore with."""

    @abstractmethod
    def update(self, batch: Batch) -> Mapping[str, Tensor] | None:
        """Learns from one minibatch. The numbers that it returns become curves."""

    def distribution(self, observations: Tensor) -> tuple[Tensor, Tensor | None]:
        """The policy as a monitor compares it: means and log deviations, or logits and None.

        Earlier versions are kept of the first network that `build` makes, so it may use no other.
        """
        actions = self.greedy(observations)
        if self.spaces.discrete:
            return nn.functional.one_hot(actions, self.spaces.choices[0]).float(), None
        return actions, torch.zeros_like(actions)

    def network(self, name: str, make: Callable[[], nn.Module]) -> Any:
        """The module that `make` gives, with the run's own weights. Call it as you would the module."""
        return self._host.network(name, make)

    def target(self, network: Any) -> Any:
        """A copy that takes no gradient. `copy.track(network, share)` moves it that share of the way."""
        return self._host.target(network)

    def adam(self, *rates: tuple[Any, Any], **tuning: Any) -> Any:
        """An optimiser for pairs of a network and its learning rate, where None stands for `settings.lr`.

        `adam.minimize(loss)` takes one step. `tuning` may have `betas`, `eps` and `max_grad_norm`.
        """
        return self._host.adam(rates, **tuning)

    def mlp(self, inputs: int, outputs: int) -> nn.Sequential:
        """A module with the layers that `settings.hidden` and `settings.activation` say."""
        widths, activation = (inputs, *self.settings.hidden, outputs), _ACTIVATIONS[self.settings.activation]
        layers = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), activation())]
        return nn.Sequential(*layers[:-1])

    @property
    def steps(self) -> int:
        """Environment steps so far."""
        return self._host.steps

    @property
    def progress(self) -> float:
        """Those steps as a fraction of training, or of `train.horizon`."""
        return min(1.0, self._host.steps / self._host.total_steps)

    @property
    def updates(self) -> int:
        """Updates so far, the one under way included."""
        return self._host.updates

    def passed(self, steps: int) -> bool:
        """In `update`: whether a multiple of that many `steps` was reached since the update before."""
        return self._host.steps // steps > self._host.steps_before // steps

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, "_built"):
            raise InputError(
                f'{type(self).__name__} sets "{name}" while it trains, which no checkpoint would hold: count '
                "with self.updates, and keep a tensor as a network's buffer that you change in place"
            )
        if isinstance(value, nn.Module) and not self._host.holds(value) and [*value.parameters()]:
            raise InputError(f'{type(self).__name__} must make its "{name}" with self.network(name, make)')
        super().__setattr__(name, value)


class Critics(nn.Module):
    """Several Q-functions. Calling it gives their values, `[members, n]`."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        inputs = torch.cat([observations, actions], -1)
        return torch.stack([member(inputs) for member in self.members]).squeeze(-1)
