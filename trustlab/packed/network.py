"""A torch module, written for one run, with weights of its own for every run of a pack."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trustlab.errors import InputError
from trustlab.packed import layers
from trustlab.packed.chains import Stretch, flattens_samples, stretches
from trustlab.packed.native import binding
from trustlab.packed.noise import own_generator
from trustlab.packed.stack import Stack
from trustlab.plugin import State
from trustlab.streams import stream

Build = Callable[[], nn.Module]


class Learned(nn.Module):
    """A tensor that is learned, such as a temperature. Calling the module gives it."""

    def __init__(self, first: Tensor) -> None:
        super().__init__()
        self.value = nn.Parameter(first)

    def forward(self) -> Tensor:
        return self.value


def built(build: Build, seed: int, name: str) -> nn.Module:
    """A run's first module. Tensors that it keeps as plain attributes become buffers, and so are stored."""
    with own_generator(torch.device("cpu")) as seed_from:
        seed_from(stream(seed, f"{name} weights"))
        module = build()
    if not isinstance(module, nn.Module):
        raise InputError(f"the {name} must be a torch.nn.Module, not {type(module).__name__}")
    for inner in module.modules():
        for key, value in list(vars(inner).items()):
            if isinstance(value, Tensor) and not inner._forward_pre_hooks:  # Such hooks set their own.
                delattr(inner, key)
                inner.register_buffer(key, value)
    for key, parameter in module.named_parameters():
        if nn.parameter.is_lazy(parameter):
            raise InputError(f"the {name}'s {key} is lazy; give the layer its size, or call the module once")
        if parameter.requires_grad and parameter.dtype != torch.float32:
            raise InputError(f"the {name}'s {key} is {parameter.dtype}, and weights must be float32")
    return module


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    named = *module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)
    return {key: tensor.detach() for key, tensor in named}


def restored(build: Build, state: State) -> nn.Module:
    """An ordinary module, in evaluation mode, from what `Network.get_state` gave."""
    module = built(build, 0, "network")
    own = tensors_of(module)
    if {key: tuple(x.shape) for key, x in own.items()} != {key: np.shape(x) for key, x in state.items()}:
        raise InputError(
            "the stored weights don't fit the network that its code builds now; restore that code"
        )
    for key, tensor in own.items():
        tensor.copy_(torch.tensor(state[key]))
    return module.eval()


class _Place(NamedTuple):
    """Where a parameter lies."""

    piece: int
    within: slice
    shape: torch.Size
    transposed: bool

    def view(self, piece: Tensor) -> Tensor:
        """From `[..., size of the piece]`."""
        shape = self.shape[::-1] if self.transposed else self.shape
        tensor = piece[..., self.within].view((*piece.shape[:-1], *shape))
        return tensor.mT if self.transposed else tensor


class _OnDemand(dict[str, Any]):
    """Stands in for a module's own parameters or buffers, and gives those of the run being computed."""

    def __getitem__(self, key: str) -> Any:
        entry = super().__getitem__(key)
        return entry() if isinstance(entry, partial) else entry

    def __setitem__(self, key: str, value: Any) -> None:
        """Assigning to a buffer changes the run's own."""
        if self.get(key) is None or self[key].requires_grad or not isinstance(value, Tensor):
            raise InputError(f"a network can't add, drop or replace its {key} once it is built")
        self[key].copy_(value.detach())

    def items(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        return ((key, self[key]) for key in self)

    def values(self) -> Iterator[Any]:  # type: ignore[override]
        return (self[key] for key in self)


class Network:
    """Inside a function given to `Stack.map`, calling this calls the module with the run's own weights.

    Args:
        stack: The pack's.
        name: With a run's seed, it decides the first weights.
        build: Makes the module for one run. It is called with torch's generator seeded.
        frozen: Whether the weights take no gradient.
    """

    def __init__(self, stack: Stack, name: str, build: Build, frozen: bool = False) -> None:
        self.stack, self.name, self._build, self.frozen = stack, name, build, frozen
        self.module = built(build, 0, name)
        """The same for every pack. Its parameters can be read only inside a mapped function."""
        self.wanted = True
        """False while the gradient is being taken for other networks' weights alone."""
        self._places: dict[str, _Place] = {}
        self._constants: dict[str, Tensor] = {}
        self._sizes: list[int] = []
        self._views: tuple[int, dict[Any, Any]]
        self._direct: Stretch | None = None
        self._flattens = False
        self._take_over()
        self.spans = [slice(*ends) for ends in pairwise(accumulate(self._sizes, initial=0))]
        """Of the pieces, in `flat`. A piece is a chain's weights, or one parameter outside any chain."""
        self._adopt(torch.zeros(stack.runs, sum(self._sizes), device=stack.device))
        for run, seed in enumerate(stack.seeds):
            self.set_state(run, tensors_of(built(build, seed, name)))
        self._mapped = {training: stack.map(self.module, f"The {name}") for training in (False, True)}
        stack.add("networks", name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def stacked(self, *args: Any) -> Any:
        """Calls the module for every run, on tensors `[runs, ...]`."""
        if self._direct and len(args) == 1:
            x = args[0].flatten(2) if self._flattens and args[0].ndim > 2 else args[0]
            if self._takes(self._direct, x):
                return self._through(self._direct, 0, x)
        return self._mapped[self.module.training](*args)

    def frozen_copy(self, name: str) -> "Network":
        """A network that starts with these weights and takes no gradient: a target, for `track`."""
        copy = Network(self.stack, name, self._build, frozen=True)
        copy.track(self, 1.0)
        return copy

    def track(self, source: "Network", share: Any) -> None:
        """Moves the weights that share of the way to those of `source`, and copies its buffers.

        A share of 1 copies exactly, and a run whose share is 0 is left alone.
        """
        if source._places != self._places:
            raise InputError(f"the {self.name} can't track the {source.name}, which is of another build")
        stack, shares = self.stack, self.stack.of_present(share)
        with stack.outside(), torch.no_grad():
            stack.will_change(self.flat, *self._constants.values())
            own, theirs = self.flat[stack.present], source.flat[stack.present]
            shares = shares.float().expand(len(own)).contiguous()
            if stack.kernels:
                rows = own.data_ptr(), own.stride(0), theirs.data_ptr(), theirs.stride(0)
                binding.call("track", *rows, *own.shape, shares.data_ptr())
            else:
                moved = torch.where(shares[:, None] == 1, theirs, own + shares[:, None] * (theirs - own))
                own.copy_(torch.where(shares[:, None] == 0, own, moved))
            for key, constant in self._constants.items():
                constant[stack.present][shares != 0] = source._constants[key][stack.present][shares != 0]
            self.changed()

    def move_to(self, memory: Tensor) -> None:
        """Keeps the weights in `memory` from now on: `[runs, P]`, perhaps some columns of a wider tensor."""
        self._adopt(memory.detach().copy_(self.flat))

    def changed(self) -> None:
        """To be called once `flat` has been changed, so that autograd refuses graphs made before."""
        torch.autograd.graph.increment_version(self.flat)
        self._views = -1, {}

    def pieces(self) -> list[Tensor]:
        """What a gradient is taken by: `[runs, size]` each, or `[size]` while a run is computed alone."""
        if self.stack.run is None:
            return self._leaves
        return [
            self._remembered(("rows", at), leaf.unbind)[self.stack.run]
            for at, leaf in enumerate(self._leaves)
        ]

    def get_state(self, run: int) -> State:
        """The module's parameters and buffers by name, as its `state_dict` has them."""
        return self.state_of(self.flat[run], run)

    def state_of(self, vector: Any, run: int) -> State:
        """The same, but with the weights in a row that was kept of `flat`."""
        tensors = self._tensors(torch.as_tensor(vector).cpu(), run)
        return {key: tensor.cpu().numpy().copy() for key, tensor in tensors.items()}

    def keep(self) -> Callable[[int], State]:
        """A `get_state` that goes on giving the state as it is now."""
        flat, constants = self.flat.clone(), {key: each.clone() for key, each in self._constants.items()}
        return lambda run: (
            self.state_of(flat[run], run) | {key: each[run].cpu().numpy() for key, each in constants.items()}
        )

    def set_state(self, run: int, state: State) -> None:
        own = self._tensors(self.flat[run], run)
        if {key: x.shape for key, x in own.items()} != {key: np.shape(x) for key, x in state.items()}:
            raise InputError(
                f"the {self.name} must have the same layers and shapes each time that it is built"
            )
        for key, tensor in own.items():
            tensor.copy_(state[key] if isinstance(state[key], Tensor) else torch.tensor(state[key]))

    def _tensors(self, vector: Tensor, run: int) -> dict[str, Tensor]:
        weights = {key: place.view(vector[self.spans[place.piece]]) for key, place in self._places.items()}
        return weights | {key: constant[run] for key, constant in self._constants.items()}

    def _adopt(self, flat: Tensor) -> None:
        self.flat = flat
        """Every run's weights, `[runs, P]`."""
        self._leaves = [flat[:, span].detach().requires_grad_(not self.frozen) for span in self.spans]
        self._views = -1, {}

    def _take_over(self) -> None:
        """Lays the weights out, and makes the module compute with a run's weights in place of its own."""
        module, found = self.module, stretches(self.module)
        places: dict[int, _Place] = {}
        for owner, parts in found.items():
            steps: list[Callable[[Any], Any]] = []
            for part in parts:
                steps.append(
                    partial(self._compute, part, len(self._sizes)) if part.chain else part.modules[0]
                )
                if part.chain:
                    places |= self._lay_out(part.parameters, in_chain=True)
            owner.forward = partial(_in_sequence, steps)
        for parameter in module.parameters():
            if parameter.requires_grad and id(parameter) not in places:
                places |= self._lay_out([parameter], in_chain=False)
        if (parts := found.get(module, [])) and not (module._forward_hooks or module._forward_pre_hooks):
            self._flattens = flattens_samples(parts[0].modules[0])
            self._direct = parts[-1] if len(parts) == 1 + self._flattens else None

        constants: dict[int, Tensor] = {}
        for key, tensor in (
            *module.named_parameters("", True, False),
            *module.named_buffers("", True, False),
        ):
            if id(tensor) in places:
                self._places[key] = places[id(tensor)]
            else:
                empty = torch.zeros(
                    self.stack.runs, *tensor.shape, dtype=tensor.dtype, device=self.stack.device
                )
                self._constants[key] = constants.setdefault(id(tensor), empty)

        def stand_in(tensor: Tensor | None) -> Any:
            if id(tensor) in places:
                return partial(self._parameter, id(tensor), places[id(tensor)])
            return None if tensor is None else partial(self._constant, constants[id(tensor)])

        originals = list(module.parameters())
        for inner in module.modules():
            for kind in ("_parameters", "_buffers"):
                vars(inner)[kind] = _OnDemand({key: stand_in(x) for key, x in vars(inner)[kind].items()})
        for parameter in originals:  # Code that kept one of these must fail, and not use it for every run.
            parameter.data = parameter.new_empty(0)

    def _lay_out(self, parameters: list[Tensor], in_chain: bool) -> dict[int, _Place]:
        ends = list(accumulate((parameter.numel() for parameter in parameters), initial=0))
        self._sizes.append(ends[-1])
        return {
            id(parameter): _Place(
                len(self._sizes) - 1, slice(*within), parameter.shape, in_chain and parameter.ndim == 2
            )
            for parameter, within in zip(parameters, pairwise(ends), strict=True)
        }

    def _remembered(self, key: Any, make: Callable[[], Any]) -> Any:
        """Made once in a call of a mapped function, and again after the weights change."""
        if self._views[0] != self.stack.call:
            self._views = self.stack.call, {}
        if key not in self._views[1]:
            with self.stack.outside(), torch.enable_grad():
                self._views[1][key] = make()
        return self._views[1][key]

    def _parameter(self, key: int, place: _Place) -> Tensor:
        if self.stack.run is None:
            return self.stack.own(self._remembered(key, lambda: place.view(self._leaves[place.piece])))
        # A copy is aligned the same wherever the run is in its pack.
        return self._remembered((key, self.stack.run), lambda: place.view(self.pieces()[place.piece]).clone())

    def _constant(self, constant: Tensor) -> Tensor:
        self.stack.will_change(constant)
        return self.stack.own(constant) if self.stack.run is None else constant[self.stack.run]

    def _takes(self, part: Stretch, stacked: Tensor) -> bool:
        return (
            stacked.dtype == torch.float32 and stacked.ndim > 1 and stacked.shape[-1] == part.chain[0].inputs
        )

    def _compute(self, part: Stretch, piece: int, x: Tensor) -> Tensor:
        if axis := self.stack.axis:
            stacked = axis.show(x)
            with self.stack.outside():
                if self._takes(part, stacked):
                    return axis.hide(self._through(part, piece, stacked))
        for module in part.modules:  # Torch's own way, and its own words for an input that doesn't fit.
            x = type(module).forward(module, x)
        return x

    def _through(self, part: Stretch, piece: int, x: Tensor) -> Tensor:
        rows = x if x.ndim == 3 else x.reshape(len(x), -1, x.shape[-1])
        if self.stack.kernels:
            y = layers.in_kernels(part.chain, self._leaves[piece], rows, lambda: self.wanted)
        else:
            y = layers.in_torch(part.chain, self._leaves[piece], rows)
        return y if x.ndim == 3 else y.reshape(*x.shape[:-1], y.shape[-1])


def _in_sequence(steps: list[Callable[[Any], Any]], input: Any) -> Any:
    for step in steps:
        input = step(input)
    return input
