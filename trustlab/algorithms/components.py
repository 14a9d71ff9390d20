"""Small modules and functions that algorithms share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trustlab.algorithms.layers import unroll
from trustlab.errors import InputError


class Network(nn.Module):
    """What `Algorithm.network` and `Algorithm.target` give. Calling it calls its `module`."""

    def __init__(self, module: nn.Module, name: str = "") -> None:
        super().__init__()
        self.module, self.name = module, name

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def unroll(self, inputs: Tensor, memory: Tensor, ended: Tensor) -> Tensor:
        return unroll(self.module, inputs, memory, ended)

    @torch.no_grad()
    def track(self, source: nn.Module, share: Any) -> None:
        """Moves the weights that share of the way to `source`'s. Unless that is 0, it copies the buffers."""
        own, theirs = [*self.parameters()], [*source.parameters()]
        if [each.shape for each in own] != [each.shape for each in theirs]:
            raise InputError("a target can track only a network of its own build")
        for weights, other in zip(own, theirs, strict=True):
            weights.lerp_(other, share)
        for buffer, values in zip(self.buffers(), source.buffers(), strict=True):
            buffer.copy_(torch.where(torch.as_tensor(share != 0), values, buffer))


class Learned(nn.Module):
    """A tensor that is learned, such as a temperature.

    Args:
        first: Its value before training.

    Example:
        >>> import torch
        >>> Learned(torch.zeros(2))().exp().tolist()
        [1.0, 1.0]
    """

    def __init__(self, first: Tensor) -> None:
        super().__init__()
        self.value = nn.Parameter(first)

    def forward(self) -> Tensor:
        """Gives the tensor."""
        return self.value


class Critics(nn.Module):
    """Several Q-functions, called as one.

    Args:
        members: Each maps observations and actions, side by side, to `[n, 1]`.
        trunk: A module that observations first pass through, for all members at once.

    Example:
        >>> from torch import nn, zeros
        >>> Critics([nn.Linear(4, 1), nn.Linear(4, 1)])(zeros(5, 3), zeros(5, 1)).shape
        torch.Size([2, 5])
    """

    def __init__(self, members: Sequence[nn.Module], trunk: nn.Module | None = None) -> None:
        super().__init__()
        self.members, self.trunk = nn.ModuleList(members), trunk

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Gives each member's values, `[members, n]`.

        Args:
            observations: `[n, features]`.
            actions: `[n, dimensions]`.
        """
        inputs = torch.cat([observations if self.trunk is None else self.trunk(observations), actions], -1)
        return torch.stack([member(inputs) for member in self.members]).squeeze(-1)


def weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    """Averages losses under a batch's weights, which are not renormalised.

    Args:
        losses: `[..., n]`.
        weights: `[n]`, or None for all 1.

    Example:
        >>> from torch import tensor
        >>> weighted_mean(tensor([2.0, 6.0]), tensor([1.0, 0.0]))
        tensor(1.)
    """
    return (losses if weights is None else losses * weights).mean()


def discounted_sums(terms: Tensor, discounts: Tensor) -> Tensor:
    """Computes returns or advantages: `sums[t] = terms[t] + discounts[t] * sums[t + 1]`.

    Args:
        terms: `[steps, ...]`.
        discounts: Of the same shape, and 0 where an episode ends.

    Example:
        >>> from torch import ones, tensor
        >>> discounted_sums(ones(3), tensor([0.5, 0, 0.5])).tolist()
        [1.5, 1.0, 1.0]
    """
    span = 1  # Each pass doubles the steps that a sum spans, so a rollout of 2,048 takes 11.
    while span < len(terms):
        terms = torch.cat([terms[:-span] + discounts[:-span] * terms[span:], terms[-span:]])
        discounts = torch.cat([discounts[:-span] * discounts[span:], discounts[-span:]])
        span *= 2
    return terms


def clip_norm(gradients: list[Tensor], limit: Any) -> None:
    """As torch's `clip_grad_norm_`, whose limit can't be a tensor.

    A norm that overflows makes them all NaN.
    """
    norm = nn.utils.get_total_norm(gradients)
    torch._foreach_mul_(gradients, (limit / (norm + 1e-6) + (norm - norm)).clamp(max=1))
