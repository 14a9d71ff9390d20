"""A user's own loss and network, which are plain torch for one run, given to a whole pack."""

import copy
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trustlab.errors import InputError
from trustlab.packed.network import Build, Learned, Network
from trustlab.packed.stack import Stack
from trustlab.plugin import Spaces
from trustlab.trainers.ppo import objective
from trustlab.trainers.ppo.network import layout_of
from trustlab.trainers.ppo.params import for_network
from trustlab.trainers.ppo.prices import Prices
from trustlab.trainers.ppo.settings import PPOSettings
from trustlab.usercode import find_code

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}
_TAKEN = ("loss", "return", "train_return", "train_reward")


class Batch(NamedTuple):
    """One run's minibatch, as it was collected. Each is `[n]` unless noted."""

    observations: Tensor
    """`[n, *shape]`, as the networks take them."""
    actions: Tensor
    """`[n]` for a single choice, else `[n, choices and then numbers]`."""
    log_prob: Tensor
    values: Tensor
    advantages: Tensor
    """Standardised within the minibatch. The raw ones are `returns - values`."""
    returns: Tensor
    weights: Tensor
    """A trust loop's weights for the policy's loss, or ones."""
    value_weights: Tensor


class Now(NamedTuple):
    """What the networks make of that minibatch now, with gradients. Each is `[n]`."""

    log_prob: Tensor
    entropy: Tensor
    values: Tensor


def builders(agent: PPOSettings, spaces: Spaces) -> dict[str, Build]:
    """What makes one run's actor and its critic. They take `[n, *shape]` if they are the user's."""

    def perceptron(widths: tuple[int, ...]) -> nn.Module:
        layers = [
            x for shape in pairwise(widths) for x in (nn.Linear(*shape), _ACTIVATIONS[agent.activation]())
        ]
        return nn.Sequential(*layers[:-1])

    def build(widths: tuple[int, ...]) -> nn.Module:
        if agent.network is None:
            return perceptron(widths)
        params = copy.deepcopy(for_network(agent.network, agent.params))
        return find_code(agent.network)(spaces.shape, widths[-1], params)

    layout = layout_of(spaces, agent)
    return {"actor": lambda: build(layout.actor.widths), "critic": lambda: build(layout.critic.widths)}


class Networks:
    """A pack's actors, critics and log deviations. Their weights lie in `flat`, `[runs, P]`, in that order.

    For the built-in network that is the order of its `Layout`.
    """

    def __init__(
        self, stack: Stack, agent: PPOSettings, spaces: Spaces, first_log_stds: Sequence[float]
    ) -> None:
        self.stack, self._layout = stack, layout_of(spaces, agent)
        self.shape = spaces.shape if agent.network else (spaces.features,)
        self.actor, self.critic = (Network(stack, *each) for each in builders(agent, spaces).items())
        count = self._layout.size - self._layout.log_std.start
        self.log_std = Network(stack, "log_std", lambda: Learned(torch.zeros(count)))
        self.log_std.flat[:] = torch.tensor(first_log_stds)[:, None]
        self.all = self.actor, self.critic, self.log_std
        self.flat = torch.cat([network.flat for network in self.all], 1)
        ends = accumulate((network.flat.shape[1] for network in self.all), initial=0)
        for network, (start, stop) in zip(self.all, pairwise(ends), strict=True):
            network.move_to(self.flat[:, start:stop])
        self.train(False)

    def train(self, training: bool) -> None:
        """Dropout and batch statistics act only in an update."""
        self.actor.module.train(training)
        self.critic.module.train(training)

    def distribution(self, observations: Tensor) -> Tensor:
        """Logits, means and log deviations, from `[runs, n, features]`."""
        outputs = self.outputs(self.actor, observations)
        return objective.with_log_std(outputs, *self.log_std.pieces())

    def prices(self, observations: Tensor, actions: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities and the entropies, each `[runs, n]`."""
        if self.stack.kernels:
            outputs = self.outputs(self.actor, observations)
            return Prices.apply(outputs, *self.log_std.pieces(), self._layout, actions, masks)
        inputs = objective.masked(self.distribution(observations), masks)
        return objective.log_prob_and_entropy(inputs, actions, self._layout.options)

    def values(self, observations: Tensor) -> Tensor:
        return self.outputs(self.critic, observations).squeeze(2)

    def shaped(self, observations: Tensor) -> Tensor:
        return observations if len(self.shape) == 1 else observations.unflatten(2, self.shape)

    def outputs(self, network: Network, observations: Tensor) -> Tensor:
        count = observations.shape[1]
        width = (self._layout.actor if network is self.actor else self._layout.critic).widths[-1]
        outputs = network.stacked(self.shaped(observations))
        if not isinstance(outputs, Tensor) or outputs.shape[1:] != (count, width):
            found = list(outputs.shape[1:]) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
            raise InputError(
                f"as the {network.name} it gives {found} for observations {[count, *self.shape]}, and should "
                f"give {[count, width]}: a row of `outputs` numbers for each"
            )
        return outputs.float()


class OwnLoss:
    """Gives the loss and its named numbers, each `[runs]`, from a `Batch` and a `Now` with a runs axis."""

    def __init__(self, stack: Stack, agent: PPOSettings) -> None:
        assert agent.loss is not None
        self.read: set[str] = set()
        """The keys of `params` that the loss has read."""
        self._stack, self._function, self._params = stack, find_code(agent.loss), agent.params
        self._numbers: dict[str, Tensor] = {}
        self._mapped = stack.map(self._of_one_run, "The loss")

    def set_numbers(self, numbers: dict[str, np.ndarray]) -> None:
        """Those of `params`, each `[runs]`."""
        self._numbers = {
            key: torch.tensor(x.astype("f"), device=self._stack.device) for key, x in numbers.items()
        }

    def __call__(self, batch: Batch, now: Now) -> dict[str, Tensor]:
        return self._mapped(batch, now, self._numbers)

    def _of_one_run(self, batch: Batch, now: Now, numbers: dict[str, Tensor]) -> dict[str, Any]:
        returned = self._function(batch, now, _Params(self._params | numbers, self.read.update))
        loss, named = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, {})
        if not isinstance(loss, Tensor) or not isinstance(named, dict):
            raise InputError(
                f"it returns a {type(returned).__name__}, and should return a tensor, or a tensor and a "
                "dictionary of named numbers"
            )
        if wrong := [name for name in named if name in _TAKEN or not isinstance(name, str)]:
            raise InputError(f"it names a number {wrong[0]!r}; give it a name other than {', '.join(_TAKEN)}")
        return {name: _one_number(name, value) for name, value in ({"loss": loss} | named).items()}


def _one_number(name: str, value: Any) -> Any:
    if isinstance(value, Tensor) and value.numel() == 1:
        return value if (value.ndim, value.dtype) == (0, torch.float32) else value.float().reshape(())
    if isinstance(value, int | float | np.number):
        return float(value)
    found = f"has the shape {list(value.shape)}" if isinstance(value, Tensor) else f"is {value!r}"
    raise InputError(f'its "{name}" {found}, and should be one number, such as a mean')


class _Params(dict[str, Any]):
    """Tells `note` which keys are read."""

    def __init__(self, params: dict[str, Any], note: Callable[[Any], None]) -> None:
        super().__init__(params)
        self._note = note

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise InputError(f'it reads params["{key}"], and "agent.params.{key}" is not set')
        self._note([key])
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401
