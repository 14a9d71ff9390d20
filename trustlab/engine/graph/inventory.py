"""The Python side of a run's state, so that a recording can tell what a call did to it, and undo that."""

import copy
import inspect
import random
import sys
from collections import deque
from collections.abc import Collection
from typing import Any

import numpy as np
from torch import Tensor, nn

from trustlab.engine.graph.numbers import Number
from trustlab.engine.state import Path, parts, walk
from trustlab.engine.tracebacks import is_users


class Inventory:
    """Every value that `root` leads to, as it is now."""

    def __init__(self, root: Any) -> None:
        self.values = dict(walk(root))
        self.tensors = {path: x.data for path, x in self.values.items() if isinstance(x, Tensor)}
        """Each goes on seeing the memory that its tensor has now."""
        self.numbers = {path: x for path, x in self.values.items() if isinstance(x, int | float)}
        shared: dict[int, int] = {}
        self._described = {
            path: _described(x, shared) for path, x in self.values.items() if path not in self.numbers
        }

    def structure(self, varying: Collection[Path]) -> tuple[Any, ...]:
        """Runs that are equal in this can share a program. The values of `varying` numbers don't count."""
        numbers = ((path, x.__class__ if path in varying else repr(x)) for path, x in self.numbers.items())
        return tuple(self._described.items()), tuple(numbers)

    def is_like(self, other: "Inventory") -> bool:
        """Whether it differs only in its numbers and its tensors' contents."""
        kinds = ({path: x.__class__ for path, x in each.numbers.items()} for each in (self, other))
        return self._described == other._described and next(kinds) == next(kinds)

    def changed_numbers(self, before: "Inventory") -> list[Path]:
        def differ(new: Any, old: Any) -> bool:
            return new is not old and (Number in (type(new), type(old)) or repr(new) != repr(old))

        return [path for path, x in self.numbers.items() if differ(x, before.numbers.get(path, x))]

    def moved_tensors(self, before: "Inventory") -> list[Path]:
        """Of an inventory that it is like."""
        return [path for path, x in self.tensors.items() if x.data_ptr() != before.tensors[path].data_ptr()]


class Backup:
    """Puts back an inventory's containers, attributes and gradients, and the user's modules' globals."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, values = inventory, inventory.values.values()
        holders = [x for x in values if isinstance(x, dict | list | deque | set | np.ndarray)]
        holders += [vars(x) for x in values if hasattr(x, "__dict__") and parts(x) is not None]
        self._contents: list[Any] = [(each, copy.copy(each)) for each in holders]
        self._generators = [(x, x.bit_generator.state) for x in values if isinstance(x, np.random.Generator)]
        self.gradients = {x: x.grad for x in values if isinstance(x, nn.Parameter)}
        names = {kind.__module__ for x in values for kind in type(x).__mro__}
        names |= {x.__module__ for x in values if inspect.isroutine(x)}
        names |= {x.partition(":")[0] for x in values if isinstance(x, str) and ":" in x}
        modules = (sys.modules.get(name) for name in names)
        self._scopes = [vars(each) for each in modules if is_users(getattr(each, "__file__", None) or "<")]
        self._globals, self._draws = self._sizes(), _draws()

    def outside_change(self) -> str | None:
        """What has been done that neither a graph would repeat nor a checkpoint hold."""
        if _draws() != self._draws:
            return "it draws from NumPy's or Python's generator"
        for (at, name), size in self._sizes().items():
            if type(size) is Number or repr(size) != repr(self._globals.get((at, name), size)):
                return f'it changes the global "{name}"'
        return None

    def restore(self) -> None:
        for holder, contents in self._contents:
            if isinstance(holder, np.ndarray):
                if holder.flags.writeable:
                    holder[...] = contents
            elif _identities(holder) != _identities(contents):  # Others may be in use by another thread.
                holder.clear()
                (holder.update if isinstance(holder, dict | set) else holder.extend)(contents)
        for path, data in self._inventory.tensors.items():
            if not self._inventory.values[path].is_set_to(data):
                self._inventory.values[path].data = data
        for rng, state in self._generators:
            rng.bit_generator.state = state
        for weights, gradient in self.gradients.items():
            weights.grad = gradient
        for (at, name), before in self._globals.items():
            if isinstance(value := self._scopes[at].get(name), list):
                del value[before:]
            elif isinstance(value, int | float):
                self._scopes[at][name] = before

    def _sizes(self) -> dict[tuple[int, str], Any]:
        return {
            (at, name): value if isinstance(value, int | float) else len(value)
            for at, scope in enumerate(self._scopes)
            for name, value in scope.items()
            if isinstance(value, int | float | list | dict | set | deque) and not name.startswith("__")
        }


def _identities(holder: Any) -> list[int]:
    return [*map(id, holder), *map(id, holder.values() if isinstance(holder, dict) else ())]


def _draws() -> Any:
    numpys: Any = np.random.get_state()
    return random.getstate(), numpys[1].tobytes(), numpys[2:]


def _described(value: Any, shared: dict[int, int]) -> Any:
    if isinstance(value, Tensor):
        memory = shared.setdefault(value.untyped_storage()._cdata, len(shared))
        strides = tuple(stride for stride, size in zip(value.stride(), value.shape, strict=True) if size > 1)
        return memory, value.storage_offset(), value.shape, strides, value.dtype, value.requires_grad
    if isinstance(value, np.ndarray):
        return value.shape, hash(value.tobytes())
    if isinstance(value, np.random.Generator | random.Random):
        return repr(value.getstate() if isinstance(value, random.Random) else value.bit_generator.state)
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, str | np.generic | None):
        return value
    return id(value) if parts(value) is None else type(value)
