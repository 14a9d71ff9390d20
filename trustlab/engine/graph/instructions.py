"""A graph of the kernels' instructions, and the ways to add to one. `native/c/program.h` runs them."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

KERNELS = """map_floats map_doubles reduce index product dot_products layer_norm layer_norm_backward adam
    uniform normal copy_bytes torch guard finished other_branch needs_python failed""".split()  # noqa: SIM905
FUNCTIONS = """copy + - * / add_product lerp where abs max min < <= == != sqrt exp log log1p tanh relu
    undo_tanh undo_relu pow % floor expm1 sin cos erf""".split()  # noqa: SIM905
"""Those from `pow` on are computed as doubles only."""
REDUCTIONS = "sum", "squares", "amax", "amin", "argmax", "argmin"
TYPES = torch.float32, torch.float64, torch.int64, torch.bool, torch.uint8
NOWHERE, CONSTANTS = 0, 1
"""The buffers that every graph has. The others are storages of tensors."""
RANK = 4

Expression = Any
"""A tensor, a number, or a tuple of one of `FUNCTIONS` and the expressions that it takes."""


class Unsupported(Exception):
    """The kernels can't do this operation, so torch will."""


class Operand(NamedTuple):
    buffer: int
    offset: int = 0
    """In bytes."""
    dtype: torch.dtype = torch.float32
    strides: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()


class Instruction(NamedTuple):
    kernel: str
    outputs: tuple[Operand, ...] = ()
    inputs: tuple[Operand, ...] = ()
    shape: tuple[int, ...] = ()
    function: int = 0
    call: Any = None
    """For the kernel `torch`: the operation, whether gradients were on, its arguments, and its results."""


class Graph:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.constants = bytearray()
        self.storages: list[Any] = [None, None]
        """Kept alive, so that no two have one address."""
        self.temporary: set[int] = set()
        """The buffers that the function made, as against those that it found."""
        self._buffers: dict[int, int] = {}

    def buffer(self, tensor: Tensor) -> int:
        storage = tensor.untyped_storage()
        if (found := self._buffers.setdefault(storage._cdata, len(self.storages))) == len(self.storages):
            self.storages.append(storage)
        return found

    def empty(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        self.temporary.add(self.buffer(made := torch.empty(shape, dtype=dtype)))
        return made

    def operand(self, x: Tensor | Operand | None) -> Operand:
        if not isinstance(x, Tensor):
            return x or Operand(NOWHERE)
        return Operand(
            self.buffer(x), int(x.storage_offset()) * x.itemsize, x.dtype, x.stride(), tuple(x.shape)
        )

    def constant(self, dtype: torch.dtype, *values: float) -> Operand:
        if dtype == torch.float32:
            with np.errstate(over="ignore"):
                packed = np.array(values, np.float32).tobytes()
        else:
            packed = struct.pack(f"{len(values)}{'q' if dtype == torch.int64 else 'd'}", *values)
        self.constants += bytes(-len(self.constants) % 8) + packed
        return Operand(CONSTANTS, len(self.constants) - len(packed), dtype)

    def emit(
        self, kernel: str, outputs: Sequence[Any], inputs: Sequence[Any], shape: Any = (), function: int = 0
    ) -> None:
        written, read = tuple(map(self.operand, outputs)), tuple(map(self.operand, inputs))
        if any(x.dtype not in TYPES for x in written + read):
            raise Unsupported
        self.instructions.append(Instruction(kernel, written, read, tuple(shape), function))

    def assign(self, out: Tensor, expression: Expression) -> None:
        """Computes as floats if that is what torch does."""
        name, *terms = expression if isinstance(expression, tuple) else ("copy", expression)
        wide = any(x.dtype in (torch.float64, torch.int64) for x in _tensors(expression))
        floats = out.dtype == torch.float32 or (out.dtype == torch.bool and not wide)
        dtype = torch.float32 if floats else torch.float64
        terms = [self.value(term, dtype) if isinstance(term, tuple) else term for term in terms]
        if name == "copy" and isinstance(x := terms[0], Tensor) and _alike(x, out):
            self.emit("copy_bytes", [out], [x], [out.nbytes])
        elif out.numel():
            function = FUNCTIONS.index(name)
            dtype = dtype if function < FUNCTIONS.index("pow") else torch.float64
            given = [self.operand(x) if isinstance(x, Tensor) else self.constant(dtype, x) for x in terms]
            shape, (result, *given) = loops(out.shape, [self.operand(out), *given])
            kernel = "map_floats" if dtype == torch.float32 else "map_doubles"
            self.emit(kernel, [result], given, shape, function)

    def value(self, expression: Expression, dtype: torch.dtype = torch.float32) -> Tensor:
        out = self.empty(np.broadcast_shapes(*(x.shape for x in _tensors(expression))), dtype)
        self.assign(out, expression)
        return out

    def floats(self, x: Expression, fits: Callable[[Tensor], bool] = Tensor.is_contiguous) -> Tensor:
        """`x` itself if it `fits`, and else a contiguous copy."""
        if any(each.dtype not in (torch.float32, torch.bool) for each in _tensors(x)):
            raise Unsupported
        return x if isinstance(x, Tensor) and x.dtype == torch.float32 and fits(x) else self.value(x)

    def reduced(self, how: str, x: Expression, dims: Any = None, out: Tensor | None = None) -> Tensor:
        """Over `dims`, or all. The result has them still, at length 1, whether or not `out` does."""
        x = self.floats(x, lambda _: True)
        listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
        over = sorted(dim % x.ndim for dim in listed) if x.ndim else []
        kept = [dim for dim in range(x.ndim) if dim not in over]
        dtype = torch.int64 if how.startswith("arg") else torch.float32
        if not x.numel() or (out is not None and out.dtype != dtype):
            raise Unsupported
        shape = [x.shape[dim] if dim in kept else 1 for dim in range(x.ndim)]
        out = self.empty(shape, dtype) if out is None else out.view(shape)
        inner = _merged([(x.shape[dim], x.stride(dim)) for dim in over]) or [(1, 1)]
        outer = _merged([(x.shape[dim], out.stride(dim), x.stride(dim)) for dim in kept])
        if len(inner) > 1 or len(outer) >= RANK:
            raise Unsupported
        sizes, to, source = zip(*[(1, 0, 0)] * (RANK - 1 - len(outer)), *outer, strict=True)
        result, given = self.operand(out), self.operand(x)._replace(strides=(*source, inner[0][1]))
        self.emit(
            "reduce", [result._replace(strides=to)], [given], (*sizes, inner[0][0]), REDUCTIONS.index(how)
        )
        return out


def loops(
    shape: Sequence[int], operands: Sequence[Operand], shortest: int = 8
) -> tuple[tuple[int, ...], list[Operand]]:
    """As few nested loops as visit `shape`, and the operands with their strides along those.

    The innermost loop is the first operand's, unless that is under `shortest` and another is longer.
    """
    axes = []
    for at in range(-len(shape), 0):
        strides = (x.strides[at] if len(x.shape) >= -at and x.shape[at] > 1 else 0 for x in operands)
        axes.append((shape[at], *strides))
    axes = _merged(sorted(axes, key=lambda axis: -axis[1]))
    if len(axes) > RANK:
        raise Unsupported
    if axes and axes[-1][0] < shortest:
        axes.sort(key=lambda axis: axis[0])
    sizes, *each = zip(*[(1, *[0] * len(operands))] * (RANK - len(axes)), *axes, strict=True)
    return sizes, [x._replace(strides=strides) for x, strides in zip(operands, each, strict=True)]


def _merged(axes: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Each axis is its length, then every operand's stride."""
    merged: list[tuple[int, ...]] = []
    for size, *strides in (axis for axis in axes if axis[0] != 1):
        follows = merged and list(merged[-1][1:]) == [size * stride for stride in strides]
        merged.append((size * merged.pop()[0] if follows else size, *strides))
    return merged


def _tensors(expression: Expression) -> list[Tensor]:
    if isinstance(expression, tuple):
        return [x for term in expression[1:] for x in _tensors(term)]
    return [expression] if isinstance(expression, Tensor) else []


def _alike(x: Tensor, y: Tensor) -> bool:
    same = x.dtype == y.dtype and math.prod(x.shape) == math.prod(y.shape)
    return same and x.is_contiguous() and y.is_contiguous()
