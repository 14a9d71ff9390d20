"""Passes arrays to C, refusing any whose shape or type would let it read or write out of bounds.

Every field of the C structures is 8 bytes wide, so each is built as an array of 64-bit words.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from trustlab.engine.native import library
from trustlab.engine.native.layout import ACTIVATIONS, Layout, Mlp

Shape = tuple[int, ...]
Struct = ctypes.Array[ctypes.c_int64]


def address(array: np.ndarray) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))  # Thrice as fast as the line below.
    except (TypeError, ValueError):  # Read-only, or empty.
        return array.ctypes.data


def word(field: Any) -> int:
    if type(field) is int:
        return field
    if isinstance(field, np.ndarray):
        return address(field)
    return ctypes.addressof(field) if isinstance(field, ctypes.Array) else field or 0


def struct(*fields: Any) -> Struct:
    """Integers, arrays, other structures and None, which it keeps alive."""
    words = (ctypes.c_int64 * len(fields))(*map(word, fields))
    words.fields = fields  # type: ignore[attr-defined]
    return words


def check(status: int) -> None:
    if status == 1:
        raise MemoryError("no memory for the kernels' workspace")
    if status == 2:
        raise IndexError("order names a sample that doesn't exist")


def call(name: str, *arguments: Any) -> None:
    check(getattr(library.load(), name)(*[ctypes.c_void_p(word(argument)) for argument in arguments]))


def read(name: str, values: np.ndarray, shape: Shape, dtype: type = np.float32) -> np.ndarray:
    """An array that C only reads, converted if need be."""
    array: np.ndarray = np.ascontiguousarray(values, dtype)
    if array.shape != shape:
        raise ValueError(f"{name} has the shape {array.shape}, not {shape}")
    return array


def read_optional(
    name: str, values: np.ndarray | None, shape: Shape, dtype: type = np.float32
) -> np.ndarray | None:
    return None if values is None else read(name, values, shape, dtype)


def live(name: str, array: np.ndarray, shape: Shape, dtype: type = np.float32) -> np.ndarray:
    """An array that C changes or watches, so that a converted copy would not do."""
    if array.shape != shape or array.dtype != dtype or not array.flags.carray:
        raise ValueError(f"{name} must be a writable, C-contiguous {dtype.__name__} array of shape {shape}")
    return array


def per_run(runs: int, settings: Sequence[Any], dtype: type = np.float32) -> np.ndarray:
    """`[runs, settings]`, from settings that are each one number or `[runs]`."""
    table: np.ndarray = np.empty((runs, len(settings)), dtype)
    for column, setting in enumerate(settings):
        table[:, column] = setting
    return table


def vector_shape(parameters: np.ndarray, needed: int) -> tuple[int, int]:
    if parameters.ndim != 2 or parameters.shape[1] < needed:
        raise ValueError(f"parameters has the shape {parameters.shape}, not (runs, {needed} or more)")
    return parameters.shape[0], parameters.shape[1]


@cache
def mlp_struct(mlp: Mlp) -> Struct:
    if len(mlp.widths) < 2 or min(mlp.widths) < 1 or mlp.start < 0:
        raise ValueError(f"{mlp} needs inputs and outputs, positive widths and a start of 0 or more")
    return struct(mlp.start, ACTIVATIONS.index(mlp.activation), len(mlp.widths) - 1, *mlp.widths)


@cache
def layout_struct(layout: Layout) -> Struct:
    if min(layout.options, default=1) < 1:
        raise ValueError(f"{layout} has a choice without options")
    networks = mlp_struct(layout.actor), mlp_struct(layout.critic), layout.log_std.start
    numbers = layout.head == "state_gaussian", layout.dimensions
    return struct(*networks, *numbers, sum(layout.options), len(layout.options), *layout.options)


def schedule_struct(
    order: np.ndarray, runs: int, samples: int, minibatch: int, steps: range | None
) -> Struct:
    if minibatch < 1:
        raise ValueError(f"a minibatch of {minibatch} is too small")
    epochs = order.shape[1]
    every = range(epochs * -(-samples // minibatch))
    steps = every if steps is None else steps
    if steps.step != 1 or not 0 <= steps.start < steps.stop <= every.stop:
        raise ValueError(f"steps is {steps}, not some consecutive steps of {every}")
    order = read("order", order, (runs, epochs, samples), np.int64)
    return struct(order, runs, epochs, samples, minibatch, steps.start, steps.stop)
