"""Adam (Kingma and Ba) with each run's own settings, gradient norm and count of steps."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from trustlab.errors import InputError
from trustlab.packed.native import binding
from trustlab.packed.network import Network
from trustlab.packed.stack import Stack
from trustlab.plugin import State

Setting = float | np.ndarray
"""One number for all runs, or `[runs]`."""


class _Segment(NamedTuple):
    """A piece of the weights of the runs that are stepped. Each is `[runs, size]`, but `lr` is `[runs]`."""

    weights: Tensor
    first: Tensor
    second: Tensor
    gradient: Tensor
    lr: np.ndarray


class Adam:
    """The settings are attributes, and may be changed between steps.

    Args:
        stack: The pack's.
        name: What its state is stored as.
        networks: Those that it trains.
        lr: The learning rate, or a dictionary with one for each network's name.
        betas: The decay of the two moments.
        eps: Added to the root of the second moment.
        max_grad_norm: The longest gradient, over all of `networks`, as torch's `clip_grad_norm_`.
    """

    def __init__(
        self,
        stack: Stack,
        name: str,
        networks: Sequence[Network],
        lr: Setting | dict[str, Setting],
        betas: tuple[Setting, Setting] = (0.9, 0.999),
        eps: Setting = 1e-8,
        max_grad_norm: Setting = math.inf,
    ) -> None:
        if frozen := [network.name for network in networks if network.frozen]:
            raise InputError(f"the {frozen[0]} is frozen, so it can't be trained")
        self.stack, self.networks = stack, list(networks)
        self.lr, self.betas, self.eps, self.max_grad_norm = lr, betas, eps, max_grad_norm
        self.lr_factor = 1.0
        """Multiplies every learning rate, for a schedule."""
        *self._starts, size = accumulate((network.flat.shape[1] for network in networks), initial=0)
        self.first, self.second = (torch.zeros(stack.runs, size, device=stack.device) for _ in range(2))
        self.steps = torch.zeros(stack.runs, dtype=torch.int64)
        self._views: dict[Any, list[tuple[Tensor, Tensor, Tensor]]] = {}
        stack.add("optimizers", name, self)

    def minimize(self, loss: Tensor, where: Any = None, retain_graph: bool = False) -> None:
        """Takes one step down the loss's gradient, in the runs for which `where` is true.

        The loss is one number inside a mapped function, and `[runs]` outside. The step leaves the weights of
        other networks alone, and doesn't compute their gradient.
        """
        stack = self.stack
        losses, chosen = stack.of_present(loss), None if where is None else stack.of_present(where)
        with stack.outside():
            if losses.numel() != len(losses):
                raise InputError(f"a loss must be one number, not of the shape {list(losses.shape[1:])}")
            if not losses.requires_grad:
                raise InputError(
                    "this loss has no gradient: it doesn't depend on any weights that are trained"
                )
            segments = self._differentiate(losses, retain_graph)
            stack.will_change(
                self.first, self.second, self.steps, *(network.flat for network in self.networks)
            )
            counts = self.steps.numpy()[stack.present]
            moving = np.ones(len(counts), bool) if chosen is None else chosen.cpu().numpy().astype(bool)
            counts += moving
            step = _step_in_kernels if stack.kernels else _step_in_torch
            step(segments, counts * moving, self._table(*self.betas, self.eps, self.max_grad_norm))
            for network in self.networks:
                network.changed()

    def _table(self, *settings: Setting) -> np.ndarray:
        table = np.empty((self.stack.runs, len(settings)))
        for column, setting in enumerate(settings):
            table[:, column] = setting
        return table[self.stack.present]

    def _differentiate(self, losses: Tensor, retain_graph: bool) -> list[_Segment]:
        """Leaves out the pieces that the loss doesn't depend on, as torch's optimisers do."""
        pieces = [piece for network in self.networks for piece in network.pieces()]
        everyone = cast(list[Network], list(self.stack.parts["networks"].values()))
        try:
            for network in everyone:
                network.wanted = network in self.networks
            found = torch.autograd.grad(
                losses, pieces, torch.ones_like(losses), retain_graph, allow_unused=True
            )
        finally:
            for network in everyone:
                network.wanted = True
        gradients, segments = iter(found), []
        for network, start in zip(self.networks, self._starts, strict=True):
            rate = self.lr[network.name] if isinstance(self.lr, dict) else self.lr
            lr = (self._table(rate)[:, 0] * self.lr_factor).astype("f")
            for views, gradient in zip(self._views_of(network, start), gradients, strict=False):
                if gradient is not None and gradient.numel():
                    rows = gradient if gradient.ndim == 2 else gradient[None]
                    segments.append(_Segment(*views, rows.contiguous(), lr))
        return segments

    def _views_of(self, network: Network, start: int) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each piece's weights and moments, for the runs that are being computed."""
        key, present = (network.flat.data_ptr(), start, self.stack.run), self.stack.present
        if key not in self._views:
            first, second = self.first[present, start:], self.second[present, start:]
            self._views[key] = [
                (network.flat[present, at], first[:, at], second[:, at]) for at in network.spans
            ]
        return self._views[key]

    def get_state(self, run: int) -> State:
        return {
            "first_moment": self.first[run].cpu().numpy().copy(),
            "second_moment": self.second[run].cpu().numpy().copy(),
            "steps": int(self.steps[run]),
        }

    def set_state(self, run: int, state: State) -> None:
        self.first[run] = torch.tensor(state["first_moment"])
        self.second[run] = torch.tensor(state["second_moment"])
        self.steps[run] = state["steps"]


def _step_in_kernels(segments: list[_Segment], steps: np.ndarray, tunings: np.ndarray) -> None:
    """`steps` is each run's number for this step, or 0 to leave it alone. `tunings` is `[runs, 4]`."""
    words: list[Any] = []
    for weights, first, second, gradient, lr in segments:
        words += weights.data_ptr(), weights.stride(0), gradient.data_ptr(), gradient.stride(0)
        words += first.data_ptr(), second.data_ptr(), first.stride(0), weights.shape[1], lr
    binding.call("adam_segments", binding.struct(*words), len(segments), len(steps), steps, tunings)


@torch.no_grad()
def _step_in_torch(segments: list[_Segment], steps: np.ndarray, tunings: np.ndarray) -> None:
    """Written out because torch's optimisers have one rate for all runs, and round a tensor's tail apart."""
    if not segments:
        return

    def column(values: Any) -> Tensor:
        return torch.tensor(np.asarray(values, "f")[:, None], device=segments[0].weights.device)

    beta_1, beta_2, eps, max_norm = tunings.T
    first_bias, second_bias = (
        column([1 - beta ** max(step, 1) for beta, step in zip(betas.tolist(), steps.tolist(), strict=True)])
        for betas in (beta_1, beta_2)
    )
    norm = cast(Tensor, sum((each.gradient * each.gradient).sum(1, keepdim=True) for each in segments)).sqrt()
    factor = torch.where(
        column(max_norm).isinf(), 1, (column(max_norm) / (norm + 1e-6) + (norm - norm)).clamp(max=1)
    )
    moving = None if steps.all() else column(steps) > 0
    for weights, first, second, gradient, lr in segments:
        gradient = gradient * factor
        new_first = first * column(beta_1) + gradient * column(1 - beta_1)
        new_second = second * column(beta_2) + gradient * gradient * column(1 - beta_2)
        moved = weights - new_first * (column(lr) / first_bias) / (
            (new_second / second_bias).sqrt() + column(eps)
        )
        for old, new in ((weights, moved), (first, new_first), (second, new_second)):
            old.copy_(new if moving is None else torch.where(moving, new, old))
