"""The runs axis as `torch.func.vmap` hides it. Everything that reaches inside vmap is here.

`vmap` itself gives no way to see a hidden axis, and both the kernels and an optimiser's step need to.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.vmap import lazy_load_decompositions, vmap_increment_nesting


@dataclass(frozen=True)
class Axis:
    runs: int
    level: int

    def hide(self, stacked: Tensor) -> Tensor:
        """`[runs, ...]` as one run's tensor."""
        return _functorch._add_batch_dim(stacked, 0, self.level)

    def show(self, tensor: Tensor) -> Tensor:
        """One run's tensor as `[runs, ...]`. One that all runs share is expanded."""
        return _functorch._remove_batch_dim(tensor, self.level, self.runs, 0)


is_hidden = _functorch.is_batchedtensor


@contextmanager
def hidden(runs: int) -> Iterator[Axis]:
    """Inside, torch applies every operation to each run, and refuses to draw random numbers."""
    lazy_load_decompositions()
    with vmap_increment_nesting(runs, "error") as level:
        yield Axis(runs, level)


class Outside:
    """Steps out of `hidden` for a while, to work on `[runs, ...]` tensors with plain torch."""

    def __enter__(self) -> None:
        self._plain = torch._C.DisableTorchFunction()
        self._plain.__enter__()
        self._layer = _functorch.pop_dynamic_layer_stack()

    def __exit__(self, *raised: Any) -> None:
        _functorch.push_dynamic_layer_stack(self._layer)
        self._plain.__exit__(*raised)


def map_leaves(change: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Applies `change` to the leaves of nested tuples, lists and dictionaries of one structure."""
    if isinstance(first, dict):
        return {key: map_leaves(change, first[key], *(other[key] for other in others)) for key in first}
    if isinstance(first, tuple | list) and not isinstance(first, torch.Size):
        parts = [map_leaves(change, *same) for same in zip(first, *others, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    return change(first, *others)


def map_tensors(change: Callable[[Tensor], Any], tree: Any) -> Any:
    return map_leaves(lambda leaf: change(leaf) if isinstance(leaf, Tensor) else leaf, tree)
