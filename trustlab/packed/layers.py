"""Chains of linear layers, normalisations and activations for a whole pack, with their gradients.

Weights are `[runs, size]`, and inputs `[runs, n, inputs]`.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from trustlab.packed.native import binding, library
from trustlab.packed.native.layout import Chain


def product(x: Tensor, weights: Tensor) -> Tensor:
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


def in_torch(chain: Chain, weights: Tensor, x: Tensor) -> Tensor:
    # One split has a far cheaper backward pass than a slice for each layer.
    pieces = weights.split([size for layer in chain for size in layer.sizes], dim=1)
    x = x.contiguous()
    for layer, own, bias in zip(chain, pieces[::2], pieces[1::2], strict=True):
        if layer.is_norm:
            x = x - x.mean(2, keepdim=True)
            x = x / ((x * x).mean(2, keepdim=True) + layer.eps).sqrt()
            x = x * own[:, None] if layer.biased else x
        else:
            x = product(x, own.unflatten(1, (layer.inputs, layer.outputs)))
        x = x + bias[:, None] if layer.biased else x
        x = getattr(torch, layer.activation)(x) if layer.activation else x
    return x


def in_kernels(chain: Chain, weights: Tensor, x: Tensor, wanted: Callable[[], bool] = lambda: True) -> Tensor:
    """`wanted` is asked in the backward pass whether the weights' own gradient is needed."""
    size = size_of(chain)
    fits = x.ndim == 3 and x.shape[2] == chain[0].inputs and weights.shape == (len(x), size)
    if not (fits and x.dtype == weights.dtype == torch.float32 and x.is_cpu and weights.is_cpu):
        raise ValueError(f"{chain} can't take {x.dtype} {tuple(x.shape)} with weights {tuple(weights.shape)}")
    if size > 1 and weights.stride(1) != 1:
        weights = weights.contiguous()
    if torch.is_grad_enabled() and (weights.requires_grad or x.requires_grad):
        return _Differentiable.apply(weights, x, chain, wanted)
    return _forward(chain, weights, x, None)


@cache
def size_of(chain: Chain) -> int:
    return sum(sum(layer.sizes) for layer in chain)


def _pass(weights: Tensor, samples: int, saved: "_Saved | None") -> binding.Struct:
    return binding.struct(
        weights.data_ptr(), weights.stride(0), len(weights), samples, saved and saved.address
    )


def _forward(chain: Chain, weights: Tensor, x: Tensor, saved: "_Saved | None") -> Tensor:
    runs, samples, inputs = x.shape
    if x.stride()[1:] != (inputs, 1):
        x = x.contiguous()
    outputs = torch.empty(runs, samples, chain[-1].outputs, dtype=torch.float32)
    arguments = _pass(weights, samples, saved), x.data_ptr(), x.stride(0), outputs.data_ptr()
    binding.call("chain_forward", binding.chain_struct(chain), *arguments)
    return outputs


class _Saved:
    """Memory for a forward pass's results, used again since fresh pages cost as much as a narrow layer."""

    _free: dict[int, list[Tensor]] = defaultdict(list)  # noqa: RUF012
    _MOST_SIZES = 8

    def __init__(self, size: int) -> None:
        if size not in self._free and len(self._free) >= self._MOST_SIZES:
            self._free.clear()
        self._home = self._free[size]
        self._memory = self._home.pop() if self._home else torch.empty(size, dtype=torch.float32)
        self.address = self._memory.data_ptr()

    def __del__(self) -> None:
        self._home.append(self._memory)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, x: Tensor, chain: Chain, wanted: Callable[[], bool]) -> Tensor:
        size = library.load().chain_saved_size(binding.chain_struct(chain)) * x.shape[0] * x.shape[1]
        ctx.chain, ctx.wanted, ctx.results = chain, wanted, _Saved(size)
        ctx.save_for_backward(weights)
        return _forward(chain, weights, x, ctx.results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (weights,), chain, by_outputs = ctx.saved_tensors, ctx.chain, by_outputs.contiguous()
        runs, samples, _ = by_outputs.shape
        by_weights = weights.new_empty(weights.shape) if ctx.needs_input_grad[0] and ctx.wanted() else None
        by_inputs = weights.new_empty(runs, samples, chain[0].inputs) if ctx.needs_input_grad[1] else None
        binding.call(
            "chain_backward",
            binding.chain_struct(chain),
            _pass(weights, samples, ctx.results),
            by_outputs.data_ptr(),
            None if by_weights is None else by_weights.data_ptr(),
            weights.shape[1],
            None if by_inputs is None else by_inputs.data_ptr(),
        )
        return by_weights, by_inputs, None, None
