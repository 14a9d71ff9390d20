"""Python's numbers, while a function is recorded. Those that change between calls stand on tensors."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Uncapturable(BaseException):
    """The function does what a graph can't repeat.

    It is no Exception, so that the function won't catch it.
    """


def as_tensor(number: Any) -> Tensor:
    if type(number) is Number:
        return number.tensor
    return torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None)


class Number:
    """Its arithmetic is recorded, and a branch on it becomes a guard of the graph."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        """One float64, int64 or bool."""

    @classmethod
    def of(cls, tensor: Tensor) -> "Number":
        whole = torch.bool if tensor.dtype == torch.bool else torch.int64
        return cls(
            tensor.detach().reshape(()).to(torch.float64 if tensor.is_floating_point() else whole, copy=True)
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` answers as it would for the number."""
        return {torch.float64: float, torch.int64: int, torch.bool: bool}[self.tensor.dtype]

    @classmethod
    def __torch_function__(cls, *_: Any) -> Any:
        """Having this makes torch take one as an argument. The recorder then puts a tensor in its place."""
        return NotImplemented

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __index__(self) -> int:
        return operator.index(self.tensor)

    def __int__(self) -> int:
        return int(self.tensor.long())

    def __float__(self) -> float:
        return float(self.tensor.double())

    def __hash__(self) -> int:
        return hash(float(self) if isinstance(self, float) else int(self))

    def __repr__(self) -> str:
        raise Uncapturable("it turns a number into text")

    def __format__(self, _: str) -> str:
        return repr(self)

    def __neg__(self) -> "Number":
        return Number(-self.tensor)

    def __abs__(self) -> "Number":
        return Number(self.tensor.abs())


def _binary(name: str, reflected: bool) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        real = name in ("truediv", "pow") or isinstance(self, float) or isinstance(other, float)
        own = self.tensor.double() if real else self.tensor.long()
        other = other.tensor if type(other) is Number else as_tensor(other) if reflected else other
        return Number(getattr(operator, name)(*((other, own) if reflected else (own, other))))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Number, f"__{_name}__", _binary(_name, reflected=False))
    setattr(Number, f"__r{_name}__", _binary(_name, reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Number, f"__{_name}__", _binary(_name, reflected=False))
