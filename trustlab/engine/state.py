"""An algorithm's state: found by walking its attributes, stored in checkpoints, or laid out as a vector."""

import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trustlab.algorithms.base import Algorithm
from trustlab.errors import InputError
from trustlab.plugin import State

Path = tuple[str, ...]
"""The names that lead to a value."""

_UNCHANGING = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules", "training"}
_UNCHANGING |= {"keys_read", "_seed", "_adams"}
_CODE = type | types.ModuleType | types.FunctionType | types.MethodType | Tensor | np.ndarray
_MUTABLE = Tensor | np.ndarray | np.random.Generator


def parts(value: Any) -> dict[str, Any] | None:
    """What a container or an object holds, by name. A key that isn't text is named by its place."""
    if isinstance(value, dict):
        return {key if type(key) is str else str(at): each for at, (key, each) in enumerate(value.items())}
    if isinstance(value, list | tuple | deque):
        return {str(at): each for at, each in enumerate(value)}
    if isinstance(value, _CODE | int | float) or not hasattr(value, "__dict__"):
        return None
    return {key: each for key, each in vars(value).items() if key not in _UNCHANGING}


def walk(root: Any, stops: Callable[[Any], bool] = lambda value: False) -> Iterator[tuple[Path, Any]]:
    """Every value, parents first. It enters no object at which it `stops`, and any but a tuple only once."""
    entered, waiting = set(), deque([(Path(), root)])
    while waiting:
        path, value = waiting.popleft()
        yield path, value
        if id(value) not in entered and not stops(value) and (inner := parts(value)):
            entered |= set() if isinstance(value, tuple) else {id(value)}
            waiting.extend(((*path, name), each) for name, each in inner.items())


def assign(owner: Any, path: Path, value: Any) -> Any:
    """Puts `value` at `path`, and gives `owner`, or a new one if that is a tuple."""
    name, *rest = path
    value = assign((parts(owner) or {})[name], tuple(rest), value) if rest else value
    if isinstance(owner, tuple):
        items = [value if at == int(name) else each for at, each in enumerate(owner)]
        return type(owner)(*items) if hasattr(owner, "_fields") else type(owner)(items)
    if isinstance(owner, dict):
        owner[dict(zip(parts(owner) or (), owner, strict=True)).get(name, name)] = value
    elif isinstance(owner, list | deque):
        owner[int(name)] = value
    else:
        vars(owner)[name] = value
    return owner


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    named = *module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)
    return {key: tensor.detach() for key, tensor in named}


class Checkpointer:
    """Of an algorithm as it was built. Plain values are stored once they change, so new settings hold."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._built = {path: repr(value) for path, value in self._attributes().items()}

    def get_policy(self) -> State:
        networks = self._algorithm.networks().items()
        weights = {name: {key: _encoded(x) for key, x in tensors_of(each).items()} for name, each in networks}
        changed = [
            [[*path], _encoded(value)]
            for path, value in self._attributes().items()
            if any(isinstance(x, _MUTABLE) for _, x in walk(value)) or repr(value) != self._built.get(path)
        ]
        return {"networks": weights, "attributes": changed}

    def set_policy(self, state: State) -> None:
        for name, module in self._algorithm.networks().items():
            own, stored = tensors_of(module), state["networks"].get(name, {})
            if own.keys() != stored.keys() or any(x.shape != stored[key].shape for key, x in own.items()):
                raise InputError(
                    f"the stored weights don't fit the {name} of this code; restore the old code"
                )
            for key, tensor in own.items():
                tensor.copy_(torch.tensor(stored[key]))
        present = self._attributes()
        for path, stored in state.get("attributes", ()):
            value, old = _decoded(stored, self._algorithm._device), present.get(tuple(path))
            if isinstance(old, Tensor) and isinstance(value, Tensor) and _form(old) == _form(value):
                old.detach().copy_(value)
            else:
                assign(self._algorithm, tuple(path), value)

    def get_optimizers(self) -> State:
        """For each weight of each, the optimiser's state and any gradient that an update left."""
        found: State = {}
        for name, optimizer in self._optimizers().items():
            states = (optimizer.state.get(each, {}) | {"grad": each.grad} for each in _weights(optimizer))
            found[name] = [{key: _encoded(value) for key, value in each.items()} for each in states]
        return found

    def set_optimizers(self, state: State) -> None:
        for name, optimizer in self._optimizers().items():
            optimizer.state.clear()
            for each, stored in zip(_weights(optimizer), state[name], strict=True):
                values = {key: _decoded(value, each.device) for key, value in stored.items()}
                each.grad = values.pop("grad")
                optimizer.state.update({each: values} if values else {})

    def _optimizers(self) -> dict[str, Optimizer]:
        """By the shortest path to each."""
        found = {x: path for path, x in reversed([*walk(self._algorithm)]) if isinstance(x, Optimizer)}
        return {"/".join(path): x for x, path in found.items()}

    def _attributes(self) -> dict[Path, Any]:
        """The largest values that are plain data, outside networks' weights and optimisers' states."""
        algorithm = self._algorithm
        elsewhere = {*map(id, (algorithm.settings, algorithm.spaces, algorithm._clock, algorithm._reading))}
        elsewhere |= set() if algorithm._priorities is None else {id(algorithm._priorities)}
        elsewhere |= {id(optimizer.state) for optimizer in self._optimizers().values()}
        for module in (each for network in algorithm.networks().values() for each in network.modules()):
            elsewhere |= {*map(id, (module._parameters, module._buffers, *module.parameters(recurse=False)))}

        def is_plain(value: Any) -> bool:
            if type(value) in (dict, list, tuple, deque, set):
                inner = [*value, *value.values()] if isinstance(value, dict) else value
                return id(value) not in elsewhere and all(map(is_plain, inner))
            data = _MUTABLE | np.generic | int | float | str | None
            return isinstance(value, data) and id(value) not in elsewhere

        found = walk(algorithm, lambda value: id(value) in elsewhere or is_plain(value))
        return {path: value for path, value in found if is_plain(value)}


def _weights(optimizer: Optimizer) -> list[Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def _form(tensor: Tensor) -> Any:
    return tensor.shape, tensor.dtype


def _encoded(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().cpu().numpy().copy()
    if isinstance(value, np.ndarray | np.generic):
        return {"numpy": np.array(value), "scalar": isinstance(value, np.generic)}
    if isinstance(value, np.random.Generator):
        return {"generator": _encoded(value.bit_generator.state)}
    if isinstance(value, dict | tuple | deque | set):
        items = [_encoded(each) for each in (value.items() if isinstance(value, dict) else value)]
        return {"type": type(value).__name__, "items": items, "limit": getattr(value, "maxlen", None)}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    return [*map(_encoded, value)] if isinstance(value, list) else value


def _decoded(value: Any, device: Any) -> Any:
    match value:
        case np.ndarray():
            return torch.tensor(value, device=device)
        case {"numpy": array, "scalar": scalar}:
            return array[()] if scalar else array.copy()
        case {"generator": stored}:
            bits = getattr(np.random, (state := _decoded(stored, device))["bit_generator"])()
            bits.state = state
            return np.random.Generator(bits)
        case {"type": kind, "items": items, "limit": limit}:
            made = {"dict": dict, "tuple": tuple, "set": set, "deque": lambda items: deque(items, limit)}
            return made[kind](_decoded(items, device))  # type: ignore[operator]
        case {"float": text}:
            return float(text)
    return [_decoded(each, device) for each in value] if isinstance(value, list) else value


def _in_order(modules: list[nn.Module]) -> dict[Tensor, bool]:
    """The trained weights, and whether each is transposed in the vector.

    A module's plain linear layers, `[in, out]`, and layer norms come first, each Sequential's together.
    """
    found: dict[Tensor, bool] = {}
    for root in modules:
        uses = [id(each) for _, each in root.named_parameters(remove_duplicate=False)]
        for module in root.modules():
            for layer in module.children() if type(module).forward is nn.Sequential.forward else [module]:
                own = dict(layer.named_parameters())
                linear = type(layer) is nn.Linear and list(own) in (["weight"], ["weight", "bias"])
                norm = type(layer) is nn.LayerNorm and len(own) == 2 and own["weight"].ndim == 1
                hooked = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
                alone = all(p.requires_grad and uses.count(id(p)) == 1 for p in own.values())
                if (linear or norm) and alone and not hooked:
                    found |= {each: each.ndim == 2 for each in own.values()}
        found |= {each: False for each in root.parameters() if each.requires_grad and each not in found}
    return found


def flattened(modules: list[nn.Module]) -> np.ndarray:
    """Their weights as one vector, which is how monitors, the fused kernel and format 1 keep them."""
    pieces = [(x.T if turned else x).detach().flatten() for x, turned in _in_order(modules).items()]
    return torch.cat(pieces).cpu().numpy()


def unflattened(modules: list[nn.Module], vector: np.ndarray) -> dict[Tensor, Tensor]:
    """For each of their trained weights, its part of the `vector`."""
    order = _in_order(modules)
    pieces = zip(order, torch.tensor(vector).split([each.numel() for each in order]), strict=True)
    return {x: piece.view(x.T.shape).T if order[x] else piece.view(x.shape) for x, piece in pieces}
