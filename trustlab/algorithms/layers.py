"""Layers for vectors, for images and for memory.

Exported policies carry this module with them, so it imports nothing of trustlab's.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn


def mlp(widths: Sequence[int], activation: str) -> nn.Sequential:
    """Linear layers, from the first width to the last, with that activation between them."""
    kind = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU}[activation]
    layers = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), kind())]
    return nn.Sequential(*layers[:-1])


class Convolutions(nn.Module):
    """From flat images `[n, features]` to `[n, outputs]`. Any further columns are passed on after those.

    Args:
        image: The axes of an image, as in `Spaces.image`.
        layers: Each one's channels, the side of its kernel, and its stride. A ReLU follows each.
    """

    def __init__(self, image: Sequence[int], layers: Sequence[Sequence[int]]) -> None:
        super().__init__()
        before, height, width, after = self.image = tuple(image)
        self.layers, inputs = nn.Sequential(), before * after
        for channels, side, stride in layers:
            self.layers.extend([layer := nn.Conv2d(inputs, channels, side, stride), nn.ReLU()])
            # With torch's own first weights, the biases would drown a few bright pixels.
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(cast(Tensor, layer.bias))
            inputs, height, width = channels, (height - side) // stride + 1, (width - side) // stride + 1
        self.outputs = inputs * height * width

    def forward(self, inputs: Tensor) -> Tensor:
        features = math.prod(self.image)
        # With the channels last in memory, torch's convolutions are faster on a CPU.
        images = inputs[:, :features].unflatten(1, self.image).permute(0, 2, 3, 1, 4).flatten(3).contiguous()
        maps = self.layers(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)
        return torch.cat([maps, inputs[:, features:]], 1) if inputs.shape[1] > features else maps


class Heads(nn.ModuleList):
    """Layers that take the same inputs, and whose outputs stand side by side."""

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([each(inputs) for each in self], 1)


class Recurrent(nn.Module):
    """A GRU or an LSTM, perhaps between two other modules.

    Args:
        kind: `gru` or `lstm`.
        inputs: The width of the cell's input.
        width: The width of its output. The attribute `memory_size` is that, or twice that for an LSTM.
        before: A module for the inputs.
        after: A module for the outputs.

    Example:
        >>> from torch import zeros
        >>> network = Recurrent("lstm", inputs=3, width=8)
        >>> [list(each.shape) for each in network(zeros(5, 3), zeros(5, network.memory_size))]
        [[5, 8], [5, 16]]
    """

    def __init__(
        self,
        kind: str,
        inputs: int,
        width: int,
        before: nn.Module | None = None,
        after: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.before = nn.Identity() if before is None else before
        self.cell: Any = {"gru": nn.GRUCell, "lstm": nn.LSTMCell}[kind](inputs, width)
        self.after = nn.Identity() if after is None else after
        self.memory_size = width if kind == "gru" else 2 * width

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Takes one step, and gives the outputs and the next memory.

        Args:
            inputs: `[n, ...]`.
            memory: `[n, memory_size]`.
        """
        if isinstance(self.cell, nn.GRUCell):
            hidden = memory = self.cell(self.before(inputs), memory)
        else:
            hidden, cells = self.cell(self.before(inputs), memory.chunk(2, 1))
            memory = torch.cat([hidden, cells], 1)
        return self.after(hidden), memory

    def unroll(self, inputs: Tensor, memory: Tensor, ended: Tensor) -> Tensor:
        """Does the work of the function `unroll`, with all that needs no memory done for every step at once.

        Args:
            inputs: `[steps, n, ...]`.
            memory: Before the first step, `[n, memory_size]`.
            ended: `[steps, n]`: the steps that end an episode.
        """
        cell, is_gru, width = self.cell, isinstance(self.cell, nn.GRUCell), self.cell.hidden_size
        bias = cell.bias_ih if is_gru else cell.bias_ih + cell.bias_hh
        driven = nn.functional.linear(self.before(inputs.flatten(0, 1)), cell.weight_ih, bias)
        weights, outputs = cell.weight_hh.T.contiguous(), []
        hidden, cells = memory[:, :width], memory[:, width:]
        for given, goes_on in zip(driven.unflatten(0, ended.shape), (~ended).float()[..., None], strict=True):
            if is_gru:
                gates, new = given.split([2 * width, width], 1)
                own_gates, own_new = torch.addmm(cell.bias_hh, hidden, weights).split([2 * width, width], 1)
                reset, kept = (gates + own_gates).sigmoid().chunk(2, 1)
                new = (new + reset * own_new).tanh()
                hidden = new + kept * (hidden - new)
            else:
                admitted, kept, new, shown = torch.addmm(given, hidden, weights).chunk(4, 1)
                cells = kept.sigmoid() * cells + admitted.sigmoid() * new.tanh()
                hidden, cells = shown.sigmoid() * cells.tanh(), cells * goes_on
            outputs.append(hidden)
            hidden = hidden * goes_on
        return self.after(torch.cat(outputs)).unflatten(0, ended.shape)


def unroll(network: nn.Module, inputs: Tensor, memory: Tensor, ended: Tensor) -> Tensor:
    """Runs a network with a memory over sequences, with gradients through time.

    Args:
        network: Maps inputs and a memory to outputs and the next memory, as `Recurrent` does.
        inputs: `[steps, n, ...]`.
        memory: Before the first step, `[n, memory_size]`.
        ended: `[steps, n]`: the steps that end an episode, after which the memory is zeros.

    Returns:
        The outputs, `[steps, n, ...]`.

    Example:
        >>> from torch import zeros
        >>> from trustlab.algorithms import Recurrent
        >>> unroll(Recurrent("gru", 3, 8), zeros(10, 5, 3), zeros(5, 8), zeros(10, 5).bool()).shape
        torch.Size([10, 5, 8])
    """
    if own := getattr(network, "unroll", None):
        return own(inputs, memory, ended)
    outputs = []
    for each, end in zip(inputs, ended, strict=True):
        output, memory = _step(network, each, memory)
        outputs.append(output)
        memory = memory.masked_fill(end[:, None], 0)
    return torch.stack(outputs)


def through(
    networks: Sequence[Any], inputs: Tensor, memory: Tensor | None, ended: Tensor | None = None
) -> tuple[list[Tensor], Any]:
    """Each network's outputs `[n, ...]`, and their next memories side by side, as they were given.

    With `ended`, the inputs are sequences as in `unroll`, and the outputs `[steps * n, ...]`.
    """
    if memory is None:
        return [each(inputs) for each in networks], None
    given = [*zip(networks, memory.split([each.memory_size for each in networks], 1), strict=True)]
    if ended is not None:
        return [unroll(each, inputs, own, ended).flatten(0, 1) for each, own in given], None
    outputs, memories = zip(*(_step(each, inputs, own) for each, own in given), strict=True)
    return [*outputs], torch.cat(memories, 1)


def _step(network: nn.Module, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    results = network(inputs, memory)
    if not isinstance(results, tuple) or [getattr(x, "shape", None) for x in results[1:]] != [memory.shape]:
        raise ValueError(
            f"a network with a memory_size must give its outputs and then one tensor {[*memory.shape]}"
        )
    return results
