"""Small pieces of torch that algorithms share."""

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
    """A tensor that is learned, such as a temperature. Calling the module gives it."""

    def __init__(self, first: Tensor) -> None:
        super().__init__()
        self.value = nn.Parameter(first)

    def forward(self) -> Tensor:
        return self.value


class Critics(nn.Module):
    """Several Q-functions, which may share a `trunk` for observations. Calling it gives `[members, n]`."""

    def __init__(self, members: Sequence[nn.Module], trunk: nn.Module | None = None) -> None:
        super().__init__()
        self.members, self.trunk = nn.ModuleList(members), trunk

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        inputs = torch.cat([observations if self.trunk is None else self.trunk(observations), actions], -1)
        return torch.stack([member(inputs) for member in self.members]).squeeze(-1)


def weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    """Of losses `[..., n]`. The weights are not renormalised."""
    return (losses if weights is None else losses * weights).mean()


def discounted_sums(terms: Tensor, discounts: Tensor) -> Tensor:
    """`sums[t] = terms[t] + discounts[t] * sums[t + 1]`, for two tensors `[steps, ...]`.

    Each pass doubles the steps that a sum spans, so a rollout of 2,048 takes 11.
    """
    span = 1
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
