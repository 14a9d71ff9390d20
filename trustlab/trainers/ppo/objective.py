"""PPO's mathematics in torch: the reference that the fused kernels are tested against.

Every tensor has a leading runs axis, and no function mixes runs.
"""

import math
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from trustlab.packed.layers import product
from trustlab.packed.native.arguments import Hyper
from trustlab.packed.native.layout import Mlp

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
RULED_OUT = -1e30
"""The logit of an option that a mask forbids."""


def forward(mlp: Mlp, parameters: Tensor, x: Tensor, activation: Callable[[Tensor], Tensor]) -> Tensor:
    """`[runs, n, outputs]`, from parameters `[runs, P]` and inputs `[runs, n, inputs]`."""
    shapes = list(pairwise(mlp.widths))
    # One split has a far cheaper backward pass than a slice for each layer.
    pieces = parameters[:, mlp.span].split([size for i, o in shapes for size in (i * o, o)], dim=1)
    for depth, shape in enumerate(shapes):
        weights, bias = pieces[2 * depth].unflatten(1, shape), pieces[2 * depth + 1]
        x = product(activation(x) if depth else x, weights) + bias[:, None]
    return x


def _parts(inputs: Tensor, options: tuple[int, ...]) -> tuple[tuple[Tensor, ...], Tensor | None]:
    """Each choice's logits, and the means and log deviations if there are any."""
    if options == inputs.shape[-1:]:
        return (inputs,), None
    if not options:
        return (), inputs
    *logits, rest = inputs.split([*options, inputs.shape[-1] - sum(options)], -1)
    return tuple(logits), rest if rest.shape[-1] else None


def with_log_std(outputs: Tensor, log_std: Tensor) -> Tensor:
    """The actor's outputs `[runs, n, outputs]`, followed by log deviations `[runs, any]` of the runs' own."""
    if not log_std.shape[1]:
        return outputs
    return torch.cat([outputs, log_std[:, None].expand(-1, outputs.shape[1], -1)], -1)


def masked(inputs: Tensor, legal: Tensor | None) -> Tensor:
    if legal is None:
        return inputs
    return inputs.masked_fill(pad(~legal, (0, inputs.shape[-1] - legal.shape[-1])), RULED_OUT)


def log_prob_and_entropy(
    inputs: Tensor, actions: Tensor, options: tuple[int, ...] | None = None
) -> tuple[Tensor, Tensor]:
    """Each `[runs, n]`. `inputs` are the logits of each choice's `options`, then means, then log deviations.

    Actions are `[runs, n]` for a single choice, and otherwise `[runs, n, choices and then numbers]`.
    """
    if actions.ndim < inputs.ndim:
        actions, options = actions[..., None], inputs.shape[-1:]
    (logits, numbers), terms = _parts(inputs, options or ()), []
    for at, own in enumerate(logits):
        log_probs = own.log_softmax(-1)
        taken = log_probs.gather(-1, actions[..., at : at + 1].long())[..., 0]
        terms.append((taken, -(log_probs.exp() * log_probs).sum(-1)))
    if numbers is not None:
        mean, log_std = numbers.chunk(2, -1)
        z = (actions[..., len(logits) :] - mean) / log_std.exp()
        terms.append(
            ((-0.5 * z * z - log_std - _HALF_LOG_TWO_PI).sum(-1), (log_std + 0.5 + _HALF_LOG_TWO_PI).sum(-1))
        )
    log_prob, entropy = (reduce(torch.add, each) for each in zip(*terms, strict=True))
    return log_prob, entropy


def draw(inputs: Tensor, noise: Tensor, options: tuple[int, ...], legal: Tensor | None = None) -> Tensor:
    """Actions, from noise of their shape: uniform for choices, and standard normal for numbers.

    A choice is a legal one whatever the rounding, and even if the inputs are NaN.
    """
    single = noise.ndim < inputs.ndim
    noise, (logits, numbers) = noise[..., None] if single else noise, _parts(inputs, options)
    columns = [
        (own.softmax(-1).cumsum(-1)[..., :-1] <= noise[..., at : at + 1]).sum(-1, keepdim=True)
        for at, own in enumerate(logits)
    ]
    for at, allowed in enumerate(() if legal is None else legal.split(list(options), -1)):
        gaps = (torch.arange(options[at], device=inputs.device) - columns[at]).abs()
        columns[at] = gaps.masked_fill(~allowed, options[at]).argmin(-1, keepdim=True)
    if numbers is not None:
        mean, log_std = numbers.chunk(2, -1)
        columns.append(mean + log_std.exp() * noise[..., len(logits) :])
    return columns[0][..., 0] if single else torch.cat(columns, -1)


def standardized(advantages: Tensor) -> Tensor:
    """Within each run's minibatch, if that has more than one sample."""
    if advantages.shape[1] == 1:
        return advantages
    centred = advantages - advantages.mean(1, keepdim=True)
    deviation = ((centred * centred).sum(1, keepdim=True) / (centred.shape[1] - 1)).sqrt()
    return centred / (deviation + 1e-8)


def ppo_losses(
    log_probs: Tensor,
    entropy: Tensor,
    values: Tensor,
    batch: dict[str, Any],
    clip: Tensor,
    value_clip: Tensor | None = None,
) -> dict[str, Tensor]:
    """The terms of the loss and two diagnostics, each a mean over a minibatch, `[runs]`.

    `batch` has the fields of `native.arguments.Samples`, and the two clips are `[runs]`.
    """
    log_ratio = log_probs - batch["log_probs"]
    ratio, clip, advantages = log_ratio.exp(), clip[:, None], standardized(batch["advantages"])
    surrogate = torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)
    error = values - batch["returns"]
    if value_clip is not None:
        move, limit = values.detach() - batch["values"], value_clip[:, None]
        clipped = batch["values"] + move.clamp(-limit, limit) - batch["returns"]
        error = torch.where((move.abs() > limit) & (clipped.abs() > error.abs()), clipped, error)
    return {
        "policy_loss": -(batch["policy_weights"] * surrogate).mean(1),
        "value_loss": (batch["value_weights"] * 0.5 * error * error).mean(1),
        "entropy": entropy.mean(1),
        "approx_kl": (ratio - 1 - log_ratio).mean(1),
        "clip_fraction": ((ratio - 1).abs() > clip).float().mean(1),
    }


def clip_each_run(gradient: Tensor, max_norm: Tensor) -> Tensor:
    """Shortens each row of `[runs, P]` to at most its own `max_norm`."""
    norm = (gradient * gradient).sum(1).sqrt()
    return gradient * (max_norm / (norm + 1e-6)).clamp(max=1)[:, None]


def adam_step(
    gradient: Tensor, first: Tensor, second: Tensor, steps: np.ndarray, lr: Tensor, hyper: Hyper
) -> Tensor:
    """The change to make to the parameters. It updates the moments; `steps` is `[runs]`, and counts from 1.

    Written out because torch's optimisers have one rate for all runs, and their fused forms round the tail
    of a tensor differently, which would tie a run to its place in the pack.
    """
    each = (
        np.broadcast_to(x, len(steps)).tolist() for x in (hyper.beta_1, hyper.beta_2, hyper.adam_eps, steps)
    )
    table = [
        (one, 1 - one, -1 / (1 - one**step), two, 1 - two, 1 / (1 - two**step), eps)
        for one, two, eps, step in zip(*each, strict=True)
    ]
    beta_1, rest_1, unbias_1, beta_2, rest_2, unbias_2, eps = gradient.new_tensor(table).split(1, 1)
    first.mul_(beta_1).add_(gradient * rest_1)
    second.mul_(beta_2).add_(gradient * gradient * rest_2)
    return (first * unbias_1).mul_(lr).div_((second * unbias_2).sqrt_().add_(eps))
