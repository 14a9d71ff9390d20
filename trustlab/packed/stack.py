"""Gives plain torch, written for one run, a runs axis."""

import contextlib
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from trustlab.packed.alike import EachRunAlike
from trustlab.packed.axis import Axis, Outside, hidden, map_leaves, map_tensors
from trustlab.packed.native import library
from trustlab.packed.noise import Noise, own_generator
from trustlab.plugin import State

REHEARSALS = 16
"""The steps that a function takes in its first calls can be undone, in case it turns out not to stack."""
_NOT_THE_USERS = (
    str(Path(torch.__file__).parent),
    str(Path(__file__).parent.parent) + os.sep,
    contextlib.__file__,
    "<",
)


class Part(Protocol):
    def get_state(self, run: int) -> State: ...

    def set_state(self, run: int, state: State) -> None: ...


class Stack:
    """The networks, optimisers and noise of a pack's runs.

    Args:
        seeds: Each run's seed, from which its first weights and its noise come.
        device: Where the tensors live.
        kernels: Whether to use the compiled kernels, on a CPU that has a compiler.
    """

    def __init__(self, seeds: Sequence[int], device: str = "cpu", kernels: bool = True) -> None:
        torch.set_num_threads(1)  # Threads would divide a sum at places that depend on the pack.
        self.seeds, self.runs = list(seeds), len(seeds)
        self.device = torch.empty(0, device=device).device
        self.kernels = kernels and self.device.type == "cpu" and library.available()
        self.noise = Noise(seeds, self.device, self.kernels)
        self.parts: dict[str, dict[str, Part]] = {"networks": {}, "optimizers": {}}
        self.axis: Axis | None = None
        """Set inside a function that is being called for all runs at once."""
        self.run: int | None = None
        """Set inside a function that is being called for this run alone."""
        self.call = 0
        """Counts the calls of mapped functions."""
        self._mapped = 0
        self._unstackable: dict[str, str] = {}
        self._undo: dict[int, tuple[Tensor, Tensor]] | None = None
        self._changed = False

    def add(self, kind: str, name: str, part: Part) -> None:
        if self.parts[kind].setdefault(name, part) is not part:
            raise ValueError(f'two {kind} are named "{name}"')

    @property
    def notes(self) -> list[str]:
        """A line for each function that is called a run at a time, saying why."""
        return list(dict.fromkeys(self._unstackable.values()))

    def map(self, function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
        """`function` for every run. The tensors that it takes and gives gain a leading runs axis.

        They may be nested in tuples, lists and dictionaries. Other arguments reach it unchanged, and
        numbers that it returns become tensors. `name` is what a note calls it.
        """
        self._mapped += 1
        key, calls = str(self._mapped), 0
        name = name or getattr(function, "__qualname__", type(function).__name__)

        def mapped(*args: Any, **kwargs: Any) -> Any:
            nonlocal calls
            if self.axis or self.run is not None:
                return function(*args, **kwargs)
            if key in self._unstackable:
                return self._in_turn(function, args, kwargs)
            calls += 1
            self._undo, self._changed = {} if calls <= REHEARSALS else None, False
            with self.noise.marked() as rewind:
                try:
                    return self._at_once(function, args, kwargs)
                except Exception as error:
                    if self._changed and self._undo is None:
                        raise
                    note = f"{name} is computed a run at a time, which is slower: {_obstacle(error)}."
                    rewind()
                    for tensor, before in (self._undo or {}).values():
                        tensor.data.copy_(before)
                finally:
                    self._undo = None
            results = self._in_turn(function, args, kwargs)  # Raises if the function itself is at fault.
            self._unstackable[key] = note
            return results

        return mapped

    def own(self, stacked: Tensor) -> Tensor:
        """Inside a mapped function, this run's entry of `[runs, ...]`."""
        if self.axis:
            return self.axis.hide(stacked)
        if self.run is None:
            raise RuntimeError(
                "this is one run's, so it can be used only inside a function given to Stack.map"
            )
        return stacked[self.run].clone()

    @property
    def present(self) -> slice:
        """The runs that are being computed."""
        return slice(None) if self.run is None else slice(self.run, self.run + 1)

    def of_present(self, value: Any) -> Tensor:
        """A run's tensor or any plain number, with an axis for the runs that are being computed.

        Outside a mapped function, a tensor has that axis already. An array always has an entry for every run.
        """
        if not isinstance(value, Tensor):
            return torch.tensor(np.broadcast_to(value, self.runs)[self.present], device=self.device)
        if self.axis:
            return self.axis.show(value)
        return value if self.run is None else value[None]

    def outside(self) -> AbstractContextManager[None]:
        """For work on `[runs, ...]` tensors, whether or not a mapped function is being called."""
        return Outside() if self.axis else nullcontext()

    def will_change(self, *tensors: Tensor) -> None:
        """To be called before tensors are changed in place, so that the change can be undone."""
        self._changed = True
        if self._undo is not None:
            for tensor in tensors:
                if id(tensor) not in self._undo:
                    self._undo[id(tensor)] = tensor, tensor.clone()

    def get_state(self, run: int) -> State:
        state = {
            kind: {name: part.get_state(run) for name, part in parts.items()}
            for kind, parts in self.parts.items()
        }
        return state | self.get_own_state(run)

    def set_state(self, run: int, state: State) -> None:
        for kind, parts in self.parts.items():
            for name, part in parts.items():
                part.set_state(run, state[kind][name])
        self.set_own_state(run, state)

    def get_own_state(self, run: int) -> State:
        """Without the networks and optimisers."""
        return {"noise": self.noise.streams[run].bit_generator.state, "unstackable": dict(self._unstackable)}

    def set_own_state(self, run: int, state: State) -> None:
        self.noise.streams[run].bit_generator.state = state["noise"]
        self._unstackable |= state["unstackable"]

    def _at_once(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        def shown(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return axis.show(leaf)
            return torch.tensor([leaf] * self.runs, device=self.device) if _is_number(leaf) else leaf

        with hidden(self.runs) as axis, self._calling(axis, None):
            args, kwargs = map_tensors(axis.hide, (args, kwargs))
            with EachRunAlike(axis, self.noise):
                results = function(*args, **kwargs)
            return map_leaves(shown, results)

    def _in_turn(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        def joined(*leaves: Any) -> Any:
            if isinstance(leaves[0], Tensor) or _is_number(leaves[0]):
                return torch.stack([torch.as_tensor(leaf, device=self.device) for leaf in leaves])
            return leaves[0]

        results = []
        with self._calling(None, 0), own_generator(self.device) as seed:
            for self.run in range(self.runs):  # noqa: B020
                seed(self.noise.streams[self.run])
                own_args, own_kwargs = map_tensors(self.own, (args, kwargs))
                results.append(function(*own_args, **own_kwargs))
        return map_leaves(joined, *results)

    @contextmanager
    def _calling(self, axis: Axis | None, run: int | None) -> Iterator[None]:
        """A distribution's checks branch on values, and would let one run's NaN stop the others."""
        validates, Distribution._validate_args = Distribution._validate_args, False
        self.axis, self.run, self.call = axis, run, self.call + 1
        try:
            yield
        finally:
            self.axis = self.run = None
            Distribution._validate_args = validates


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, int | float | np.number)


def users_line(error: BaseException) -> str:
    """The last line of an error's traceback that is neither torch's nor ours, or nothing."""
    frames = [
        at for at in traceback.extract_tb(error.__traceback__) if not at.filename.startswith(_NOT_THE_USERS)
    ]
    return f"{Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else ""


def _obstacle(error: Exception) -> str:
    message = str(error)
    causes = {
        ".item()": "it turns a tensor into a Python number",
        "control flow": "it branches on a tensor's value",
        "dynamic shape": "a tensor's shape depends on values",
        "random": "it draws noise in a way that can't be stacked",
        "storage": "it takes a tensor's values out of torch",
        "inplace": "it writes a run's values into a tensor that was made for all runs",
    }
    cause = next((cause for sign, cause in causes.items() if sign in message), message.split("\n")[0][:200])
    return f"at {line}, {cause}" if (line := users_line(error)) else cause
