"""The tasks' C code, which only makes them quicker."""

import ctypes
from ctypes import c_char_p, c_int64, c_uint64, c_void_p
from functools import cache
from pathlib import Path

from trustlab.compiler import build
from trustlab.errors import InputError

SOURCES = Path(__file__).with_name("c")


@cache
def library() -> ctypes.PyDLL | None:
    """None without a compiler. Its calls are too short to be worth letting go of the interpreter's lock."""
    try:
        loaded = ctypes.PyDLL(str(build(SOURCES / "classic.c", SOURCES)))
    except (InputError, OSError):
        return None
    loaded.first_draw.argtypes, loaded.first_draw.restype = [c_char_p], c_uint64
    loaded.seed_words.argtypes = [c_uint64, c_void_p, c_int64]
    loaded.reset.argtypes = [c_void_p, c_int64, c_uint64]
    return loaded
