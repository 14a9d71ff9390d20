"""Compiles the C kernels for this machine's processor, once, and loads them."""

import ctypes
from functools import cache
from pathlib import Path

from trustlab import compiler
from trustlab.errors import InputError

SOURCES = Path(__file__).parent / "c"


def build(source: Path) -> Path:
    """The shared library for a C file, which may include the kernels' headers."""
    return compiler.build(source, SOURCES)


@cache
def load() -> ctypes.CDLL:
    """Raises InputError, with the cause, where the kernels can't be had."""
    path = build(SOURCES / "kernels.c")
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise InputError(
            f"the compiled kernels can't be loaded: {error}\nDelete that file, "
            'point TRUSTLAB_CACHE at a folder that allows programs, or set "update: torch".'
        ) from error
    library.instructions.restype = ctypes.c_char_p
    library.run_calls.argtypes = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64
    library.run_calls.restype = ctypes.c_int64
    return library


@cache
def available() -> bool:
    """Whether the fused path can be used here. The first call on a machine compiles for a few seconds."""
    try:
        load()
    except InputError:
        return False
    return True


def instructions() -> str:
    """`avx512`, `avx2`, `neon` or `baseline`. Runs are the same to the bit only on the same one."""
    return load().instructions().decode()
