"""The error of the kernels' own functions, and the core's arithmetic limit."""

import ctypes
from pathlib import Path

import numpy as np

from trustlab.engine.native import library

DOMAINS = {"tanh": (-20.0, 20.0), "exp": (-87.0, 88.0), "log": (1.0, 1e6), "sqrt": (1e-36, 1e36)}


def probe() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(library.build(Path(__file__).with_name("probe.c"))))
    loaded.saturate.restype = ctypes.c_int64
    return loaded


def apply(function: str, values: np.ndarray) -> np.ndarray:
    padded = np.ones(len(values) + 16, np.float32)
    padded[: len(values)] = values
    getattr(probe(), f"apply_{function}")(padded.ctypes, ctypes.c_int64(len(values)))
    return padded[: len(values)]


def floats_between(low: float, high: float, stride: int) -> np.ndarray:
    """Every `stride`-th float32, leaving out those within 1e-30 of zero if the range crosses it."""
    if low < 0:
        return np.concatenate([-floats_between(1e-30, -low, stride), floats_between(1e-30, high, stride)])
    first, last = np.array([low, high], np.float32).view(np.int32)
    return np.arange(first + 1, last, stride, dtype=np.int32).view(np.float32)


def largest_error(function: str, stride: int) -> float:
    """Relative to NumPy's float64 function, over the domain."""
    values = floats_between(*DOMAINS[function], stride)
    return float(np.abs(apply(function, values) / getattr(np, function)(values.astype(float)) - 1).max())


def saturate(loaded: ctypes.CDLL) -> int:
    """Keeps the multipliers full for a moment, and returns the floating-point operations done."""
    return loaded.saturate(np.full(1, 0.5, np.float32).ctypes, ctypes.c_int64(10_000_000))
