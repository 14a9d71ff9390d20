"""`objective.log_prob_and_entropy` in the kernels, with its gradient: one autograd step, not twenty."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from trustlab.packed.native import binding, kernels
from trustlab.packed.native.layout import Layout


class Prices(torch.autograd.Function):
    """From the actor's outputs `[runs, n, outputs]`, the runs' own log deviations, actions and masks."""

    @staticmethod
    def forward(
        ctx: Any, outputs: Tensor, log_std: Tensor, layout: Layout, actions: Tensor, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        runs, count = shape = outputs.shape[:2]
        ctx.shapes = (*shape, layout.actor.widths[-1]), (runs, layout.size - layout.log_std.start)
        ctx.arguments = binding.struct(
            binding.layout_struct(layout),
            *shape,
            binding.read("outputs", outputs.numpy(force=True), ctx.shapes[0]),
            binding.read("log_std", log_std.numpy(force=True), ctx.shapes[1]),
            binding.read("actions", actions.numpy(), kernels.action_shape(layout, runs, count)),
            None
            if masks is None
            else binding.read("masks", masks.numpy(), (*shape, sum(layout.options)), np.bool_),
        )
        ctx.set_materialize_grads(False)
        results = np.empty(shape, np.float32), np.empty(shape, np.float32)
        binding.call("price", ctx.arguments, *results)
        return torch.from_numpy(results[0]), torch.from_numpy(results[1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *slopes: Tensor | None) -> tuple[Tensor | None, ...]:
        given = [
            None if x is None else binding.read("slopes", x.numpy(force=True), ctx.shapes[0][:2])
            for x in slopes
        ]
        results = [np.zeros(shape, np.float32) for shape in ctx.shapes]
        binding.call("price_backward", ctx.arguments, *given, *results)
        return *map(torch.from_numpy, results), None, None, None
