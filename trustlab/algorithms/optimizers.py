"""What `Algorithm.adam` gives: Adam, or the optimiser of `agent.optimizer`, with a group for each network."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trustlab.errors import InputError
from trustlab.usercode import find_code
from trustlab.wording import suggestion


class Minimizer(Optimizer):
    """Is mixed into one of torch's optimisers."""

    def __init__(
        self, rates: Sequence[tuple[nn.Module, float]], max_grad_norm: Any = None, **tuning: Any
    ) -> None:
        """Weights that are in several of the networks take the last one's rate."""
        owners = {p: at for at, (each, _) in enumerate(rates) for p in each.parameters() if p.requires_grad}
        groups = [
            {"params": [p for p in owners if owners[p] == at], "lr": lr} for at, (_, lr) in enumerate(rates)
        ]
        is_adam = isinstance(self, torch.optim.Adam)
        tuning = {"lr": rates[0][1]} | ({"fused": True} if is_adam else {}) | tuning
        super().__init__(groups, **tuning)
        self.networks, self.max_grad_norm = [network for network, _ in rates], max_grad_norm
        # Made now, so that the first update is like the others.
        for weights in self.weights() if is_adam and not tuning.get("amsgrad") else ():
            moments = {"exp_avg": torch.zeros_like(weights), "exp_avg_sq": torch.zeros_like(weights)}
            self.state[weights] = {"step": weights.new_zeros(())} | moments

    def weights(self) -> list[Tensor]:
        return [each for group in self.param_groups for each in group["params"] if each.requires_grad]

    def minimize(self, loss: Tensor, where: Any = True, retain_graph: bool = False) -> None:
        """Takes one step down the loss's gradient, if `where` is true. Other networks get no gradient."""
        if loss.numel() != 1:
            raise InputError(f"a loss must be one number, not of the shape {list(loss.shape)}")
        if not loss.requires_grad:
            raise InputError("this loss has no gradient: it doesn't depend on any weights that are trained")
        if where is None or where:
            self.zero_grad()
            loss.backward(inputs=self.weights(), retain_graph=retain_graph)
            self.step()
            self.zero_grad()


def minimizer(
    chosen: Mapping[str, Any],
    rates: Sequence[tuple[nn.Module, float]],
    max_grad_norm: Any = None,
    **tuning: Any,
) -> Minimizer:
    """`chosen` is `agent.optimizer`.

    An algorithm's `tuning` is Adam's, and serves only that and its subclasses.
    """
    arguments = {key: tuple(value) if isinstance(value, list) else value for key, value in chosen.items()}
    kind = _minimizing(_class_named(str(arguments.pop("name", "Adam"))))
    return kind(rates, max_grad_norm, **(tuning if issubclass(kind, torch.optim.Adam) else {}) | arguments)


def _class_named(name: str) -> Any:
    known = {key: x for key, x in vars(torch.optim).items() if _is_optimizer(x)}
    if _is_optimizer(found := find_code(name) if ":" in name else known.get(name)):
        return found
    advice = suggestion(name, known) or "; name a class of torch.optim, or a subclass of its Optimizer"
    raise InputError(f'"{name}" is no optimiser{advice}')


def _is_optimizer(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Optimizer) and value is not Optimizer


@cache
def _minimizing(kind: type[Optimizer]) -> type[Minimizer]:
    return type(kind.__name__, (Minimizer, kind), {"__module__": __name__})
