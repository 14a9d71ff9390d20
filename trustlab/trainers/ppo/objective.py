"""PPO's mathematics in torch: the reference that the fused kernels are tested against.

Every tensor has a leading runs axis, and no function mixes runs.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from trustlab.packed.native.layout import Mlp

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_BETA_1, _BETA_2 = 0.9, 0.999


def forward(mlp: Mlp, parameters: Tensor, x: Tensor, activation: Callable[[Tensor], Tensor]) -> Tensor:
    """`[runs, n, outputs]`, from parameters `[runs, P]` and inputs `[runs, n, inputs]`."""
    shapes = list(pairwise(mlp.widths))
    # One split has a far cheaper backward pass than a slice for each layer.
    pieces = parameters[:, mlp.span].split([size for i, o in shapes for size in (i * o, o)], dim=1)
    for depth, shape in enumerate(shapes):
        weights, bias = pieces[2 * depth].unflatten(1, shape), pieces[2 * depth + 1]
        x = _product(activation(x) if depth else x, weights) + bias[:, None]
    return x


def _product(x: Tensor, weights: Tensor) -> Tensor:
    """`x @ weights`, with the same bits for a run wherever it is in a pack, in the backward pass too."""
    _, inputs, outputs = weights.shape
    if 1 in (x.shape[1], inputs, outputs):  # BLAS treats a vector differently in a pack of one.
        return (x[..., None] * weights[:, None]).sum(2)
    # On an AMD CPU, MKL's rounding depends on whether a run's inputs and outputs start at a multiple of
    # 16 bytes. Every run's do once the widths are multiples of four.
    more_inputs, more_outputs = -inputs % 4, -outputs % 4
    if more_inputs:
        x = pad(x, (0, more_inputs))
    if more_inputs or more_outputs:
        return torch.bmm(x, pad(weights, (0, more_outputs, 0, more_inputs)))[..., :outputs]
    return torch.bmm(x, weights)


def log_prob_and_entropy(inputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """Each `[runs, n]`. `inputs` are logits for integer actions; otherwise means, then log deviations."""
    if not actions.is_floating_point():
        log_probs = inputs.log_softmax(-1)
        return log_probs.gather(-1, actions[..., None])[..., 0], -(log_probs.exp() * log_probs).sum(-1)
    mean, log_std = inputs.chunk(2, -1)
    z = (actions - mean) / log_std.exp()
    return (-0.5 * z * z - log_std - _HALF_LOG_TWO_PI).sum(-1), (log_std + 0.5 + _HALF_LOG_TWO_PI).sum(-1)


def draw(inputs: Tensor, noise: Tensor, discrete: bool) -> Tensor:
    """Actions from uniform noise `[runs, n]`, or from standard normal noise `[runs, n, dimensions]`."""
    if discrete:
        return (inputs.softmax(-1).cumsum(-1)[..., :-1] <= noise[..., None]).sum(-1)
    mean, log_std = inputs.chunk(2, -1)
    return mean + log_std.exp() * noise


def ppo_losses(inputs: Tensor, values: Tensor, batch: dict[str, Any], clip: Tensor) -> dict[str, Tensor]:
    """The terms of the loss and two diagnostics, each a mean over a minibatch, `[runs]`.

    `batch` has the fields of `native.arguments.Samples`, and `clip` is `[runs]`.
    """
    log_probs, entropy = log_prob_and_entropy(inputs, batch["actions"])
    log_ratio = log_probs - batch["log_probs"]
    ratio, clip = log_ratio.exp(), clip[:, None]

    advantages = batch["advantages"]
    if advantages.shape[1] > 1:
        centred = advantages - advantages.mean(1, keepdim=True)
        deviation = ((centred * centred).sum(1, keepdim=True) / (centred.shape[1] - 1)).sqrt()
        advantages = centred / (deviation + 1e-8)

    surrogate = torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)
    error = values - batch["returns"]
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


def adam_step(gradient: Tensor, first: Tensor, second: Tensor, step: int, lr: Tensor, eps: float) -> Tensor:
    """The change to make to the parameters. It updates the moments; `step` counts from 1.

    Written out because torch's optimisers have one rate for all runs, and their fused forms round the tail
    of a tensor differently, which would tie a run to its place in the pack.
    """
    first.mul_(_BETA_1).add_(gradient * (1 - _BETA_1))
    second.mul_(_BETA_2).add_(gradient * gradient * (1 - _BETA_2))
    scale = (second * (1 / (1 - _BETA_2**step))).sqrt_().add_(eps)
    return (first * (-1 / (1 - _BETA_1**step))).mul_(lr).div_(scale)
