"""Gives an environment that draws from `random` or `numpy.random` generators of its own."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from trustlab.streams import stream
from trustlab.tasks.gym.reach import Reach
from trustlab.tasks.gym.seeds import episode_seed, reseed

GLOBAL = "global generators"


def is_foreign(code: Any) -> bool:
    """Whether a class or function is from a package whose use of randomness and memory we don't know."""
    return code.__module__.partition(".")[0] not in ("gymnasium", "metaworld", "trustlab")


def global_bits(seed: int) -> np.random.MT19937:
    """The one kind that `numpy.random.seed` and its relatives fully work with."""
    return np.random.MT19937(stream(seed, GLOBAL).bit_generator.random_raw())


@contextmanager
def as_global(bits: np.random.MT19937) -> Iterator[None]:
    """While it lasts, the global generators follow from `bits`."""
    with Lent(Reach.BOTH):
        take_over(bits, python=True)
        yield


def take_over(bits: np.random.MT19937, python: bool) -> None:
    set_bit_generator(bits)
    seed = bits.random_raw()
    if python:
        random.seed(seed)


class Lent:
    """While it lasts, environments may take the global generators over. Afterwards they are as they were."""

    def __init__(self, reach: Reach) -> None:
        self._python = reach == Reach.BOTH

    def __enter__(self) -> None:
        self._numpy_before, self._python_before = get_bit_generator(), self._python and random.getstate()

    def __exit__(self, *error: object) -> None:
        set_bit_generator(self._numpy_before)
        if self._python_before:
            random.setstate(self._python_before)


class PrivateGlobals(gymnasium.Wrapper):
    """Makes an episode depend on its seed alone, also if the environment ignores that seed.

    It takes over the global generators within the environment's `reach`. Giving Python's back costs more than
    most steps, so that is left to a `with lent` around the steps of all copies.
    """

    def __init__(self, env: gymnasium.Env, reach: Reach) -> None:
        super().__init__(env)
        self.lent: AbstractContextManager = Lent(reach) if reach else nullcontext()
        self.reach, self._python = reach, reach == Reach.BOTH
        self._bits = np.random.MT19937(0) if reach else None
        if not reach:
            self.step = env.step  # type: ignore[method-assign]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._bits = self._bits and reseed(self._bits, episode_seed(seed, GLOBAL))
            self.unwrapped.np_random = np.random.default_rng(seed)
            seed %= 2**32  # The most that `numpy.random.seed` takes.
        if self._bits:
            take_over(self._bits, self._python)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if self._bits:
            take_over(self._bits, self._python)
        return self.env.step(action)
