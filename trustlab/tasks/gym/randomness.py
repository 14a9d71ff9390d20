"""Gives an environment that draws from `random` or `numpy.random` generators of its own."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from trustlab.streams import stream


def is_foreign(code: Any) -> bool:
    """Whether a class or function is from a package whose use of randomness and memory we don't know."""
    return code.__module__.partition(".")[0] not in ("gymnasium", "metaworld", "trustlab")


def global_bits(seed: int) -> np.random.MT19937:
    """The one kind that `numpy.random.seed` and its relatives fully work with."""
    return np.random.MT19937(stream(seed, "global generators").bit_generator.random_raw())


@contextmanager
def as_global(bits: np.random.MT19937) -> Iterator[None]:
    """While it lasts, the global generators follow from `bits`."""
    numpy_before, python_before = get_bit_generator(), random.getstate()
    set_bit_generator(bits)
    random.seed(int(bits.random_raw()))
    try:
        yield
    finally:
        set_bit_generator(numpy_before)
        random.setstate(python_before)


class PrivateGlobals(gymnasium.Wrapper):
    """Makes an episode depend on its seed alone, also if the environment ignores that seed."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._bits = np.random.MT19937()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._bits = global_bits(seed)
            self.unwrapped.np_random = np.random.default_rng(seed)
            seed %= 2**32  # The most that `numpy.random.seed` takes.
        with as_global(self._bits):
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        with as_global(self._bits):
            return self.env.step(action)
